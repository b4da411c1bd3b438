"""The built-in researcher: a search program over the task's playbook, with no language model."""
