"""A Run: lanes, budgets, confirmation and operator actions."""
