"""Exact arithmetic on written numbers, by a small parser: model text is never executed."""

from collections.abc import Sequence
from fractions import Fraction

Number = int | Fraction
Term = Number | str

MAX_TERMS = 100  # Also bounds the depth of the recursion.
MAX_POWER_BITS = 4096


class NotArithmetic(ValueError):
    """The terms are no well-formed calculation, or it divides by zero."""


class OutOfReach(NotArithmetic):
    """The calculation may have a value, but it is irrational or too large to work out here."""


def read_decimal(digits: str) -> Number:
    return Fraction(digits) if "." in digits else int(digits)


def magnitude(number: Number) -> Number:
    """`abs`, whose own type forgets that the result is a `Number`."""
    return -number if number < 0 else number


def calculate(terms: Sequence[Term]) -> list[Number]:
    """Every value met on the way through numbers, `+ - * / ^` and parentheses. The last one is the result."""
    if len(terms) > MAX_TERMS:
        raise OutOfReach
    parser = _Parser(terms)
    result = parser.sum()
    if parser.pending:
        raise NotArithmetic
    return [*parser.partials, result]


class _Parser:
    def __init__(self, terms: Sequence[Term]) -> None:
        self.pending = list(reversed(terms))
        self.partials: list[Number] = []

    def _take(self, *signs: str) -> Term | None:
        return self.pending.pop() if self.pending and self.pending[-1] in signs else None

    def sum(self) -> Number:
        value = self._product()
        while sign := self._take("+", "-"):
            value = value + self._product() if sign == "+" else value - self._product()
            self.partials.append(value)
        return value

    def _product(self) -> Number:
        value = self._signed()
        while (sign := self._take("*", "/")) or self.pending[-1:] == ["("]:
            factor = self._signed()
            if sign == "/" and factor == 0:
                raise NotArithmetic
            value = Fraction(value, factor) if sign == "/" else value * factor
            self.partials.append(value)
        return value

    def _signed(self) -> Number:
        if sign := self._take("+", "-"):
            return self._signed() if sign == "+" else -self._signed()
        base = self._atom()
        if not self._take("^"):
            return base
        self.partials.append(_power(base, self._signed()))
        return self.partials[-1]

    def _atom(self) -> Number:
        if self._take("("):
            value = self.sum()
            if not self._take(")"):
                raise NotArithmetic
            return value
        term = self.pending.pop() if self.pending else ""
        if isinstance(term, str):
            raise NotArithmetic
        return term


def _power(base: Number, exponent: Number) -> Number:
    bits = max(base.numerator.bit_length(), base.denominator.bit_length()) * magnitude(exponent)
    if exponent.denominator != 1 or bits > MAX_POWER_BITS:
        raise OutOfReach
    if base == 0 and exponent < 0:
        raise NotArithmetic
    return Fraction(base) ** exponent.numerator
