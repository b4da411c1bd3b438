"""Turns one side of a written equation into the terms of a calculation, leaving out units and prose."""

import re
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

from ade.scoring.graders.arithmetic import Number, Term, read_decimal

NUMERAL = r"(?:\d{1,3}(?:,\d{3}){1,9}(?!\d)|\d{1,40})(?:\.\d{1,40})?|\.\d{1,40}"
OPERATORS = ("+", "-", "*", "/", "^")

_REWRITES = (
    (r"\\(?:text|mathrm|mbox|textbf)\{([^{}]*)\}", r" \1 "),
    (r"\\boxed\s*\{([^{}]*)\}", r"\1"),
    (r"(\d) ?\\[dt]?frac\{(\d+)\}\{(\d+)\}", r"\1 \2/\3"),
    (r"\\[dt]?frac\{(\d+)\}\{(\d+)\}", r" \1/\2 "),
    (r"\\[dt]?frac\{([^{}]*)\}\{([^{}]*)\}", r"((\1)/(\2))"),
    (r"\^\{([^{}]*)\}", r"^(\1)"),
    (r"\{,\}", ","),
    (r"(?<=\d) and (?=\d/\d)", " "),
    (r"(?<=[a-zA-Z]{2}) *\^\(?[23]\)?(?!\d)", ""),
    (r"\.(?=\\overline)", ""),
    (r"\\(?:left|right)|\\[()\[\],;! $]|\\(?=%)|[$€£¢&°]|\*\*", ""),
    (r"\\times|\\cdot|[\N{MULTIPLICATION SIGN}·]|\bmultiplied by\b|(?<=\d) times(?= \d)", "*"),
    (r"\\div|÷|\bdivided by\b", "/"),
    (r"[\N{MINUS SIGN}\N{EN DASH}]|(?<=\d) minus(?= \d)", "-"),
    (r"(?<=\d) plus(?= \d)", "+"),
    (r"(?:(?<=[\d)%])|(?<=\s))[xX](?=\s*[\d(]|\s*\.\d)", "*"),
    (r"(%|\d/\d+\)?) of (?=\d)", r"\1 * "),
    (r"\[", "("),
    (r"\]", ")"),
    (r"\([a-zA-Z' ]{3,}\)", " "),
    (r"(?<=[a-zA-Z]{2})-(?=[a-zA-Z])|(?<=\d)-(?=[a-zA-Z]{3})|/ ?(?=[a-zA-Z]{2})", " "),
)
_PLAIN = re.compile(r"[\d\s+\-=]*")
_TOKEN = re.compile(
    rf"(?P<foreign>\d+:\d+|//)"
    rf"|(?:(?P<whole>\d{{1,9}}) (?=\d/\d))?(?P<top>\d{{1,9}})/(?P<bottom>[1-9]\d{{0,8}})(?![\d^]|[.,]\d)"
    rf"|(?P<numeral>{NUMERAL})(?: ?%)?"
    rf"|(?P<word>[^\W\d_]+(?:['\N{{RIGHT SINGLE QUOTATION MARK}}]\w+)?)|\\[a-zA-Z]+|\S"
)
_UNIT_WORDS = 5
_NEVER_FIRST = ("+", "*", "/", "^")

Kind = Literal["number", "sign", "word", "symbol", "stop"]


@dataclass(frozen=True)
class Token:
    kind: Kind
    text: str
    start: int
    end: int
    numbers: tuple[Number, ...] = ()
    """As written: one, or the parts of a fraction."""

    def terms(self, literal: bool) -> list[Term]:
        """The literal reading takes `%` for a mere unit, and the bar of `1/2` for a division like any other."""
        if self.kind != "number":
            return [self.text]
        if len(self.numbers) == 1:
            return [Fraction(self.numbers[0], 100) if self.text.endswith("%") and not literal else self.numbers[0]]
        *whole, top, bottom = self.numbers
        return [top, "/", bottom] if literal and not whole else [sum(whole) + Fraction(top, bottom)]


def plain_notation(statement: str) -> str:
    if _PLAIN.fullmatch(statement):
        return statement
    for pattern, replacement in _REWRITES:
        statement = re.sub(pattern, replacement, statement)
    return statement


def tokenize(text: str, start: int, end: int) -> list[Token]:
    return [_token(found) for found in _TOKEN.finditer(text, start, end)]


def _token(found: re.Match[str]) -> Token:
    text = found.group()
    if found["numeral"] or found["top"]:
        parts = filter(None, found.group("numeral", "whole", "top", "bottom"))
        return Token("number", text, *found.span(), tuple(read_decimal(part.replace(",", "")) for part in parts))
    kind: Kind = "stop"
    if text in OPERATORS or text in "()":
        kind = "sign"
    elif found["word"]:
        stands_alone = text in "aAI" and found.string[found.end() : found.end() + 2].strip().isalpha()
        kind = "word" if len(text) > 1 or stands_alone else "symbol"
    elif found["foreign"] or text[0] in "\\{}_!|√<>":
        kind = "symbol"
    return Token(kind, text, *found.span())


def calculations(tokens: list[Token]) -> list[list[Token]]:
    """The stretches of numbers, signs and symbols between prose.

    The first and last are those that touch the two ends of the text, and may be empty.
    """
    stretches: list[list[Token]] = [[]]
    words: list[Token] = []
    for token in tokens:
        if token.kind == "word":
            words.append(token)
            continue
        if words:
            _place_words(words, token, stretches)
            words = []
        if token.kind == "stop":
            stretches.append([])
        else:
            stretches[-1].append(token)
    if words:
        _place_words(words, None, stretches)
    return stretches


def _place_words(words: list[Token], following: Token | None, stretches: list[list[Token]]) -> None:
    """Words are a unit ("3 apples + 4"), the name of an unknown ("3 * width"), or prose between calculations."""
    stretch = stretches[-1]
    name = Token("symbol", "name", words[0].start, words[-1].end)
    wants_value = bool(stretch) and stretch[-1].text in (*OPERATORS, "(")
    goes_on = following is None or following.text in (*OPERATORS, ")")
    if wants_value:
        stretch.append(name)
    if stretch and goes_on and len(words) <= _UNIT_WORDS:
        return
    stretches.append([name] if following and following.text in _NEVER_FIRST else [])
