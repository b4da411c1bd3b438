"""Agentic Data Engineering: post-training research that a sceptical scientist can trust."""
