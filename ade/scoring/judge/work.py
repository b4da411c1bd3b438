"""The work that a response shows: its calculations, each checked against its written result, and whether it loops."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache
from itertools import pairwise, product

from ade.scoring.graders.arithmetic import NotArithmetic, Number, OutOfReach, calculate, magnitude
from ade.scoring.judge.terms import NUMERAL, OPERATORS, Token, calculations, plain_notation, tokenize

_MAX_STATEMENT_CHARS = 1000
_EQUALS = re.compile(r"(?<![<>!])=(?!>)|≈|\\approx|\bequals\b")
_CALCULATOR_NOTE = re.compile(rf"<<([^<>=]*=[^<>=]*)>>(-?(?>{NUMERAL})(?![/: ]\d| and \d))?")
_NOISE = Fraction(1, 10**12)  # Relative. Calculators print 0.1 + 0.2 as 0.30000000000000004.

Reading = tuple[tuple["Step", ...], int]


@dataclass(frozen=True)
class Step:
    text: str
    operands: tuple[Number, ...]
    result: Number
    """As written, right or wrong."""
    valid: bool
    partials: tuple[Number, ...] = ()
    """Values passed on the way, which a later step may pick up: the 12 of `3 * 4 + 2`."""


def read_statement(statement: str) -> Reading:
    """Its steps, and the number of its equations that arithmetic cannot decide."""
    if not _EQUALS.search(statement):
        return (), 0
    return _read_short(statement) if len(statement) <= _MAX_STATEMENT_CHARS else ((), 1)


@lru_cache(maxsize=16_384)
def _read_short(statement: str) -> Reading:
    """Where a statement has calculator notes, as GSM8K's do, the prose around them only says the same again."""
    steps: list[Step] = []
    for note in _CALCULATOR_NOTE.finditer(statement):
        for step in _read_equations(note[1])[0]:
            steps.append(_as_printed(step, note[2]) if note[2] else step)
    return (tuple(steps), 0) if steps else _read_equations(re.sub("<<[^<>]*>>", "", statement))


def _as_printed(step: Step, printed: str) -> Step:
    result = Fraction(printed.replace(",", ""))
    agrees = _rounds_to(step.result, result, _places(printed))
    return step if result == step.result else replace(step, result=result, valid=step.valid and agrees)


def _read_equations(statement: str) -> Reading:
    text = plain_notation(statement)
    signs = list(_EQUALS.finditer(text))
    starts, ends = [0, *(sign.end() for sign in signs)], [*(sign.start() for sign in signs), len(text)]
    sides = [calculations(tokenize(text, start, end)) for start, end in zip(starts, ends, strict=True)]
    steps: list[Step] = []
    unchecked = 0
    for index, (before, after) in enumerate(pairwise(sides)):
        left, right = _balanced(before[-1]), _balanced(after[0])
        chained = len(after) == 1 and index + 2 < len(sides)
        if len(left) == 1 and not chained and not (index and len(before) == 1):
            left, right = (right, left) if _calculates(right) and left[0].kind == "number" else (left, right)
        try:
            if step := _check(text, left, right, chained, approximate="=" not in signs[index][0]):
                steps.append(step)
        except OutOfReach:
            unchecked += 1
    return tuple(steps), unchecked


def _balanced(tokens: list[Token]) -> list[Token]:
    """Without the parentheses of the prose around it, as in "(3 + 4 = 7)"."""
    start = 0
    opened: list[int] = []
    for index, token in enumerate(tokens):
        if token.text == "(":
            opened.append(index)
        elif token.text == ")" and opened:
            opened.pop()
        elif token.text == ")" and index + 1 == len(tokens):
            return tokens[start:index]
        elif token.text == ")":
            start = index + 1
    return tokens[opened[-1] + 1 if opened else start :]


def _calculates(tokens: list[Token]) -> bool:
    has_operator = any(token.text in OPERATORS for token in tokens[1:])
    return has_operator or sum(len(token.numbers) for token in tokens) > 1


def _check(text: str, left: list[Token], right: list[Token], chained: bool, approximate: bool) -> Step | None:
    if any(token.kind == "symbol" for token in left + right):
        is_label = len(left) <= 1 and not any(token.kind == "symbol" for token in right)
        if is_label or not any(token.text[-1].isdigit() for token in left + right):
            return None
        raise OutOfReach
    if not _calculates(left) or not (claims := _values(right)):
        return None
    computed = _values(left)
    if not computed and any(token.text in "()" for token in left):
        raise OutOfReach  # More likely a notation that is not read here than a slip.
    if left[0].text == "-" and text[left[0].end].isspace():
        computed += _values(left[1:])  # A bullet or a dash.
    results = [values[-1] for values in claims]
    if chained:  # "7 + 5 = 12 - 3 = 9" is loosely written, but has no slip.
        results += [values[-1] for values in _values(right[: 2 if right[0].text == "-" else 1])]
    places = _places(right[-1].text) if not _calculates(right) else None
    if approximate and places is None:
        places = 0
    written = text[min(left[0].start, right[0].start) : max(left[-1].end, right[-1].end)]
    operands = _operands(left)
    for values, result in product(computed, results):
        if _rounds_to(values[-1], result, places):
            return Step(written, operands, result, True, tuple(values))
    return Step(written, operands, results[0], False)


def _values(tokens: list[Token]) -> list[list[Number]]:
    """The values met in each way of reading the tokens that is well-formed."""
    ambiguous = any(token.text.endswith("%") or len(token.numbers) > 1 for token in tokens)
    readings = []
    for literal in (True, False) if ambiguous else (True,):
        try:
            readings.append(calculate([term for token in tokens for term in token.terms(literal)]))
        except OutOfReach:
            raise
        except NotArithmetic:
            continue
    return readings


def _operands(tokens: list[Token]) -> tuple[Number, ...]:
    operands: list[Number] = []
    for index, token in enumerate(tokens):
        follows_minus = index > 0 and tokens[index - 1].text == "-"
        negated = follows_minus and (index == 1 or tokens[index - 2].text in (*OPERATORS, "("))
        if token.numbers:
            operands += [-token.numbers[0] if negated else token.numbers[0], *token.numbers[1:]]
    return tuple(operands)


def _places(numeral: str) -> int | None:
    """The decimals that a result was rounded to. A whole number claims to be exact."""
    return len(numeral.rstrip(" %").partition(".")[2]) or None


def _rounds_to(value: Number, written: Number, places: int | None) -> bool:
    if value == written:
        return True
    tolerance = 0 if places is None else Fraction(1, 2 * 10**places)
    return magnitude(value - written) <= tolerance or (
        value.denominator > 1 and magnitude(value - written) <= magnitude(value) * _NOISE
    )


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
