"""The numbers that a problem gives its solver to work with."""

import re
from collections import Counter
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache

from ade.scoring.arithmetic import Number, magnitude, read_decimal
from ade.scoring.terms import NUMERAL

_STATED = re.compile(rf"({NUMERAL})(?:/([1-9]\d{{0,8}})|( ?\\?%| percent| cents))?")
_COUNTING = (
    "one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen "
    "eighteen nineteen twenty"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_ORDINALS = "third fourth fifth sixth seventh eighth ninth tenth"
# What a word brings with it that a solver is expected to know.
_IMPLIED: dict[str, tuple[Number, ...]] = {
    "half": (1, 2, Fraction(1, 2)), "halve": (2,), "twice": (2,), "double": (2,), "doubled": (2,), "pair": (2,),
    "both": (2,), "thrice": (3,), "triple": (3,), "tripled": (3,), "quadruple": (4,), "dozen": (12,),
    "quarter": (1, 4, 25, Fraction(1, 4)), "dime": (10, Fraction(1, 10)), "nickel": (5, Fraction(1, 20)),
    "cent": (100,), "hundred": (100,), "thousand": (1000,), "million": (10**6,), "percent": (1, 100),
    "percentage": (1, 100), "minute": (60,), "hour": (24, 60), "week": (7,), "weekly": (7,), "weekday": (5,),
    "month": (4, 12, 30), "year": (12, 52, 365), "feet": (3, 12), "foot": (12,), "ounce": (16,), "kilogram": (1000,),
    "kilometer": (1000,), "liter": (1000,), "centimeter": (100,), "average": (2, 3, 4, 5),
    **{word: (value,) for value, word in enumerate(_COUNTING.split(), 1)},
    **{word: (10 * value,) for value, word in enumerate(_TENS.split(), 2)},
    **{word: (1, value) for value, word in enumerate(_ORDINALS.split(), 3)},
}  # fmt: skip


@dataclass(frozen=True)
class Givens:
    stated: tuple[tuple[Number, ...], ...]
    """Each number written in digits, in all the forms that work may use it in: 20% as 20, 0.2, 0.8 or 1.2."""
    allowed: frozenset[Number]
    """Those, and what the problem's words imply."""

    def share_used(self, operands: Counter[Number]) -> float:
        """A number that the problem states twice has to be used twice."""
        unspent = dict(operands)
        used = 0
        for forms in self.stated:
            for form in forms:
                if unspent.get(form):
                    unspent[form] -= 1
                    used += 1
                    break
        return used / len(self.stated) if self.stated else 1.0


@lru_cache(maxsize=4096)
def read_givens(question: str) -> Givens:
    stated: list[tuple[Number, ...]] = []
    allowed: set[Number] = set()
    for digits, denominator, hundredths in _STATED.findall(question):
        value = read_decimal(digits.replace(",", ""))
        if denominator:
            stated.append((int(denominator), Fraction(value, int(denominator))))
            allowed.update((1, value))
        elif hundredths:
            share = Fraction(value, 100)
            stated.append((value, share, 1 + share, magnitude(1 - share)))
            allowed.update((1, 100))
        else:
            stated.append((value,))
    for word in re.findall("[a-z]+", question.lower()):
        allowed.update(_IMPLIED.get(word.removesuffix("s"), ()))
    return Givens(tuple(stated), frozenset(allowed.union(*stated)))
