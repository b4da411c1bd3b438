"""The roles and the agents that play them."""
