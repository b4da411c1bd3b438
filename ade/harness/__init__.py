"""A Trial: the state machine, views, admission, evidence, verdicts and publication."""
