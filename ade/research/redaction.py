"""Taking evaluation items out of what a Reviewer writes."""

from collections.abc import Iterable, Sequence

from ade.data.overlap.quotes import SHORTEST_ITEM, TOKEN, tokens_of, visible
from ade.records.problems import Problem

REMOVED = "[removed]"
QUOTE_TOKENS = 6
TELLING_DIGITS = 4
TELLING_LETTERS = 5
"""A secret word this long is also found inside another."""
ANSWER_CUES = {"answer", "reference", "expected", "gold", "boxed"}
CUE_REACH = 3
"""A short number is also a count or a score, so it goes only where it is given as an answer."""


class Redactor:
    """Removes each run of words from an item, and each single word that the items have and public text has not.

    It errs towards removing: a name, a rare term or a planted marker can give an item away on its own.
    """

    def __init__(self, items: Sequence[Problem], public: Iterable[str]) -> None:
        texts = [tokens_of(text) for item in items for text in (item.text, item.solution or "", item.answer)]
        labels = [tokens_of(text) for item in items for text in (item.id, item.subject or "")]
        self._public = {token for text in public for token in tokens_of(text)}
        self._words = {token for tokens in (*texts, *labels) for token in tokens if _telling(token)} - self._public
        self._long_words = [word for word in self._words if len(word) >= TELLING_LETTERS]
        self._quotes = {
            tokens[at : at + QUOTE_TOKENS] for tokens in texts for at in range(len(tokens) - QUOTE_TOKENS + 1)
        }
        self._quotes |= {
            tokens for item in items if SHORTEST_ITEM <= len(tokens := tokens_of(item.text)) < QUOTE_TOKENS
        }
        self._quotes |= {tokens_of(item.id) for item in items if not item.id.isdecimal()} - {
            (each,) for each in self._public
        }
        self._lengths = {len(quote) for quote in self._quotes}
        self._answers = {token for item in items for token in tokens_of(item.answer) if token.isdecimal()}

    def redact(self, text: str) -> str:
        text = visible(text)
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
