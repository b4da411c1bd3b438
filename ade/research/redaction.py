"""Finding evaluation items in text, and taking them out of it."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence

from pydantic import JsonValue

from ade.records.problems import Problem

TOKEN = re.compile(r"[^\W_]+|[+*/=<>^-]")
REMOVED = "[removed]"
SHORTEST_ITEM = 4
"""In tokens. Anything shorter occurs by chance."""
QUOTE_TOKENS = 6
TELLING_DIGITS = 4
TELLING_LETTERS = 5
"""A secret word this long is also found inside another."""
ANSWER_CUES = {"answer", "reference", "expected", "gold", "boxed"}
CUE_REACH = 3
"""A short number is also a count or a score, so it goes only where it is given as an answer."""


def _plain(text: str) -> str:
    return "".join(each for each in unicodedata.normalize("NFKC", text) if unicodedata.category(each) != "Cf")


def _tokens(text: str) -> tuple[str, ...]:
    return tuple(TOKEN.findall((text if text.isascii() else _plain(text)).casefold()))


def strings_in(value: JsonValue) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for each in value:
            yield from strings_in(each)
    elif isinstance(value, dict):
        for name, each in value.items():
            yield name
            yield from strings_in(each)


class Items:
    """Recognises a whole item, whatever its case, spacing and punctuation."""

    def __init__(self, items: Iterable[Problem]) -> None:
        self._by_opening: dict[tuple[str, ...], list[tuple[str, ...]]] = {}
        for item in items:
            if len(tokens := _tokens(item.text)) >= SHORTEST_ITEM:
                self._by_opening.setdefault(tokens[:SHORTEST_ITEM], []).append(tokens)

    def occur_in(self, value: JsonValue) -> bool:
        return any(
            tokens[start : start + len(item)] == item
            for tokens in map(_tokens, set(strings_in(value)))
            for start in range(len(tokens) - SHORTEST_ITEM + 1)
            for item in self._by_opening.get(tokens[start : start + SHORTEST_ITEM], ())
        )


class Redactor:
    """Removes each run of words from an item, and each single word that the items have and public text has not.

    It errs towards removing: a name, a rare term or a planted marker can give an item away on its own.
    """

    def __init__(self, items: Sequence[Problem], public: Iterable[str]) -> None:
        texts = [_tokens(text) for item in items for text in (item.text, item.solution or "", item.answer)]
        labels = [_tokens(text) for item in items for text in (item.id, item.subject or "")]
        self._public = {token for text in public for token in _tokens(text)}
        self._words = {token for tokens in (*texts, *labels) for token in tokens if _telling(token)} - self._public
        self._long_words = [word for word in self._words if len(word) >= TELLING_LETTERS]
        self._quotes = {
            tokens[at : at + QUOTE_TOKENS] for tokens in texts for at in range(len(tokens) - QUOTE_TOKENS + 1)
        }
        self._quotes |= {tokens for item in items if SHORTEST_ITEM <= len(tokens := _tokens(item.text)) < QUOTE_TOKENS}
        self._quotes |= {_tokens(item.id) for item in items if not item.id.isdecimal()} - {
            (each,) for each in self._public
        }
        self._lengths = {len(quote) for quote in self._quotes}
        self._answers = {token for item in items for token in _tokens(item.answer) if token.isdecimal()}

    def redact(self, text: str) -> str:
        text = _plain(text)
        found = list(TOKEN.finditer(text))
        tokens = tuple(each.group().casefold() for each in found)
        secret = {at for at, token in enumerate(tokens) if self._is_secret(token)}
        for at in range(len(tokens)):
            if tokens[at] in self._answers and ANSWER_CUES.intersection(tokens[max(at - CUE_REACH, 0) : at]):
                secret.add(at)
            for length in self._lengths:
                if (quote := tokens[at : at + length]) in self._quotes:
                    secret.update(range(at, at + len(quote)))
        parts, kept_from = [], 0
        for at in sorted(secret):
            if at - 1 not in secret:
                parts += [text[kept_from : found[at].start()], REMOVED]
            kept_from = found[at].end()
        return "".join([*parts, text[kept_from:]])

    def _is_secret(self, token: str) -> bool:
        return token not in self._public and (token in self._words or any(word in token for word in self._long_words))


def _telling(token: str) -> bool:
    return len(token) >= TELLING_DIGITS if token.isdecimal() else len(token) > 2
