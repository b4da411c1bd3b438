"""Records to Markdown and JSON."""
