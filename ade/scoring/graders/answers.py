"""Finds the final answer in a response. Pure, and linear in the length of the text."""

import re
from collections.abc import Callable
from typing import NamedTuple

from ade.scoring.graders.statements import closing_value, second_answer, stated_answer

_THINK_TAG = re.compile(r"(</?think>)")
_ANSWER_TAG = re.compile(r"<(/?)(?:final[_ ])?answer>", re.IGNORECASE)
_BRACE = re.compile(r"\\(?:boxed|fbox|framebox)\s*+\{|\\.|[{}]", re.DOTALL)
_BOX_WITHOUT_BRACES = re.compile(r"\\boxed(?: *+(-?\d++(?:\.\d++)?)| ++([a-zA-Z]))(?=\$|\\[)\]]|\.?\s*+$|\.\s)")
_DECORATION = re.compile(r"\\text|\\q?quad|\\[()\[\],; ]|[${}*]")
_PLACEHOLDER = re.compile(r"|\.\.\.|\\[lc]?dots|<?(?:(?:your|the|final) )*answer(?: here)?>?", re.IGNORECASE)
_CONNECTOR = re.compile(
    r"[,;/]|(?:,? ?and|(?:[a-z]++ )?,? ?or)(?: (?:maybe|perhaps|possibly|else))?(?: [a-z] ?=)?", re.IGNORECASE
)
_BARE_ALTERNATIVE = re.compile(r"[$\s]*+,?\s*+\(?or\s++(?:maybe |perhaps )?\$?(-?\d++)\$?\)?(?:\.?\s*+$|\.\s|\n)")
_INTEGER = re.compile(r"-?\d+")


class _Span(NamedTuple):
    """A box or a pair of tags."""

    start: int
    end: int
    content: str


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
    """The marked answer, or else the one value of a closing sentence such as "So she has 27 apples."."""
    return marked_answer(response) or closing_value(visible_text(response))


def marked_answer(response: str) -> str | None:
    """The last box or pair of answer tags, or else what follows `Answer:`, `####` or "answer is".

    Answers that are offered together come back as one list, which no single reference equals.
    """
    text = _BOX_WITHOUT_BRACES.sub(r"\\boxed{\1\2}", visible_text(response))
    boxes, tags = _boxes(text), _tags(text)
    if tags and not (boxes and boxes[-1].start >= tags[-1].end):
        offered = map(_in_tags, _offered(text, tags, _side_by_side))
        return second_answer(text[tags[-1].end :]) or ", ".join(dict.fromkeys(offered))
    return _untagged(text, boxes) or None


def answer_tags(text: str) -> list[str]:
    """What each pair of answer tags holds."""
    return [each.content for each in _tags(text)]


def _untagged(text: str, boxes: list[_Span]) -> str:
    if not boxes:
        return stated_answer(text)
    offered = _offered(text, boxes, _connects)
    if _INTEGER.fullmatch(offered[-1]):
        if alternative := _BARE_ALTERNATIVE.match(text, boxes[-1].end):
            offered.append(alternative.group(1))
        elif final := second_answer(text[boxes[-1].end :]):  # The box held a step, or a first try.
            return final
    return ", ".join(dict.fromkeys(offered))


def _in_tags(content: str) -> str:
    content = content.strip()
    return _untagged(content, _boxes(content)) or stated_answer(f"Answer: {' '.join(content.split())}", True) or content


def _boxes(text: str) -> list[_Span]:
    """In order, and complete. Of nested boxes, only the outermost."""
    found: list[tuple[int, int, int]] = []
    opened: list[re.Match[str]] = []
    for token in _BRACE.finditer(text):
        mark = token.group()
        if mark == "}" and opened:
            opening = opened.pop()
            if opening.group() != "{":
                while found and found[-1][0] > opening.start():
                    found.pop()
                found.append((opening.start(), opening.end(), token.start()))
        elif mark.endswith("{") and mark != r"\{":
            opened.append(token)
    return _filled([_Span(start, end + 1, text[inside:end].strip()) for start, inside, end in found])


def _tags(text: str) -> list[_Span]:
    """A generation that stops at the closing tag leaves the last pair open, so a short open one counts."""
    spans, opening = [], None
    for tag in _ANSWER_TAG.finditer(text):
        if opening and tag[1]:
            spans.append(_Span(opening.start(), tag.end(), text[opening.end() : tag.start()]))
        opening = None if tag[1] else tag
    if opening and not spans and len(text[opening.end() :].split()) == 1:
        spans.append(_Span(opening.start(), len(text), text[opening.end() :]))
    return _filled(spans)


def _filled(spans: list[_Span]) -> list[_Span]:
    """Without those that only speak of the format."""
    return [each for each in spans if not _PLACEHOLDER.fullmatch(_plain(each.content))]


def _offered(text: str, spans: list[_Span], joins: Callable[[str], bool]) -> list[str]:
    first = len(spans) - 1
    while first > 0 and joins(text[spans[first - 1].end : spans[first].start]):
        first -= 1
    return [each.content for each in spans[first:]]


def _plain(text: str) -> str:
    return " ".join(_DECORATION.sub(" ", text).split())


def _connects(gap: str) -> bool:
    plain = _plain(gap)
    return _CONNECTOR.fullmatch(plain) is not None or not (plain or "\n" in gap)


def _side_by_side(gap: str) -> bool:
    return not gap.strip() or _connects(gap)
