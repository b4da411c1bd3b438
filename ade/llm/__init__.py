"""Clients for language models, on the providers' own SDKs."""
