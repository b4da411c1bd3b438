"""Keeping evaluation items out of what discovery brings in.

Everything is checked before it is shortened or paged, because half an item would pass the check.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from pydantic import JsonValue

from ade.data.overlap.quotes import named_strings
from ade.research.context import OpenContext

PASSAGE = re.compile(r".{1,600}(?:\n|\Z)|.{1,600}\s|.{1,600}", re.DOTALL)
PAGE_PASSAGES = 16
SPANS = (1, 2, 4, 8, 16)
"""An item may run over several passages."""
GAP = "\n[withheld]\n"


class TextPage(NamedTuple):
    text: str
    withheld: int


def without_items(context: OpenContext, rows: Sequence[JsonValue]) -> list[JsonValue]:
    """A row's cells are also read as one text, since an item's question and choices may be in several."""
    found = context.holding_items([[*(text for _, text in named_strings(row)), "\n".join(_cells(row))] for row in rows])
    return [row for at, row in enumerate(rows) if at not in found]


def passages_of(text: str) -> list[str]:
    return PASSAGE.findall(text)


def page_without_items(context: OpenContext, passages: Sequence[str], page: int) -> TextPage:
    """The passages on either side of an item go with it: they may hold its beginning, or its answer."""
    shown = range((page - 1) * PAGE_PASSAGES, min(page * PAGE_PASSAGES, len(passages)))
    found: set[int] = set()
    for length in SPANS:
        step = max(length // 2, 1)
        starts = range(max(shown.start - length, 0), min(shown.stop + 1, len(passages)), step)
        spans = [span for start in starts if found.isdisjoint(span := range(start, start + length))]
        texts = [["".join(passages[span.start : span.stop])] for span in spans]
        found.update(at for number in context.holding_items(texts) for at in spans[number])
    withheld = {at for at in shown if found & {at - 1, at, at + 1}}
    parts = (GAP if at in withheld else passages[at] for at in shown if not {at - 1, at} <= withheld)
    return TextPage("".join(parts), len(withheld))


def _cells(value: JsonValue) -> list[str]:
    if isinstance(value, dict | list):
        return [cell for each in (value.values() if isinstance(value, dict) else value) for cell in _cells(each)]
    return [value] if isinstance(value, str) else []
