"""Open research: the Experiment OS, and the Main Agent, Workers and Reviewers that act through it."""
