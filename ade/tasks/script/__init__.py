"""The `script` task: agents edit the user's own training script."""
