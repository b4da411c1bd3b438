"""Environments that a model acts in over several turns, and the harness between the two. Nothing here needs torch."""
