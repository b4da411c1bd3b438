"""Contracts, tasks and playbooks, with a folder for each contract."""
