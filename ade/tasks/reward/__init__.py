"""Reward design: a strategy turns each group of graded responses into rewards."""
