"""Contracts, tasks, playbooks and data readers."""
