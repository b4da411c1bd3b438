"""Graders, the Judge, and turning a group of responses into rewards."""
