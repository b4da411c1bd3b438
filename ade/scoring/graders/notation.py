"""Reads how an answer is written: drops what is only typesetting, and parts the value from its unit."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction

from ade.scoring.graders.arithmetic import NotArithmetic, Number, calculate, read_decimal

MAX_ANSWER_CHARS = 1000

_UNICODE = {
    "\N{MINUS SIGN}": "-", "\N{EN DASH}": "-", "\N{MULTIPLICATION SIGN}": r"\times ", "·": r"\cdot ", "÷": "/",
    "π": r"\pi ", "∞": r"\infty ", "±": r"\pm ", "\N{UNION}": r"\cup ", "≤": r"\le ", "≥": r"\ge ", "≠": r"\ne ",
    "√": r"\sqrt ", "°": r"^\circ ", "²": "^2", "³": "^3", "½": r"\frac{1}{2}", "¼": r"\frac{1}{4}",
    "¾": r"\frac{3}{4}", "€": "", "£": "", "~": " ",
}  # fmt: skip
_BALANCED = r"(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*"


def _unwrapped(wrapped: re.Match[str]) -> str:
    """Bare braces around a list are a set."""
    return wrapped[0] if wrapped[0].lstrip().startswith("{") and ", " in wrapped[1] else wrapped[1]


def _joined_units(units: re.Match[str]) -> str:
    first, power, sign, second = units.groups()
    return rf"\text{{{first} {power or ''}{'/' if sign == '/' else ' '}{second}}}"


_REWRITES: tuple[tuple[str, str | Callable[[re.Match[str]], str]], ...] = (
    (r"(?<=\d)(?:\{,\}|,\\!\s*|\\,)(?=\d{3}(?!\d))", ""),
    (r"(?<!\\)\\[!,;: ()\[\]]|\\q?quad|\\(?:left|right|[bB]igg?[lr]?|displaystyle)(?![a-z])|\\?\$", " "),
    (r"\\(?:text)?color(?:box)?\s*(?:\[\w+\])?\{[\w#!.,]*\}|\\(?:[lL]arge|LARGE|[hH]uge|small|bf|rm)(?![a-z])", " "),
    (r"\\[dtc]frac", r"\\frac"),
    (r"\\text\{\s*([ei]|-?[\d.,]+)\s*\}", r"\1"),
    (r"(?i)^\s*\\text\{\s*(?:the )?(?:final )?answer(?: is)?:?\s*\}\s*[:=]?", ""),
    *[(rf"^\s*(?:\\(?:boxed|mathbf|boldsymbol|bm|underline))?\{{({_BALANCED})\}}\s*$", _unwrapped)] * 2,
    (r"\*\*", "^"),
    (r"\^\s*(?:\(([^()]*)\)|(-?\d+(?:\.\d+)?))", r"^{\1\2}"),
    (r"(?<![\\a-zA-Z{])((?:arc)?(?:sin|cos|tan|cot|sec|csc)h?|ln|log|exp)(?= ?[(_^]| [\d\\]| [a-z]\b)", r"\\\1"),
    (r"\\frac\s*(\d)", r"\\frac{\1}"),
    (r"(\\frac\s*\{[^{}]*\})\s*(\w)", r"\1{\2}"),
    (r"(?<![\\a-z])(sqrt|pi)(?![a-z])", r"\\\1"),
    (r"\\sqrt\s*(?:\(([^()]*)\)|(\d+|[a-z]))", r"\\sqrt{\1\2}"),
    (r"\^\s*\{\s*\\circ\s*\}|\^\s*\\circ|\\degree", "°"),
    (r"\\%", "%"),
    (r"^(-?\d+\.\d+(?=[eE])|-?\d+(?=[eE]\d))[eE]([-+]?\d+)$", r"\1 \\times 10^{\2}"),
    (r"\s+", " "),
    (r"\\text\{ ?([a-zA-Z]+) ?\} ?\^\{-(\d)\}", r"\\text{/\1 \2}"),
    *[(r"\\text\{([a-zA-Z /\d]+)\}(?:\^\{(\d)\})? ?(/|\\cdot|) ?\\text\{([a-zA-Z /\d]+)\}", _joined_units)] * 2,
)
_CONJUNCTION = re.compile(r"(?:, ?)?(?:\\text\{ ?,? ?(and|or) ?\}| (and|or) ) ?")
_RANGE = re.compile(r"[<>]|\\[lg]eq?(?![a-z])|\\infty|\[")
_CHOICE_LETTER = re.compile(r"(?:\\text\{ ?\(?([A-E])[).:] ?\}|\(([A-E])\) |([A-E])[):] ) ?(?![+*/^=,)])(.+)")
_SCIENTIFIC = re.compile(r"(-?\d+)e([-+]\d{1,3})", re.IGNORECASE)
_PLAIN_SUM = re.compile(r"[\d.+\-*/^() ]*")
_PLAIN_TERM = re.compile(r"(\d+(?:\.\d+)?|\.\d+)|(\S)")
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
_SYMBOL = r"(?:[kcm]?[mgsNJWVL]|Pa|Hz|mol|K|h)(?:\^\{[23]\})?"
_UNIT_ENDINGS = (
    re.compile(r"(.+?) ?(%|°(?: ?[CF])?)"),
    re.compile(r"(.*[^ (,=+\-/_^]) ?\\text\{((?:[a-zA-Z ./%()]|(?<=[a-zA-Z] )[123]|\^\{?[23]\}?)+)\}(\^\{?[23]\}?)?"),
    re.compile(rf"([^a-zA-Z]*\d) ({_SYMBOL}(?: ?(?:/|\\cdot|\*) ?{_SYMBOL})+)"),
    re.compile(r"([^a-zA-Z]*\d|.*\}) ((?:[a-zA-Z]{2}[a-zA-Z ./']*|[mgL](?:/[a-z]+)?))(\^\{?[23]\}?)?"),
    re.compile(r"([^a-zA-Z]*\d)(cm|mm|km|kg|mph|st|nd|rd|th)(\^\{?[23]\}?)?"),
    re.compile(r"([\dA-F.]+)(_\{?\d+\}?)"),
)
_SCALES = {"hundred": 10**2, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12, "dozen": 12}
_CHANGES_THE_VALUE = re.compile(
    r"\b(?:or|not|no|maybe|perhaps|least|most|than|plus|minus|point|squared|cubed|factorial|sin|cos|tan|log|ln|"
    r"half|halves|thirds?|(?:four|fif|six|seven|eigh|nin|ten|twelf|hundred|thousand)ths?|"
    r"two|three|four|five|six|seven|eight|nine|ten)\b"
)
_TWO_VARIABLES = re.compile(r"(?![cdkmn]m|[km]g|[mn]s|ml|in|ft|yd|mi|lb|oz|[hy]r|sq|[ap]m|ha|cc|st|nd|rd|th)[a-z]{2}")
_UNIT_NAMES = {
    "percent": "%", "°": "degree", "deg": "degree", "cm": "centimeter", "mm": "millimeter", "km": "kilometer",
    "m": "meter", "in": "inch", "inche": "inch", "ft": "foot", "feet": "foot", "yd": "yard", "mi": "mile",
    "g": "gram", "kg": "kilogram", "lb": "pound", "oz": "ounce", "l": "liter", "ml": "milliliter", "s": "second",
    "sec": "second", "min": "minute", "h": "hour", "hr": "hour", "sq": "2", "square": "2", "cubic": "3", "/": "per",
    "n": "newton", "j": "joule",
}  # fmt: skip


@dataclass(frozen=True)
class Quantity:
    """An answer as LaTeX without its unit, and as an exact number where it is one."""

    latex: str
    number: Number | None
    unit: str | None
    choice: str | None = None
    """The letter that stands before the value, as in `(C) 17`."""

    @property
    def has_known_unit(self) -> bool:
        return self.unit in _UNIT_NAMES.values()

    @property
    def scientific(self) -> Number | None:
        """`5e-3` may also be five times Euler's number less three. Beside a plain number, it is not."""
        found = _SCIENTIFIC.fullmatch(self.latex)
        return int(found[1]) * Fraction(10) ** int(found[2]) if found else None

    def calculated(self) -> Number | None:
        """The value, if this is plain arithmetic within reach."""
        text = re.sub(r"\\times|\\cdot", "*", self.latex).translate(str.maketrans("{}", "()"))
        if not _PLAIN_SUM.fullmatch(text):
            return None
        terms = [read_decimal(digits) if digits else sign for digits, sign in _PLAIN_TERM.findall(text)]
        try:
            return calculate(terms)[-1]
        except NotArithmetic:
            return None


def read_quantity(answer: str) -> Quantity:
    if len(answer) > MAX_ANSWER_CHARS:
        return Quantity(answer, None, None)
    if answer.isascii() and answer.removeprefix("-").isdigit():
        return Quantity(answer, int(answer), None)
    latex, choice = _tidy(answer), None
    if lettered := _CHOICE_LETTER.fullmatch(latex):
        latex, choice = _tidy(lettered[4]), lettered[1] or lettered[2] or lettered[3]
    latex, unit_words = _split_unit(latex)
    latex = _DEGREES.sub(r"(\1 \\cdot \\pi / 180)" if _TRIGONOMETRY.search(latex) else r"\1", latex)
    assignment = _ASSIGNMENT.match(latex)
    number = _read_number(latex[assignment.end() :] if assignment else latex)
    while unit_words and unit_words[0] in _SCALES:
        scale = _SCALES[unit_words.pop(0)]
        latex, number = rf"({latex}) \cdot {scale}", None if number is None else number * scale
    if number is not None and _GROUPED.fullmatch(latex):
        latex = re.sub("[, ]", "", latex)
    return Quantity(latex, number, _unit_name(unit_words), choice)


def _tidy(answer: str) -> str:
    text = answer.translate(str.maketrans(_UNICODE))
    text = _joined(re.sub(r"\\(?:text(?:bf|it|rm|normal)?|mbox|mathrm)\s*\{", r"\\text{", " ".join(text.split())))
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)
    text = text.strip(" ").removesuffix(".").strip(" ")
    wrapped = _WORDS.fullmatch(text)
    return wrapped.group(1).strip() if wrapped else text


def _joined(text: str) -> str:
    """Between ranges, "or" is a union and "and" an intersection. Between values, both make a list."""
    if not _RANGE.search(text):
        return _CONJUNCTION.sub(", ", text)
    if "\\infty" in text and not re.search(r"[<>]|\\[lg]e", text):  # "(0, 1) and (2, inf)" names two ranges.
        return _CONJUNCTION.sub(r" \\cup ", text)
    are_bounds = "[" not in text
    return _CONJUNCTION.sub(lambda word: r" \cap " if are_bounds and "and" in word[0] else r" \cup ", text)


def _split_unit(text: str) -> tuple[str, list[str]]:
    if _TRIGONOMETRY.search(text):  # Its degrees belong to the angle, not to the answer.
        return text, []
    for ending in _UNIT_ENDINGS:
        if found := ending.fullmatch(text):
            unit = "".join(part or "" for part in found.groups()[1:]).lower()
            is_product = "\\text" not in text and _TWO_VARIABLES.fullmatch(found[2])
            if not (_CHANGES_THE_VALUE.search(unit) or is_product):
                return found.group(1), re.findall(r"[a-z]+|_?\d+|[%°/]", unit.replace("{", "").replace("\\cdot", " "))
    return text, []


def _unit_name(words: list[str]) -> str | None:
    """One spelling for "cm^2" and "square centimetres"."""
    singular = [word.replace("tre", "ter").removesuffix("s") or word for word in words]
    return " ".join(sorted(_UNIT_NAMES.get(word, word) for word in singular if word != "1")) or None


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
