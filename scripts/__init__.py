"""Makes and measures the packaged models. Run each with `python -m scripts.NAME`."""
