"""Finding rewordings of evaluation items: by their numbers where they share a template, else by their rare words."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import accumulate, repeat
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ade.data.overlap.passage import FAINT, NUMBER, Passage, Sentence, Step

UNSEEN_ITEMS = 200
"""Added to the set's size, so that a set of three items does not make every word common."""
SIBLING_SHARE = 0.6
FAMILY_SHARE = 0.25
"""Of their words, what two items share if they are siblings, and if they are of one family."""
SMALLEST_FAMILY = 4
LARGE_FAMILY = 0.2
"""A family that is this much of the set is a template, even where a member has few siblings."""
FEW_WORDS = 6
FAINT_WEIGHT = 0.2


class Vocabulary:
    def __init__(self, items: Sequence[Passage]) -> None:
        self._items = items
        holders: dict[str, list[int]] = {}
        for index, item in enumerate(items):
            for term in item.terms:
                holders.setdefault(term, []).append(index)
        self._holders = {term: np.array(indexes) for term, indexes in holders.items()}
        size = len(items) + UNSEEN_ITEMS
        # Weights are at most 1, which is that of a term in one item or in none.
        self._weights = {term: math.log(size / len(indexes)) / math.log(size) for term, indexes in holders.items()}
        self._weights.update({term: min(self._weights.get(term, 1.0), FAINT_WEIGHT) for term in FAINT})
        self.item_weights = np.array([self.weight(item.terms) for item in items])
        self._word_counts = np.array([len(item.words) for item in items])
        self._templates: dict[frozenset[str], tuple[bool, frozenset[str]]] = {}

    def weight(self, terms: Iterable[str]) -> float:
        return math.fsum(map(self._weights.get, terms, repeat(1.0)))

    def shared_weights(self, terms: Collection[str]) -> NDArray[np.float64]:
        """For each item, the weight of those of `terms` that it has."""
        held = sorted(term for term in terms if term in self._holders)
        if not held:
            return np.zeros(len(self._items))
        holders = [self._holders[term] for term in held]
        weights = np.repeat([self._weights[term] for term in held], list(map(len, holders)))
        return np.bincount(np.concatenate(holders), weights, len(self._items)).astype(np.float64, copy=False)

    def is_formula(self, item: Passage) -> bool:
        """Whether its words do not single it out: it is a bare chain, or other items have much the same."""
        is_bare = len(item.words) <= FEW_WORDS or all(len(self._holders[word]) > 2 for word in item.words)
        return (is_bare and item.is_chain) or self._template(item)[0]

    def template_terms(self, item: Passage) -> frozenset[str]:
        """Every term of the items that are worded like this one."""
        return self._template(item)[1]

    def _template(self, item: Passage) -> tuple[bool, frozenset[str]]:
        if item.words not in self._templates:
            shared = np.zeros(len(self._items))
            for word in item.words:
                shared[self._holders[word]] += 1
            alike = shared / np.maximum(self._word_counts + len(item.words) - shared, 1)
            siblings = {self._items[at].terms for at in np.flatnonzero(alike >= SIBLING_SHARE).tolist()}
            family = [self._items[at].terms for at in np.flatnonzero(alike >= FAMILY_SHARE).tolist()]
            is_common = len(set(family)) >= max(SMALLEST_FAMILY, LARGE_FAMILY * len(self._items))
            self._templates[item.words] = len(siblings) >= SMALLEST_FAMILY or is_common, item.terms.union(*family)
        return self._templates[item.words]


TELLING_CHAIN = 3
"""A chain of this many numbers is the item in any words. Shorter ones are too few to go round."""
TELLING_NUMBERS = 5
"""So many numbers in order are no accident, even where half the words for the operations are unknown to us."""
WORDS_KEPT = 0.4


class Formulas:
    def __init__(self, items: Sequence[Passage], vocabulary: Vocabulary) -> None:
        self._items, self._vocabulary = items, vocabulary
        self._by_numbers: dict[tuple[str, ...], list[int]] = {}
        self._by_chain: dict[tuple[Step, ...], list[int]] = {}
        for index, item in enumerate(items):
            if len(item.numbers) > 1:
                self._by_numbers.setdefault(item.numbers, []).append(index)
            if len(item.steps) >= TELLING_CHAIN and item.is_chain:
                self._by_chain.setdefault(item.steps, []).append(index)

    def within(self, turn: Passage) -> Iterator[int]:
        for chain in _chains(turn):
            yield from (at for at in self._by_chain.get(chain, ()) if self._vocabulary.is_formula(self._items[at]))
        for part in _questions(turn):
            for at in self._by_numbers.get(part.numbers, ()):
                if self._vocabulary.is_formula(self._items[at]) and self._rewords(part, self._items[at]):
                    yield at

    def _rewords(self, part: Passage, item: Passage) -> bool:
        """`part` has the item's numbers, in order."""
        signs = [(ours.sign, theirs.sign) for ours, theirs in zip(part.steps, item.steps, strict=True)]
        many = len(signs) >= TELLING_NUMBERS and 2 * sum(ours == theirs for ours, theirs in signs) >= len(signs)
        if any(theirs and ours != theirs and (ours or not many) for ours, theirs in signs):
            return False
        kept = len(part.words & item.words) >= WORDS_KEPT * len(item.words)
        if item.is_chain and part.is_chain:
            return kept
        is_working = "=" in part.tokens and "=" not in item.tokens
        if is_working or (_same_frame(part, item) and not many):
            return False
        # Another problem of the template differs in the template's own words. A rewording brings words from outside.
        new = part.terms - item.terms
        borrowed = new & self._vocabulary.template_terms(item)
        same_kind = all(theirs or not ours for ours, theirs in signs)
        return (many or (kept and same_kind)) and (not new or len(new) > 2 * len(borrowed))


def _same_frame(part: Passage, item: Passage) -> bool:
    """Whether both open and close with the same sentences, which have no numbers."""
    ends = [(part.sentences[at], item.sentences[at]) for at in (0, -1)]
    return all(ours.tokens == theirs.tokens and not ours.steps for ours, theirs in ends)


def _chains(turn: Passage) -> Iterator[tuple[Step, ...]]:
    """Each goes as far as it can, so that a longer problem is not taken for the item that it begins like."""
    chain: list[Step] = []
    for sentence in turn.sentences:
        for step in sentence.steps:
            if step.sign is None:
                yield tuple(chain)
                chain = []
            chain.append(step)
        if sentence.asks:
            yield tuple(chain)
            chain = []
    yield tuple(chain)


def _questions(turn: Passage) -> Iterator[Passage]:
    """The whole turn, and each run of sentences with numbers that ends in a question."""
    yield turn
    start = 0
    for at, sentence in enumerate(turn.sentences):
        if sentence.asks and (start > 0 or at + 1 < len(turn.sentences)):
            yield turn.part(start, at + 1)
        if sentence.asks or not sentence.steps:
            start = at + 1


DOUBT = 3.0
"""Weight that is counted as unshared in every pair, so that two short texts must agree more than two long ones."""
NUMBERS_COUNT = 0.7
"""The part of a score that is lost when the numbers of the two have nothing to do with each other."""
NO_EVIDENCE = 0.6
"""The agreement that is assumed for an item with no numbers to go by."""
DEFINITION = "def"
NEARLY_ALL = 0.75
TELLING_WEIGHT = 6.0
CANDIDATES = 3
FEWEST_TERMS = 2
SHORTEST_REACH = 40
LONGER = 1.5
"""A text up to this many times the item's length is compared whole."""


class Similarity(NamedTuple):
    item: int
    part: Passage
    score: float
    """The weighted share of terms in common, in [0, 1)."""


class _Span(NamedTuple):
    """Sentences with the two sums of their score, so that a wider span weighs only the terms that it gains."""

    start: int
    end: int
    terms: frozenset[str]
    shared: float
    both: float


class Prose:
    def __init__(self, items: Sequence[Passage], vocabulary: Vocabulary) -> None:
        self._items, self._vocabulary = items, vocabulary
        lengths = sorted(len(item.tokens) for item in items)
        self._reach = max(SHORTEST_REACH, lengths[len(lengths) * 9 // 10] if lengths else 0)

    def within(self, turn: Passage, floor: float) -> Iterator[Similarity]:
        """Those that score `floor` or more, and do not have other numbers than the item."""
        weights = self._vocabulary.item_weights
        for start, end in self._stretches(turn):
            shared = self._vocabulary.shared_weights(turn.part(start, end).terms)
            # What each item would score if the shared terms stood alone: no part can do better.
            ceilings = 2 * shared / (weights + shared + DOUBT)
            hopeful = np.flatnonzero(ceilings >= floor)
            for at in hopeful[np.argsort(-ceilings[hopeful], kind="stable")[:CANDIDATES]].tolist():
                if not self._vocabulary.is_formula(self._items[at]):
                    found = self._best_part(turn, start, end, at, floor)
                    if found and found.score >= floor:
                        yield found

    def _stretches(self, turn: Passage) -> Iterator[tuple[int, int]]:
        """Ranges of sentences that overlap by half, so that a usual item lies whole in one."""
        cuts, length = [0], 0
        for at, sentence in enumerate(turn.sentences[:-1], 1):
            length += len(sentence.tokens)
            if length >= self._reach:
                cuts.append(at)
                length = 0
        cuts.append(len(turn.sentences))
        yield from zip(cuts, cuts[2:] or cuts[1:], strict=False)

    def _best_part(self, turn: Passage, start: int, end: int, at: int, floor: float) -> Similarity | None:
        item = self._items[at]
        if len(turn.tokens) <= LONGER * len(item.tokens):
            start, end = 0, len(turn.sentences)
        else:
            start, end = self._narrowed(turn, start, end, at)
        part = turn.part(start, end)
        if len(part.terms & item.terms) < FEWEST_TERMS or (score := self._score(part.terms, at)) < floor:
            return None
        # Narrowing may have left out the sentence with the changed number, or one that only repeats numbers.
        around = _widened(turn, start, end, len(item.tokens) - len(part.tokens))
        agreement = self._agreement(item, part, around)
        if agreement is None:
            return None
        return Similarity(at, part, score * (1 - NUMBERS_COUNT * (1 - agreement)))

    def _agreement(self, item: Passage, part: Passage, around: Passage) -> float | None:
        """How far the numbers bear the words out, in [0, 1]. None if they show another problem."""
        if DEFINITION in item.tokens:  # A function's numbers are those of its examples.
            return NO_EVIDENCE
        if item.numbers_beyond(around) and around.numbers_beyond(item):
            return None
        if part.numbers != item.numbers and _masked(part) == _masked(item):
            return None
        has_numbers = any(term[0] == NUMBER for term in item.terms)
        kept = item.numbers_kept_in(around) if has_numbers else NO_EVIDENCE
        # Beside nearly all of a long item, further numbers are its solution's.
        weight = self._vocabulary.weight
        if weight(part.terms & item.terms) >= max(TELLING_WEIGHT, NEARLY_ALL * weight(item.terms)):
            return kept
        return kept * part.numbers_kept_in(item)

    def _narrowed(self, turn: Passage, start: int, end: int, at: int) -> tuple[int, int]:
        """Moves either end by a sentence or two for as long as that raises the score."""

        weight, sentences, terms = self._vocabulary.weight, turn.sentences, self._items[at].terms
        seed = max(range(start, end), key=lambda index: weight(sentences[index].terms & terms))
        held = sentences[seed].terms
        rest = float(self._vocabulary.item_weights[at]) + DOUBT
        best = _Span(seed, seed + 1, held, weight(held & terms), rest + weight(held))
        while True:
            base = best
            for side in (range(base.start - 1, max(base.start - 4, -1), -1), range(base.end, base.end + 3)):
                first, last, held, shared, both = base
                for index in side:
                    if index == len(sentences):
                        break
                    new = sentences[index].terms - held
                    held, shared, both = held | new, shared + weight(new & terms), both + weight(new)
                    if shared / both > best.shared / best.both:
                        best = _Span(min(first, index), max(last, index + 1), held, shared, both)
            if best is base:
                return best.start, best.end

    def _score(self, terms: frozenset[str], at: int) -> float:
        weight = self._vocabulary.weight
        both = float(self._vocabulary.item_weights[at]) + weight(terms) + DOUBT
        return 2 * weight(terms & self._items[at].terms) / both


def _widened(turn: Passage, start: int, end: int, tokens: int) -> Passage:
    """By whole sentences, until each side has gained `tokens`."""

    def needed(sentences: Sequence[Sentence]) -> int:
        gains = accumulate((len(sentence.tokens) for sentence in sentences), initial=0)
        return next((count for count, gain in enumerate(gains) if gain >= tokens), len(sentences))

    return turn.part(start - needed(turn.sentences[:start][::-1]), end + needed(turn.sentences[end:]))


def _masked(passage: Passage) -> list[str]:
    return [NUMBER if token[0] == NUMBER else token for token in passage.tokens]
