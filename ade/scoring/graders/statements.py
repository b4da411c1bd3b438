"""An answer that is given in words: after `Answer:`, `####` or "answer is", or in a closing sentence."""

import re

from ade.scoring.graders.notation import MAX_ANSWER_CHARS, read_quantity

MOST_MARKERS = 64
_NAME = r"(?<!wrong )(?<!incorrect )\banswer"
_LABEL = rf"{_NAME}[*_}}]*+ *+[:=\uff1a]|^[#*_ ]*+(?:final )?answer[*_ ]*+$|答案[:\uff1a是为]"
_MARKER = re.compile(
    rf"####(?:[#* ]*+(?:final )?answer\b(?!\s++is\b))?|(?P<label>{_LABEL})|"
    rf"(?P<pointed>\b(?:this|that|above|my|our|your) (?:final )?)?{_NAME}\s++(?:is|would be|must be|should be)\b",
    re.IGNORECASE | re.MULTILINE,
)
_LABELLED_NUMBER = re.compile(
    r"^[#*_ ]*+(?:final )?answer[*_]*+:[*_\s$]*+(-?\d++)[*_$. ]*+$", re.IGNORECASE | re.MULTILINE
)
# Markdown's, as in "#### Step 2": a word follows the marks, and more text follows the line.
_HEADING = re.compile(
    r"^#{4,}+(?=[* ]*+(?:\d++[.)] ++)?(?!(?:final )?answer\b)[^\W\d_]{3}[^\n]*+\n\s*+\S)", re.IGNORECASE | re.MULTILINE
)
_DISPLAYED = re.compile(r"\$\$.*?\$\$|\\\[.*?\\\]", re.DOTALL)
_STATEMENT_END = re.compile(
    r"\n|[.?](?:\*\*)?(?:\s|$)|。|\s(?:because|since|which|as|so)\s|\s\((?:because|since)\s|\s\u2014\s?(?=[a-zA-Z]{2})"
)
_ALTERNATIVE = re.compile(
    r"[\s.*]*+(?:or|alternatively)\b[\s,]*+(?:maybe |perhaps )?\$?(-?\d++)\$?\.?\s*+(?:\n|$)", re.I
)
_EMPHASIS = re.compile(r"(?<![\w)])\*\*|\*\*(?![\w(-])|^[*_`]++|[*_`]++$")
_ASIDE = re.compile(r"(.*[^\s(+*/^=,-]) \(([^()]*+)\)")
_WORD = re.compile(r"(?<![\\a-zA-Z])(?!sqrt|sin|cos|tan|log|exp|mod)[a-zA-Z]{3,}|\b(?:is|of|in|to|by|i\.e)\b")
_TYPESET_WORDS = re.compile(r"\\(?:text\w*|mathrm|begin|end)\{[^{}]*\}")
_VALUE = re.compile(
    r"(?<!\\)\$[^$\s](?:[^$]*[^$\s])?\$(?!\d)|\\\(.*?\\\)|"
    r"(?<![\w.])-?(?:\\?\$)?\.?\d++(?:[.,/]\d++)*+(?:%|(?: (?:hundred|thousand|million|billion|dozen|percent)\b))?"
)
_DOUBT = re.compile(
    r"\b(?:not|no|never|cannot|or|maybe|perhaps|might|could|possibly|either|if|unless|wrong|incorrect|mistaken?|"
    r"invalid|impossible|than|at least|at most|up to|between|over|under|about|around|roughly|except|but|negative|"
    r"minus|plus|half|twice|times|squared|cubed|root|factorial|pi|let|need|next|first|"
    r"multiply|divide|add|subtract|one (?:in|out)|two|three|four|five|six|seven|eight|nine|ten)\b|n't\b",
    re.IGNORECASE,
)
_RETRACTION = re.compile(r"\b(?:not|wrong|incorrect|mistaken|false|invalid|impossible|actually|instead)\b", re.I)
_REMARK = re.compile(
    r"(?:(?:indeed|also|therefore|thus|now|clearly|quite|very) )*+(?:right|correct|reasonable|plausible|sensible|"
    r"helpful|consistent|valid|verified|confirmed|checked|unique|exact|final|complete|accurate|clear|what|"
    r"in(?! fact| reality| truth)|"
    r"an? (?:integer|whole|positive|natural|multiple)|positive|even|odd|divisible|rounded|given|expressed|written|"
    r"shown|based|obtained|found|simplified|already|above|boxed)\b",
    re.IGNORECASE,
)
_CONCLUDES = re.compile(r"[*\s]*+(?:therefore|thus|hence|so|in (?:total|all|conclusion|summary)|finally)\b", re.I)
_CHECKS = re.compile(r"\b(?:check|verify|confirm|test)(?:ing)? (?:the|my|our|this) $", re.IGNORECASE)
_SECOND_THOUGHTS = re.compile(r"\b(?:wait|wrong|incorrect|mistaken?|erred|actually|correction|oops)\b", re.IGNORECASE)
_NUMBERED_STEP = re.compile(r"1[.)] ++\**[A-Z]")
# Signs, relations, Greek letters, powers and fractions, any of which changes what a number beside it says.
_MATHEMATICS = re.compile(r"[\d\\^+=<>/{\u00b1-\u00b3\u00bc-\u00be\u00d7\u00f7\u0370-\u03ff\u2150-\u22ff]|\s-")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n")


def stated_answer(text: str, whole: bool = False) -> str:
    """The last statement, unless it only remarks on an earlier one. `whole` is for a text that is all answer."""
    text = _HEADING.sub("", text)
    markers = list(_MARKER.finditer(text))[-MOST_MARKERS:]
    remark = ""
    for marker in reversed(markers):
        rest = text[marker.end() : marker.end() + 2 * MAX_ANSWER_CHARS].lstrip(":#*} \t\r\n")
        statement, after = _statement(rest)
        if _CHECKS.search(text[max(marker.start() - 20, 0) : marker.start()]):
            continue
        if marker["label"] and _opens_the_work(rest, statement, after):
            return ""
        if r"\boxed" in statement:  # A box that was cut off, or an empty one.
            if re.search(r"\\boxed\s*\{\s*\}", statement):
                continue
            return ""
        if whole and _VALUE.search(after):
            return ""
        if statement and not _is_remark(marker, statement):
            other = _ALTERNATIVE.match(after)
            return f"{_value_of(statement)}, {other[1]}" if other else _value_of(statement)
        remark = remark or statement
    return remark


def second_answer(text: str) -> str | None:
    """Of the text after a marked answer: an answer that takes its place."""
    if labelled := _LABELLED_NUMBER.findall(text):
        return str(labelled[-1])
    if doubt := _SECOND_THOUGHTS.search(text):
        stated = stated_answer(text[doubt.start() :])
        return stated if _VALUE.match(stated) else None
    return None


def closing_value(text: str) -> str | None:
    """Only from a sentence that concludes, is finished, and holds one value and no doubt."""
    sentence = _SENTENCE_END.split(text.rstrip()[-MAX_ANSWER_CHARS:])[-1]
    if not _CONCLUDES.match(sentence) or not sentence.rstrip("*").endswith((".", "!")):
        return None
    return _only_value(sentence.replace("**", "").rstrip(".!"))


def _statement(rest: str) -> tuple[str, str]:
    """What follows a marker, up to the end of its sentence, and the text after that."""
    if displayed := _DISPLAYED.match(rest):
        rest = " ".join(displayed.group().split()) + rest[displayed.end() :]
    statement, *after = _STATEMENT_END.split(rest, maxsplit=1)
    return _EMPHASIS.sub("", statement.rstrip(".,;:! \t\r")).rstrip(".,;:! "), "".join(after)


def _opens_the_work(rest: str, statement: str, after: str) -> bool:
    """Whether `Answer:` is only the heading of a worked solution, whose first step is no answer."""
    first = _VALUE.search(statement)
    is_step = _NUMBERED_STEP.match(rest) or (first and _WORD.search(_TYPESET_WORDS.sub("", statement[: first.start()])))
    goes_on = "=" in after or _VALUE.search(after.partition("\n")[0]) or closing_value(after)
    return bool(is_step and goes_on and set(_VALUE.findall(after)) - set(_VALUE.findall(statement)))


def _is_remark(marker: re.Match[str], statement: str) -> bool:
    if _RETRACTION.search(statement) or marker[0].startswith("#"):
        return False
    if marker["pointed"] or marker["label"]:
        return (not _VALUE.search(statement) and len(statement.split()) > 3) or bool(_REMARK.match(statement))
    return _REMARK.match(statement) is not None


def _value_of(statement: str) -> str:
    """Without an aside in brackets, and without the sentence around it."""
    if (aside := _ASIDE.fullmatch(statement)) and not re.search(r"\b(?:or|maybe|perhaps|possibly|not)\b", aside[2]):
        value, gloss = aside[1], aside[2]
        if _WORD.search(gloss) or gloss.startswith("=") or _works_out(gloss, value):
            statement = value
    first = _VALUE.search(statement)
    in_a_sentence = first and _WORD.search(_TYPESET_WORDS.sub("", statement[: first.start()]))
    return (in_a_sentence and _only_value(statement)) or statement


def _works_out(calculation: str, value: str) -> bool:
    number = read_quantity(value).number
    return number is not None and read_quantity(calculation).calculated() == number


def _only_value(sentence: str) -> str | None:
    sentence = re.sub(r"[\u2013\u2212](?=\d)", "-", sentence)
    values = _VALUE.findall(sentence)
    around = _VALUE.sub(" ", sentence)
    if len(values) != 1 or _DOUBT.search(around) or _MATHEMATICS.search(around):
        return None
    before, _, after = sentence.partition(values[0])
    if after[:1].isalnum() or before[-1:].isalnum():
        return None
    unit = re.match(r" [a-zA-Z]{2,}", after)
    return str(values[0]) + (unit[0] if unit and read_quantity(values[0] + unit[0]).has_known_unit else "")
