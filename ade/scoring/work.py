"""Pure measurements of the work that a response shows: its arithmetic steps, and whether it loops."""

import re
from collections import Counter
from dataclasses import dataclass

from ade.scoring.steps import Step, read_statement

__all__ = ["Step", "Work", "degenerate", "loops", "read_work", "written_steps"]

_STATEMENT_END = re.compile(r"\n|;|\.(?!\d|\\overline)|\\boxed\s*+\{(?=[^{}=]{0,40}\}\s*+\.?\s*+$)|\\\\")
_TOKEN = re.compile(r"[^\W\d]+|\d+|\S")
_LONG_RUN = re.compile(r"(\w{1,8}?)\1{31}")

_MIN_REPEATS = 3
_MIN_LOOP_TOKENS = 16
_PHRASE_TOKENS = 6
_TAIL_TOKENS = 1024


@dataclass(frozen=True)
class Work:
    steps: tuple[Step, ...]
    unchecked: int
    """Equations that arithmetic cannot decide, such as algebra."""


def read_work(text: str) -> Work:
    steps: list[Step] = []
    unchecked = 0
    for statement in _STATEMENT_END.split(text):
        found, skipped = read_statement(statement)
        steps.extend(found)
        unchecked += skipped
    return Work(tuple(steps), unchecked)


def written_steps(text: str) -> list[Step]:
    """Every calculation written with its result, in order, right or wrong."""
    return list(read_work(text).steps)


def loops(text: str) -> bool:
    """Whether the text, or the end of a long one, is mostly one passage said three times or more."""
    tokens = _TOKEN.findall(text)[-_TAIL_TOKENS:]
    if len(tokens) >= _MIN_LOOP_TOKENS:
        phrases = list(zip(*(tokens[offset:] for offset in range(_PHRASE_TOKENS)), strict=False))
        counts = Counter(phrases)
        if len(counts) < len(phrases) and _repeats_back_to_back(tokens, phrases, counts):
            return True
    return _LONG_RUN.search(text) is not None


def _repeats_back_to_back(tokens: list[str], phrases: list[tuple[str, ...]], counts: Counter[tuple[str, ...]]) -> bool:
    """The distances between equal phrases are the only periods worth trying."""
    last_seen: dict[tuple[str, ...], int] = {}
    periods = set()
    for position, phrase in enumerate(phrases):
        if counts[phrase] >= _MIN_REPEATS and phrase in last_seen:
            periods.add(position - last_seen[phrase])
        last_seen[phrase] = position
    for period in periods:
        needed = max(_MIN_REPEATS * period, _MIN_LOOP_TOKENS, len(tokens) // _MIN_REPEATS) - period
        matches = bytes(token == later for token, later in zip(tokens, tokens[period:], strict=False))
        if b"\1" * needed in matches:
            return True
    return False


def degenerate(text: str) -> bool:
    return not text.strip() or loops(text)
