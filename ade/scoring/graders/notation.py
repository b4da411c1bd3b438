"""Reads how an answer is written: drops what is only typesetting, and parts the value from its unit."""

import re
from dataclasses import dataclass
from fractions import Fraction

from ade.scoring.graders.arithmetic import Number, read_decimal

MAX_ANSWER_CHARS = 1000

_UNICODE = {
    "\N{MINUS SIGN}": "-", "\N{EN DASH}": "-", "\N{MULTIPLICATION SIGN}": r"\times ", "·": r"\cdot ", "÷": "/",
    "π": r"\pi ", "∞": r"\infty ", "±": r"\pm ", "\N{UNION}": r"\cup ", "≤": r"\le ", "≥": r"\ge ", "≠": r"\ne ",
    "√": r"\sqrt ", "°": r"^\circ ", "²": "^2", "³": "^3", "½": r"\frac{1}{2}", "¼": r"\frac{1}{4}",
    "¾": r"\frac{3}{4}", "€": "", "£": "", "~": " ",
}  # fmt: skip
_REWRITES = (
    (r"(?<=\d)(?:\{,\}|,\\!\s*|\\,)(?=\d{3}(?!\d))", ""),
    (r"(?<!\\)\\[!,;: ()\[\]]|\\q?quad|\\(?:left|right|[bB]igg?[lr]?|displaystyle)(?![a-z])|\\?\$", " "),
    (r"\\[dtc]frac", r"\\frac"),
    (r"\\(?:text(?:bf|it|rm|normal)?|mbox|mathrm)\s*\{", r"\\text{"),
    (r"\\text\{\s*([ei]|-?[\d.,]+)\s*\}", r"\1"),
    (r"^\s*\\(?:boxed|mathbf|boldsymbol)\{((?:[^{}]|\{[^{}]*\})*)\}\s*$", r"\1"),
    (r"\\frac\s*(\d)", r"\\frac{\1}"),
    (r"(\\frac\s*\{[^{}]*\})\s*(\w)", r"\1{\2}"),
    (r"(?<![\\a-z])(sqrt|pi)(?![a-z])", r"\\\1"),
    (r"\\sqrt\s*(?:\(([^()]*)\)|(\d+|[a-z]))", r"\\sqrt{\1\2}"),
    (r"\^\s*\{\s*\\circ\s*\}|\^\s*\\circ|\\degree", "°"),
    (r"\\%", "%"),
    (r"^(-?\d+\.\d+(?=[eE])|-?\d+(?=[eE]\d))[eE]([-+]?\d+)$", r"\1 \\times 10^{\2}"),
    (r"(?:,\s*)?(?:\\text\{\s*,?\s*(?:and|or)\s*\}|\s(?:and|or)\s)", ", "),
    (r"\s+", " "),
)
_TRIGONOMETRY = re.compile(r"\\(?:sin|cos|tan|cot|sec|csc)")
_DEGREES = re.compile(r"([\d.]*) ?°")
_WORDS = re.compile(r"\\text\{([^{}]*)\}")
_ASSIGNMENT = re.compile(r"[a-zA-Z] ?= ?")
_GROUPED = re.compile(r"-? ?[1-9]\d{0,2}(?:(?:,\d{3})+|(?: \d{3})+)(?:\.\d+)?")
_DECIMAL = r"(?:\d+(?:\.\d+)?|\.\d+)"
_NUMBER = re.compile(
    rf"(?P<sign>[-+]?) ?(?:(?P<plain>{_DECIMAL})|(?:(?P<whole>\d+)(?: |(?=\\)))?"
    rf"(?:\\frac ?\{{(?P<top>{_DECIMAL})\}} ?\{{(?P<bottom>{_DECIMAL})\}}|(?P<over>\d+) ?/ ?(?P<under>\d+)))"
)
_UNIT_ENDINGS = (
    re.compile(r"(.+?) ?(%|°(?: ?[CF])?)"),
    re.compile(r"(.*[^ (,=+\-/_^]) ?\\text\{([a-zA-Z ./%()]+(?:\^\{?[23]\}?)? ?)\}(\^\{?[23]\}?)?"),
    re.compile(r"([^a-zA-Z]*\d|.*\}) ((?:[a-zA-Z]{2}[a-zA-Z ./']*|[mgL](?:/[a-z]+)?))(\^\{?[23]\}?)?"),
    re.compile(r"([^a-zA-Z]*\d)(cm|mm|km|kg|mph|st|nd|rd|th)(\^\{?[23]\}?)?"),
    re.compile(r"([\dA-F.]+)(_\{?\d+\}?)"),
)
_SCALES = {"hundred": 10**2, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12, "dozen": 12}
_CHANGES_THE_VALUE = re.compile(
    r"\b(?:or|not|no|maybe|perhaps|least|most|than|plus|minus|point|squared|cubed|factorial|sin|cos|tan|log|ln|"
    r"half|halves|thirds?|fourths?|fifths?|tenths?|hundredths?|two|three|four|five|six|seven|eight|nine|ten)\b"
)
_UNIT_NAMES = {
    "percent": "%", "°": "degree", "deg": "degree", "cm": "centimeter", "mm": "millimeter", "km": "kilometer",
    "m": "meter", "in": "inch", "inche": "inch", "ft": "foot", "feet": "foot", "yd": "yard", "mi": "mile",
    "g": "gram", "kg": "kilogram", "lb": "pound", "oz": "ounce", "l": "liter", "ml": "milliliter", "s": "second",
    "sec": "second", "min": "minute", "h": "hour", "hr": "hour", "sq": "2", "square": "2", "cubic": "3", "/": "per",
}  # fmt: skip


@dataclass(frozen=True)
class Quantity:
    """An answer as LaTeX without its unit, and as an exact number where it is one."""

    latex: str
    number: Number | None
    unit: str | None


def read_quantity(answer: str) -> Quantity:
    if len(answer) > MAX_ANSWER_CHARS:
        return Quantity(answer, None, None)
    if answer.isascii() and answer.removeprefix("-").isdigit():
        return Quantity(answer, int(answer), None)
    latex, unit_words = _split_unit(_tidy(answer))
    latex = _DEGREES.sub(r"(\1 \\cdot \\pi / 180)" if _TRIGONOMETRY.search(latex) else r"\1", latex)
    assignment = _ASSIGNMENT.match(latex)
    number = _read_number(latex[assignment.end() :] if assignment else latex)
    if unit_words and unit_words[0] in _SCALES:
        scale = _SCALES[unit_words.pop(0)]
        latex, number = rf"({latex}) \cdot {scale}", None if number is None else number * scale
    if number is not None and _GROUPED.fullmatch(latex):
        latex = re.sub("[, ]", "", latex)
    return Quantity(latex, number, _unit_name(unit_words))


def _tidy(answer: str) -> str:
    text = answer.translate(str.maketrans(_UNICODE))
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)
    text = text.strip(" ").removesuffix(".").strip(" ")
    wrapped = _WORDS.fullmatch(text)
    return wrapped.group(1).strip() if wrapped else text


def _split_unit(text: str) -> tuple[str, list[str]]:
    if _TRIGONOMETRY.search(text):  # Its degrees belong to the angle, not to the answer.
        return text, []
    for ending in _UNIT_ENDINGS:
        if found := ending.fullmatch(text):
            unit = "".join(part or "" for part in found.groups()[1:]).lower()
            if not _CHANGES_THE_VALUE.search(unit):
                return found.group(1), re.findall(r"[a-z]+|_?\d+|[%°/]", unit.replace("{", ""))
    return text, []


def _unit_name(words: list[str]) -> str | None:
    """One spelling for "cm^2" and "square centimetres"."""
    singular = [word.replace("tre", "ter").removesuffix("s") or word for word in words]
    return " ".join(sorted(_UNIT_NAMES.get(word, word) for word in singular)) or None


def _read_number(text: str) -> Number | None:
    found = _NUMBER.fullmatch(re.sub("[, ]", "", text) if _GROUPED.fullmatch(text) else text)
    if not found:
        return None
    if found["plain"]:
        value = read_decimal(found["plain"])
    else:
        top, bottom = read_decimal(found["top"] or found["over"]), read_decimal(found["bottom"] or found["under"])
        if bottom == 0:
            return None
        value = int(found["whole"] or 0) + Fraction(top, bottom)
    return -value if found["sign"] == "-" else value
