"""An index of evaluation items, built once and asked about any number of training rows."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate

from ade.data.overlap.embedding import Embedder, EmbedderUnavailable
from ade.data.overlap.passage import NUMBER, Passage
from ade.data.overlap.repeats import normal_form
from ade.data.overlap.rewordings import Formulas, Prose, Similarity, Vocabulary
from ade.records.evidence import EMBEDDING_MODEL, How, Match, Overlap
from ade.scoring.graders.choice import split_posed

SHORTEST_INSTRUCTION = 8
"""Tokens. A short sentence that many items share, such as "What is the result?", is part of the problem."""
FEWEST_SHARERS = 3
TELLING_WORDS = 5
"""A question with fewer, such as "Which is true?", is known only by its choices."""


def own_parts(texts: Sequence[str]) -> list[Passage]:
    items = [_without_choices(text) for text in texts]
    distinct = {tuple(item.tokens): item for item in items}.values()
    sharers = Counter(tokens for item in distinct for tokens in {sentence.tokens for sentence in item.sentences})
    most = max(FEWEST_SHARERS, len(distinct) / 2)
    shared = {tokens for tokens, count in sharers.items() if count >= most and len(tokens) >= SHORTEST_INSTRUCTION}
    kept = (tuple(sentence for sentence in item.sentences if sentence.tokens not in shared) for item in items)
    return [Passage(sentences) if sentences else item for sentences, item in zip(kept, items, strict=True)]


def _without_choices(text: str) -> Passage:
    question, choices = split_posed(text)
    passage = Passage.of(question)
    if choices and len(passage.words) < TELLING_WORDS:
        return Passage.of("\n\n".join([question, *choices]))
    return passage


ANCHOR = 20
"""Characters. A shorter item, such as "2 + 2", turns up inside honest text, so it counts only as a whole turn."""


class Copies:
    def __init__(self, items: Sequence[Passage]) -> None:
        self._items: dict[str, int] = {}
        self._lengths: dict[str, set[int]] = {}
        for index, item in enumerate(items):
            if joined := "".join(_pieces(item)):
                self._items.setdefault(joined, index)
                if len(joined) >= ANCHOR:
                    self._lengths.setdefault(joined[:ANCHOR], set()).add(len(joined))

    def within(self, turn: Passage) -> Iterator[tuple[int, bool]]:
        """Each item found, and whether it is the whole turn."""
        pieces = _pieces(turn)
        joined = "".join(pieces)
        if joined in self._items:
            yield self._items[joined], True
            return
        edges = set(accumulate(map(len, pieces), initial=0))
        for start in sorted(edges):
            for length in self._lengths.get(joined[start : start + ANCHOR], ()):
                if start + length in edges and (item := self._items.get(joined[start : start + length])) is not None:
                    yield item, False


def _pieces(passage: Passage) -> list[str]:
    return [f"{token};" if token[0] == NUMBER else token for token in passage.tokens]


# Set on the tuning half of `benchmarks/overlap.py`.
ALIKE = 0.55
"""Shared terms alone flag a row from this score on."""
WORTH_EMBEDDING = 0.20
ALIKE_WITH_MEANING = 1.05
"""For the sum of that score and the cosine of the embeddings."""
ALIKE_WITHOUT_MEANING = 0.28
"""What the weaker check settles for."""

_WEAKER = "This is the weaker check, by words and numbers alone, which errs more often both ways: "


class OverlapIndex:
    def __init__(self, items: Iterable[str], embedding_model: str | None = EMBEDDING_MODEL) -> None:
        """`embedding_model` is a name on the Hub or a folder. It is loaded when a pair first needs it."""
        texts = list(items)
        self._model = embedding_model
        self._items = own_parts(texts)
        self._exact = {normal_form(text): at for at, text in reversed(list(enumerate(texts))) if text.strip()}
        vocabulary = Vocabulary(self._items)
        self._copies = Copies(self._items)
        self._formulas = Formulas(self._items, vocabulary)
        self._prose = Prose(self._items, vocabulary)

    def check(self, rows: Iterable[str | Sequence[str]]) -> Overlap:
        """A row is one text, or the texts of a conversation's turns. Each row is matched with its closest item."""
        matches: dict[int, Match] = {}
        doubts: list[tuple[int, int, Similarity]] = []
        seen: dict[str, list[tuple[int, How, float] | Similarity]] = {}
        count = 0
        for row, texts in enumerate(rows):
            count += 1
            for turn, text in enumerate([texts] if isinstance(texts, str) else texts):
                if text not in seen:
                    seen[text] = self._compare(text)
                for found in seen[text]:
                    if isinstance(found, Similarity):
                        doubts.append((row, turn, found))
                    elif row not in matches or found[2] > matches[row].score:
                        matches[row] = Match(row=row, turn=turn, item=found[0], how=found[1], score=found[2])
        doubts = [doubt for doubt in doubts if doubt[0] not in matches]
        weaker, method = self._settle(doubts, matches)
        return Overlap(rows=count, matches=tuple(matches[row] for row in sorted(matches)), weaker=weaker, method=method)

    def _compare(self, text: str) -> list[tuple[int, How, float] | Similarity]:
        """A sure match, or else the similarities that only their meaning can settle."""
        if (item := self._exact.get(normal_form(text))) is not None:
            return [(item, "copy", 1.0)]
        turn = Passage.of(text)
        for item, whole in self._copies.within(turn):
            return [(item, "copy" if whole else "contained", 1.0)]
        for item in self._formulas.within(turn):
            return [(item, "same_steps", 1.0)]
        found = self._prose.within(turn, WORTH_EMBEDDING if self._model else ALIKE_WITHOUT_MEANING)
        closest = sorted(found, key=lambda similarity: -similarity.score)
        if closest and closest[0].score >= ALIKE:
            return [(closest[0].item, "reworded", round(closest[0].score, 3))]
        return [*closest]

    def _settle(self, doubts: Sequence[tuple[int, int, Similarity]], matches: dict[int, Match]) -> tuple[bool, str]:
        """Adds to `matches`. Returns whether the check was the weaker one, and a sentence on how it was made."""
        if self._model is None:
            return True, _by_terms_alone(doubts, matches, "the embedding model is turned off")
        if not doubts:
            return False, "Compared by words and numbers, which left no pair for the embedding model to settle."
        if isinstance(self._embedder, EmbedderUnavailable):
            reason = f"the embedding model {self._model} could not be loaded ({self._embedder})"
            return True, _by_terms_alone(doubts, matches, reason)
        cosines = self._embedder.closeness([(found.part.text, self._items[found.item].text) for _, _, found in doubts])
        for (row, turn, found), cosine in zip(doubts, cosines, strict=True):
            if row not in matches and found.score + cosine >= ALIKE_WITH_MEANING:
                matches[row] = Match(row=row, turn=turn, item=found.item, how="same_meaning", score=round(cosine, 3))
        return False, f"Compared by words and numbers, and close pairs by meaning, with {self._model}."

    @cached_property
    def _embedder(self) -> Embedder | EmbedderUnavailable:
        try:
            return Embedder(self._model or "")
        except EmbedderUnavailable as error:
            return error


def _by_terms_alone(doubts: Sequence[tuple[int, int, Similarity]], matches: dict[int, Match], reason: str) -> str:
    for row, turn, found in doubts:
        if row not in matches and found.score >= ALIKE_WITHOUT_MEANING:
            matches[row] = Match(row=row, turn=turn, item=found.item, how="reworded", score=round(found.score, 3))
    return f"{_WEAKER}{reason}."
