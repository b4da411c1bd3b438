"""Sending a Run's curves, leaderboard and verdict to TensorBoard or to Weights & Biases."""
