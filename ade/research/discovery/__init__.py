"""Clients of outside services. What they return has not been checked for evaluation items."""
