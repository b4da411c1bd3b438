"""The contract loop: Plans, the Trial and its stages, confirmation and the invariants."""
