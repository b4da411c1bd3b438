"""A language model in any role."""
