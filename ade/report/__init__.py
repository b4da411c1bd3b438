"""The store as pages, Markdown and tables."""
