"""One reader for the problem and trajectory files that people have."""
