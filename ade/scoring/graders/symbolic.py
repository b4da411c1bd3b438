"""Exact symbolic equality of two LaTeX answers. Only the grading worker imports this: it can run for ever.

math-verify's parser reads the LaTeX and its `verify` compares relations and infinite sets. Values are compared here,
because `verify` rounds decimals to six places and takes any two tiny numbers for equal.
"""

import re
from collections.abc import Sequence
from typing import Any

import sympy
import sympy.physics.units  # Parses its own names on import, which `simplify` would do after `forbid_eval`.
from latex2sympy2_extended.latex2sympy2 import ConversionConfig, latex2sympy
from math_verify import verify
from sympy.parsing import sympy_parser

Parsed = Any  # sympy has no type annotations.

_DIGITS = 50
_NUMERAL = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+|/\d+)?")
_SIGN_CHOICE = re.compile(r"\\(?:pm|mp)(?![a-z])")
_REPEATING = re.compile(r"(\d*)\.(\d*)\\(?:overline|bar)\{(\d+)\}")
_SET_BUILDER = re.compile(r"\\\{ ?[a-z](?: ?\\in ?\\mathbb ?\{R\})? ?(?:\\mid|\||:)(.+)\\\}")
_MEMBERSHIP = re.compile(r"[a-z] ?\\in(?![a-z])(.*\\cup.*)")
_INEQUALITY = re.compile(r"[<>]|\\[lg]eq?(?:slant)?(?![a-z])")
_BUILDS_A_SET = re.compile(r"\\c[au]p|\\mid|^\\\{.*[|:]")
_JUXTAPOSED_NUMBERS = re.compile(r"(?<![_^\d])\d+ \d")


def forbid_eval() -> None:
    """sympy turns strings into values with `eval`. From here on it reads numerals only, and reads them exactly."""

    def read_numeral(text: str, *_: object, **__: object) -> Parsed:
        if not _NUMERAL.fullmatch(text):
            raise ValueError(f"not a numeral: {text!r}")
        return sympy.Rational(text)

    sympy_parser.parse_expr = read_numeral
    sympy_parser.eval_expr = read_numeral


def equivalent(gold: str, answer: str) -> bool:
    """Raises where either cannot be read."""
    expected, given = _parse(gold), _parse(answer)
    if any(map(_BUILDS_A_SET.search, (gold, answer))) and all(map(_is_range, (expected, given))):
        return _same_sets(_as_set(expected), _as_set(given))
    if _ordered(expected) is not None and isinstance(given, sympy.FiniteSet) and not answer.startswith(r"\{"):
        given = sympy.Tuple(*_members(given))  # A tuple without its parentheses.
    return _same(expected, given)


def _parse(latex: str) -> Parsed:
    if _SIGN_CHOICE.search(latex):
        upper = _parse(_SIGN_CHOICE.sub(lambda sign: "+" if sign[0] == r"\pm" else "-", latex))
        lower = _parse(_SIGN_CHOICE.sub(lambda sign: "-" if sign[0] == r"\pm" else "+", latex))
        return sympy.FiniteSet(*_members(upper), *_members(lower), evaluate=False)
    if built := _SET_BUILDER.fullmatch(latex) or _MEMBERSHIP.fullmatch(latex):
        return _as_set(_parse(built[1].strip()))
    if _INEQUALITY.search(latex):
        for sign, joined in ((r"\cup", sympy.Union), (r"\cap", sympy.Intersection)):
            if sign in latex:
                parts = [_parse(part.strip()) for part in latex.split(sign)]
                if len(set().union(*(part.free_symbols for part in parts))) <= 1:
                    return joined(*map(_as_set, parts))
                return sympy.FiniteSet(*parts, sympy.Symbol(sign), evaluate=False)
    if _JUXTAPOSED_NUMBERS.search(latex):  # The parser would add "1 2" up, as a mixed number.
        raise ValueError("two numbers side by side")
    return latex2sympy(
        _REPEATING.sub(_as_fraction, latex),
        conversion_config=ConversionConfig(lowercase_symbols=False),
    )


def _is_range(value: Parsed) -> bool:
    is_relation = isinstance(value, sympy.core.relational.Relational | sympy.And) and len(value.free_symbols) == 1
    return is_relation or (isinstance(value, sympy.Set) and not value.free_symbols)


def _as_set(value: Parsed) -> Parsed:
    return value if isinstance(value, sympy.Set) else value.doit().as_set()


def _same_sets(gold: Parsed, answer: Parsed) -> bool:
    expected, given = (each.args if isinstance(each, sympy.Union) else [each] for each in (gold, answer))
    return len(expected) == len(given) and all(any(_same(one, other) for other in given) for one in expected)


def _as_fraction(decimal: re.Match[str]) -> str:
    whole, fixed, period = decimal.groups()
    top = int(whole + fixed + period) - int(whole + fixed or "0")
    return rf"\frac{{{top}}}{{{'9' * len(period)}{'0' * len(fixed)}}}"


def _members(value: Parsed) -> Sequence[Parsed]:
    """In the order in which they were written."""
    if isinstance(value, sympy.FiniteSet):
        return list(getattr(value, "_unsorted_args", value.args))
    return [value]


def _ordered(value: Parsed) -> Sequence[Parsed] | None:
    """The entries of a tuple or a vector. The parser cannot tell the point (1, 2) from the open interval."""
    if isinstance(value, sympy.Tuple):
        return list(value)
    if isinstance(value, sympy.Interval) and value.is_open:
        return [value.start, value.end]
    if isinstance(value, sympy.MatrixBase) and 1 in value.shape:
        return list(value)
    return None


def _same(gold: Parsed, answer: Parsed) -> bool:
    if isinstance(gold, sympy.FiniteSet) or isinstance(answer, sympy.FiniteSet):
        expected, given = _members(gold), _members(answer)
        return all(any(_same(one, other) for other in given) for one in expected) and all(
            any(_same(one, other) for one in expected) for other in given
        )
    if _is_assignment(gold) and _is_assignment(answer) and gold.lhs == answer.lhs:
        return _same(gold.rhs, answer.rhs)
    if isinstance(gold, sympy.Eq) and isinstance(answer, sympy.Eq):
        ratio = sympy.simplify(_value(gold.lhs - gold.rhs) / _value(answer.lhs - answer.rhs))
        return bool(ratio.is_number and ratio.is_finite and ratio.is_zero is False)
    if _is_assignment(gold):
        return _same(gold.rhs, answer)
    if _is_assignment(answer):
        return _same(gold, answer.rhs)
    if isinstance(answer, sympy.Eq):
        return _same(gold, answer.lhs) and _same(gold, answer.rhs)
    return _same_object(gold, answer)


def _is_assignment(value: Parsed) -> bool:
    """`x = 5` or `f(x) = 2x`, but not `x + y = 5`."""
    if not isinstance(value, sympy.Eq):
        return False
    names = _ordered(value.lhs) or [value.lhs]
    return all(isinstance(name, sympy.Symbol | sympy.core.function.AppliedUndef) for name in names)


def _same_object(gold: Parsed, answer: Parsed) -> bool:
    if isinstance(gold, sympy.MatrixBase) and isinstance(answer, sympy.MatrixBase):
        return gold.shape == answer.shape and _same_in_order(list(gold), list(answer))
    if isinstance(gold, sympy.Interval) and isinstance(answer, sympy.Interval):
        same_ends = (gold.left_open, gold.right_open) == (answer.left_open, answer.right_open)
        return same_ends and _same_in_order([gold.start, gold.end], [answer.start, answer.end])
    expected, given = _ordered(gold), _ordered(answer)
    if expected is not None and given is not None:
        return _same_in_order(expected, given)
    if isinstance(gold, sympy.Expr) and isinstance(answer, sympy.Expr):
        return _same_value(_value(gold), _value(answer))
    return bool(
        verify(
            gold,
            answer,
            float_rounding=_DIGITS,
            numeric_precision=_DIGITS,
            allow_set_relation_comp=True,
            timeout_seconds=None,
        )
    )


def _same_in_order(expected: Sequence[Parsed], given: Sequence[Parsed]) -> bool:
    return len(expected) == len(given) and all(map(_same, expected, given))


def _value(expression: Parsed) -> Parsed:
    return expression.doit().subs(sympy.Symbol("i"), sympy.I)


def _same_value(gold: Parsed, answer: Parsed) -> bool:
    if gold.has(sympy.nan, sympy.zoo) or answer.has(sympy.nan, sympy.zoo):
        return False
    return bool(gold == answer or (gold - answer).equals(0))
