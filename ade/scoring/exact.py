"""The comparisons that need no algebra: numbers, units, words and plain sums."""

import re

from ade.scoring.arithmetic import NotArithmetic, Number, OutOfReach, calculate, magnitude, read_decimal
from ade.scoring.notation import MAX_ANSWER_CHARS, Quantity

_CHOICE = re.compile(r"\(([A-Za-z])\)|([A-Z])")
_PHRASE = re.compile(r"[A-Za-z][A-Za-z' -]*")
_WORD = re.compile(r"[A-Za-z]{3}")
_PLAIN_SUM = re.compile(r"[\d.+\-*/() ]*")
_PLAIN_TERM = re.compile(r"(\d+(?:\.\d+)?|\.\d+)|(\S)")
_SYMBOLIC_VALUE = re.compile(r"[\\^!|,=]|\d[eE]|(?<![a-zA-Z])[a-zA-Z](?![a-zA-Z])")


def settle(gold: Quantity, answer: Quantity) -> bool | None:
    """Whether the two are equal, or None where only symbolic comparison can tell."""
    if gold.unit and answer.unit and gold.unit != answer.unit:
        return False
    if gold.number is not None and answer.number is not None:
        return _same_number(gold.number, gold.unit, answer.number, answer.unit) and _same_name(gold, answer)
    if gold.latex == answer.latex:
        return bool(answer.latex)
    if not answer.latex or len(answer.latex) > MAX_ANSWER_CHARS:
        return False
    if (choice := _choice(gold.latex)) and _choice(answer.latex.upper()):
        return choice == _choice(answer.latex.upper())
    if _is_phrase(gold.latex) and _is_phrase(answer.latex):
        return gold.latex.casefold() == answer.latex.casefold()
    if gold.number is None:
        return None
    if _PLAIN_SUM.fullmatch(answer.latex):
        return _sums_to(answer.latex, gold.number)
    return None if _SYMBOLIC_VALUE.search(answer.latex) else False


def _same_number(gold: Number, gold_unit: str | None, answer: Number, answer_unit: str | None) -> bool:
    if (gold_unit == "%") == (answer_unit == "%"):
        return gold == answer
    percentage, bare = (gold, answer) if gold_unit == "%" else (answer, gold)
    # 35 may be 35% without its sign, but 0.35 is a share, and no way to write 0.35%.
    return percentage == bare * 100 or (percentage == bare and magnitude(bare) >= 1)


def _same_name(gold: Quantity, answer: Quantity) -> bool:
    """`x = 5` equals `5`, but not `y = 5`."""
    return "=" not in gold.latex or "=" not in answer.latex or gold.latex[0] == answer.latex[0]


def _choice(latex: str) -> str | None:
    found = _CHOICE.fullmatch(latex)
    return (found[1] or found[2]).upper() if found else None


def _is_phrase(latex: str) -> bool:
    """As algebra, a word is a product of its letters, and would equal its anagrams."""
    return bool(_PHRASE.fullmatch(latex) and (_WORD.search(latex) or latex.casefold() == "no"))


def _sums_to(latex: str, gold: Number) -> bool | None:
    terms = [read_decimal(digits) if digits else sign for digits, sign in _PLAIN_TERM.findall(latex)]
    try:
        return calculate(terms)[-1] == gold
    except OutOfReach:
        return None
    except NotArithmetic:
        return False
