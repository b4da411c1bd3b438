"""Algorithm design: a strategy replaces the advantages or the loss of GRPO."""
