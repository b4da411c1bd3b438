"""Graders: whether a response answers its problem."""
