"""The store, and Plan and Run Memory."""
