"""The Judge: scores for the work in a response, against a rubric."""
