"""Finds evaluation items in training text, also when they are reworded or buried. `index.py` is the way in."""
