"""When two texts are the same problem: within one file, and between training and evaluation sets."""

import unicodedata
from collections.abc import Iterable
from functools import cache
from hashlib import blake2b

_INVISIBLE = dict.fromkeys(map(ord, "\u00ad\u200b\u200c\u200d\u2060\ufeff"))
_TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2212", "''\"\"--")


def normal_form(text: str) -> str:
    """Equal for texts that differ only in case, spacing, Unicode form, or the style of quotes and dashes."""
    if not text.isascii():
        text = "".join(map(_plain, unicodedata.normalize("NFD", text.translate(_INVISIBLE))))
        text = unicodedata.normalize("NFC", text.casefold()).translate(_TYPOGRAPHY)
    return " ".join(text.casefold().split())


@cache
def _plain(character: str) -> str:
    # NFKC alone would turn two cubed into 23, which is another problem.
    if unicodedata.decomposition(character).startswith(("<super>", "<sub>", "<fraction>")):
        return character
    return unicodedata.normalize("NFKD", character)


def duplicates(texts: Iterable[str]) -> dict[int, int]:
    """The index of each text that repeats an earlier one, with the index of the first."""
    firsts: dict[bytes, int] = {}
    found = {}
    for index, text in enumerate(texts):
        first = firsts.setdefault(blake2b(normal_form(text).encode(errors="replace"), digest_size=12).digest(), index)
        if first != index:
            found[index] = first
    return found


def overlap(texts: Iterable[str], others: Iterable[str]) -> dict[int, int]:
    """The index of each text that is also among `others`, with its first index there."""
    firsts: dict[str, int] = {}
    for index, other in enumerate(others):
        firsts.setdefault(normal_form(other), index)
    return {index: firsts[form] for index, form in enumerate(map(normal_form, texts)) if form in firsts}
