"""Curriculum design: a strategy chooses the problems of each training step."""
