"""Train and generate from a frozen job, knowing nothing of Plans."""
