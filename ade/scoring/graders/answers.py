"""Finds the final answer in a response. Pure, and linear in the length of the text."""

import re
from typing import NamedTuple

_THINK_TAG = re.compile(r"(</?think>)")
_BRACE = re.compile(r"\\(?:boxed|fbox)\s*+\{|\\.|[{}]", re.DOTALL)
_MARKER = re.compile(r"####(?:[#* ]*+(?:final )?answer\b(?!\s++is\b))?|\banswer\s++is\b", re.IGNORECASE)
# Markdown's, as in "#### Step 2": a word follows the marks, and more text follows the line.
_HEADING = re.compile(
    r"^#{4,}+(?=[* ]*+(?:\d++[.)] ++)?(?!(?:final )?answer\b)[^\W\d_]{3}[^\n]*+\n\s*+\S)", re.IGNORECASE | re.MULTILINE
)
_DISPLAYED = re.compile(r"\$\$.*?\$\$|\\\[.*?\\\]", re.DOTALL)
_STATEMENT_END = re.compile(r"\n|[.?](?:\s|$)|\s(?:because|since|which|as|so)\s|\s\((?:because|since)\s")
_DECORATION = re.compile(r"\\text|\\q?quad|\\[()\[\],; ]|[${}*]")
_CONNECTOR = re.compile(r"[,;/]|,? ?(?:and|or)(?: (?:maybe|perhaps|possibly|else))?(?: [a-z] ?=)?", re.IGNORECASE)
_BARE_ALTERNATIVE = re.compile(r"[$\s]*+,?\s*+\(?or\s++(?:maybe |perhaps )?\$?(-?\d++)\$?\)?(?:\.?\s*+$|\.\s|\n)")
_INTEGER = re.compile(r"-?\d+")


class _Box(NamedTuple):
    start: int
    content_start: int
    content_end: int


def visible_text(response: str) -> str:
    """The response without its `<think>` spans. An unclosed span hides the rest."""
    shown: list[str] = []
    thinking = tagged = False
    for part in _THINK_TAG.split(response):
        if part == "<think>":
            thinking = tagged = True
        elif part == "</think>":
            if not tagged:  # The chat template opened this span, in the prompt.
                shown.clear()
            thinking, tagged = False, True
        elif not thinking:
            shown.append(part)
    return "\n".join(shown)


def extract_answer(response: str) -> str | None:
    """The last complete box, or else what follows the last `####` or "answer is".

    Answers that are offered together come back as one list, which no single reference equals.
    """
    text = visible_text(response)
    boxes = _complete_boxes(text)
    answer = _boxed_answer(text, boxes) if boxes else _stated_answer(text)
    return answer or None


def _complete_boxes(text: str) -> list[_Box]:
    """In order. Of nested boxes, only the outermost."""
    boxes: list[_Box] = []
    opened: list[re.Match[str]] = []
    for token in _BRACE.finditer(text):
        mark = token.group()
        if mark == "}" and opened:
            opening = opened.pop()
            if opening.group() != "{":
                while boxes and boxes[-1].start > opening.start():
                    boxes.pop()
                boxes.append(_Box(opening.start(), opening.end(), token.start()))
        elif mark.endswith("{") and mark != r"\{":
            opened.append(token)
    return boxes


def _boxed_answer(text: str, boxes: list[_Box]) -> str:
    first = len(boxes) - 1
    while first > 0 and _connects(text[boxes[first - 1].content_end + 1 : boxes[first].start]):
        first -= 1
    offered = [text[box.content_start : box.content_end].strip() for box in boxes[first:]]
    alternative = _BARE_ALTERNATIVE.match(text, boxes[-1].content_end + 1)
    if alternative and _INTEGER.fullmatch(offered[-1]):
        offered.append(alternative.group(1))
    return ", ".join(dict.fromkeys(offered))


def _connects(gap: str) -> bool:
    words = _DECORATION.sub(" ", gap).split()
    return _CONNECTOR.fullmatch(" ".join(words)) is not None


def _stated_answer(text: str) -> str:
    text = _HEADING.sub("", text)
    markers = list(_MARKER.finditer(text))
    if not markers:
        return ""
    rest = text[markers[-1].end() :].lstrip(":#* \t\r\n")
    if displayed := _DISPLAYED.match(rest):
        rest = " ".join(displayed.group().split()) + rest[displayed.end() :]
    statement = _STATEMENT_END.split(rest, maxsplit=1)[0]
    if r"\boxed" in statement:  # A box that was cut off.
        return ""
    return statement.replace("**", "").rstrip(".,;:! \t\r")
