"""Running reward and algorithm strategies in the sandbox, and checking what they return."""
