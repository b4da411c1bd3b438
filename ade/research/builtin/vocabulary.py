"""The words of the built-in Reviewer's reports."""

from pathlib import Path


def own_words() -> str:
    """They were written before any evaluation item was known, so none of them can give an item away."""
    return "\n".join(Path(__file__).with_name(name).read_text(encoding="utf-8") for name in ("reviewer.py", "moves.py"))
