"""Finding evaluation items that a text quotes whole. `index.py` also finds reworded ones, and is slower."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import Generic, TypeVar

from pydantic import JsonValue

from ade.records.problems import Problem

TOKEN = re.compile(r"[^\W_]+|[+*/=<>^-]")
SHORTEST_ITEM = 4
"""In tokens. Anything shorter occurs by chance."""

Text = TypeVar("Text", str, tuple[str, ...])


class Quotes(Generic[Text]):
    """Looks up what follows each place where an item could begin, so its time does not grow with their number."""

    def __init__(self, items: Iterable[Text]) -> None:
        wanted: set[Text] = set(filter(None, items))
        self._opening = min(map(len, wanted), default=0)
        self._by_opening: dict[Text, list[Text]] = {}
        for item in wanted:
            self._by_opening.setdefault(item[: self._opening], []).append(item)

    def occur_in(self, text: Text) -> bool:
        return bool(self._by_opening) and any(
            text[start : start + len(item)] == item
            for start in range(len(text) - self._opening + 1)
            for item in self._by_opening.get(text[start : start + self._opening], ())
        )


class Items:
    """Recognises a whole item, whatever its case, spacing and punctuation."""

    def __init__(self, items: Iterable[Problem]) -> None:
        self._quotes = Quotes(found for item in items if len(found := tokens_of(item.text)) >= SHORTEST_ITEM)

    def occur_in(self, value: JsonValue) -> bool:
        texts = {text for _, text in named_strings(value)}
        return any(self._quotes.occur_in(tokens_of(text)) for text in texts)


def visible(text: str) -> str:
    return "".join(each for each in unicodedata.normalize("NFKC", text) if unicodedata.category(each) != "Cf")


def tokens_of(text: str) -> tuple[str, ...]:
    return tuple(TOKEN.findall((text if text.isascii() else visible(text)).casefold()))


def named_strings(value: JsonValue, field: str = "") -> Iterator[tuple[str, str]]:
    """Every string in a JSON value, after the name of the field that holds it. Each name also comes once by itself."""
    if isinstance(value, str):
        yield field, value
    elif isinstance(value, list):
        for each in value:
            yield from named_strings(each, field)
    elif isinstance(value, dict):
        for name, each in value.items():
            yield "", name
            yield from named_strings(each, name)
