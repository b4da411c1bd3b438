"""The reports of `ade compare`."""
