"""A text as what a rewording leaves alone: its content words, its numbers, and what is done with them."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from string import ascii_lowercase
from typing import NamedTuple

from ade.data.overlap.repeats import normal_form


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


EMPTY = _words(
    "a about after again all also am an and any are as at be been before being both but by can could did do does each "
    "every for from had has have he her here hers him his how i if in into is it its just many me much my next no not "
    "now of on once only or other our please she should so some such t than that the their them then there these they "
    "this those to us was we were what when where which while who whom whose why will with would you your"
)

AMOUNTS = {
    **{"half": "0.5", "twice": "2", "couple": "2", "thrice": "3", "third": "3", "quarter": "4", "fourth": "4"},
    **{"fifth": "5", "sixth": "6", "seventh": "7", "eighth": "8", "ninth": "9", "tenth": "10", "dozen": "12"},
}
"""By stem. A rewording may bring these in or leave them out, so they never tell two problems apart."""

_SIGNS = {
    "+": "+ add plus up increase raise rise rose gain climb ascend another buy bought find found win won put receive "
    "additional purchase",
    "-": "- subtract minus down decrease reduce lower deduct descend fall fell drop away out off lose lost remove sell "
    "sold spend spent cost eat ate",
    "*": "* multiply multiplies time",
    "/": "/ divide split",
    "=": "= equal",
    "^": "^ power",
    "mod": "modulo mod",
    ">": "> above greater larger exceed least",
    "<": "< below smaller under cap",
}
_WHOLE_STEPS = {"double": ("*", "2"), "triple": ("*", "3"), "quadruple": ("*", "4"), "halve": ("/", "2")}
_ENDINGS = (("ies", "y"), ("ied", "y"), ("ing", ""), ("ed", ""), ("ly", ""), ("es", ""), ("s", ""), ("e", ""))
_SHORTEST_STEM = 3


@lru_cache(maxsize=1 << 16)
def stem(word: str) -> str:
    for ending, replacement in _ENDINGS:
        if word.endswith(ending) and len(word) - len(ending) >= _SHORTEST_STEM and not word.endswith("ss"):
            word = word.removesuffix(ending) + replacement
            break
    return word[:-1] if len(word) > _SHORTEST_STEM and word[-1] == word[-2] else word


SIGN_BEFORE = {stem(word): sign for sign, words in _SIGNS.items() for word in words.split()}
"""What is done with the next number of the sentence."""
SIGN_AFTER = {"more": "+", "extra": "+", "added": "+", "fewer": "-", "less": "-", "away": "-", "times": "*"}
"""What is done with the number just before, if nothing has said so yet."""
WEAK_SIGN_BEFORE = {stem("give"): "-", "gav": "-"}
"""Yields to a word after the number: "gives 3 to Ben", but "gives Ben 3 more"."""
WHOLE_STEPS = {stem(word): step for word, step in _WHOLE_STEPS.items()}
FAINT = frozenset([*ascii_lowercase, *map(stem, _words("def import typing return list int str float bool true false"))])
"""Names of variables, and what any Python function has."""


NUMBER = "#"
"""Opens the token of a number."""
QUESTION = "?"

_IDEOGRAPH = "\u3040-\u30ff\u3400-\u9fff"
_SENTENCE_END = re.compile(r"(?<=[.?!:;])\s+|(?<=[.?!])(?=[A-Z])|(?<=[\u3002\uff1f])|\n\s*\n")
_TOKEN = re.compile(
    r"(?:\d{1,3}(?:,\d{3})+(?!\d)(?:\.\d+)?|\d+(?:\.\d+)?|(?<![\w.)])\.\d+)(?:st|nd|rd|th)?(?![a-z])"
    rf"|\d+(?:\.\d+)?|[{_IDEOGRAPH}]|[^\W\d_{_IDEOGRAPH}]+"
    r"|(?<![a-z])-|-(?![a-z])|(?<=\d)!|[+*/=<>^%|()\[\]\u00d7\u00f7]"
)
_POSSESSIVE = re.compile(r"'s\b")
_UNITS = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen "
    "eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_SMALL = {word: value for value, word in enumerate(_UNITS.split())}
_SMALL |= {word: 10 * value for value, word in enumerate(_TENS.split(), 2)}
_SCALES = {"hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9}
_SYMBOLS = {"\u00d7": "*", "\u00f7": "/", "percent": "%"}


def sentences_of(text: str) -> Iterator[tuple[str, list[str]]]:
    """Each sentence with its tokens. Those of a question end in `QUESTION`; other punctuation is dropped."""
    for sentence in _SENTENCE_END.split(text):
        plain = _POSSESSIVE.sub("", normal_form(sentence))
        if tokens := _with_numbers_read(list(map(_token, _TOKEN.findall(plain)))):
            yield sentence, [*tokens, QUESTION] if plain.endswith("?") else tokens


@lru_cache(maxsize=1 << 16)
def _token(written: str) -> str:
    if not (written[0].isdecimal() or written[0] == "."):
        return _SYMBOLS.get(written, written)
    whole, _, fraction = written.rstrip(ascii_lowercase).replace(",", "").partition(".")
    return f"{NUMBER}{whole.lstrip('0') or 0}.{fraction}".rstrip("0").removesuffix(".")


def _with_numbers_read(tokens: list[str]) -> list[str]:
    if _SMALL.keys().isdisjoint(tokens) and _SCALES.keys().isdisjoint(tokens):
        return tokens
    read, at = [], 0
    while at < len(tokens):
        if tokens[at] in _SMALL or tokens[at] in _SCALES:
            value, at = _spelled_number(tokens, at)
            read.append(f"{NUMBER}{value}")
        else:
            read.append(tokens[at])
            at += 1
    return read


def _spelled_number(tokens: Sequence[str], start: int) -> tuple[int, int]:
    """The value of the number words from `start` on, and where they end. "Two three" is two numbers."""
    total = group = 0
    room = 100
    at = start
    while at < len(tokens):
        word = tokens[at]
        if word in _SMALL and _SMALL[word] < room:
            group += _SMALL[word]
            room = 10 if _SMALL[word] >= 20 else 0
        elif word == "hundred" and group < 100:
            group, room = (group or 1) * 100, 100
        elif word in _SCALES and word != "hundred":
            total, group, room = total + (group or 1) * _SCALES[word], 0, 100
        elif not (word == "and" and tokens[at - 1] in _SCALES and at + 1 < len(tokens) and tokens[at + 1] in _SMALL):
            break
        at += 1
    return total + group, at


ONE = f"{NUMBER}1"
OPERATORS = frozenset("+-*/^=<>")


class Step(NamedTuple):
    sign: str | None
    number: str


class Sentence(NamedTuple):
    text: str
    tokens: tuple[str, ...]
    terms: frozenset[str]
    """Stems of content words, numbers, and pieces of formulas."""
    steps: tuple[Step, ...]
    asks: bool


@dataclass(frozen=True)
class Passage:
    sentences: tuple[Sentence, ...]

    @classmethod
    def of(cls, text: str) -> "Passage":
        return cls(tuple(_sentence(sentence, tokens) for sentence, tokens in sentences_of(text)))

    def part(self, start: int, end: int) -> "Passage":
        return Passage(self.sentences[max(start, 0) : end])

    @property
    def text(self) -> str:
        return " ".join(sentence.text for sentence in self.sentences)

    @cached_property
    def tokens(self) -> list[str]:
        return [token for sentence in self.sentences for token in sentence.tokens]

    @cached_property
    def terms(self) -> frozenset[str]:
        return frozenset().union(*(sentence.terms for sentence in self.sentences))

    @cached_property
    def words(self) -> frozenset[str]:
        """The terms that say what it is about: no numbers and no operations."""
        return frozenset(term for term in self.terms if term.isalpha() and term not in SIGN_BEFORE)

    @cached_property
    def steps(self) -> tuple[Step, ...]:
        return tuple(step for sentence in self.sentences for step in sentence.steps)

    @cached_property
    def numbers(self) -> tuple[str, ...]:
        return tuple(step.number for step in self.steps)

    @cached_property
    def is_chain(self) -> bool:
        """A start, then one operation after another, and beside them only a closing question and what follows it."""
        closing = next((at for at, sentence in enumerate(self.sentences) if sentence.asks), -1)
        if len(self.steps) < 2 or not all(sentence.steps for sentence in self.sentences[:closing]):
            return False
        start, *operations = self.steps
        return start.sign is None and all(step.sign for step in operations)

    def numbers_kept_in(self, other: "Passage") -> float:
        """The share of its numbers, repeats counted, that `other` states or implies. 1 if it has none."""
        stated = Counter(number for number in self.numbers if number != ONE)
        lost = stated - Counter(other.numbers) - Counter(other.terms)
        return 1 - lost.total() / stated.total() if stated else 1.0

    def numbers_beyond(self, other: "Passage") -> bool:
        """Whether it states a number that `other` lacks, or states it more often. "One" is too often a pronoun."""
        stated = Counter(token for token in self.tokens if token[0] == NUMBER and token != ONE)
        implied = other.terms.difference(other.numbers)
        return any(number not in implied for number in stated - Counter(other.numbers))


def _sentence(text: str, tokens: Sequence[str]) -> Sentence:
    asks = tokens[-1] == QUESTION
    tokens = tokens[:-1] if asks else tokens
    terms, steps = set(), []
    sign = weak_sign = None
    for at, token in enumerate(tokens):
        if token[0] == NUMBER:
            terms.add(token)
            steps.append(Step(sign or _sign_after(tokens[at + 1 : at + 3]) or weak_sign, token))
            sign = weak_sign = None
        elif token not in EMPTY:
            word = stem(token)
            if word in WHOLE_STEPS:
                whole_sign, amount = WHOLE_STEPS[word]
                steps.append(Step(whole_sign, NUMBER + amount))
                terms.add(NUMBER + amount)
            elif word in AMOUNTS:
                terms.add(NUMBER + AMOUNTS[word])
            elif word.isalpha():
                terms.add(word)
            sign = SIGN_BEFORE.get(word, sign)
            weak_sign = WEAK_SIGN_BEFORE.get(word, weak_sign)
    terms.update(_expressions(tokens))
    return Sentence(text, tuple(tokens), frozenset(terms), tuple(steps), asks)


def _expressions(tokens: Sequence[str]) -> Iterator[str]:
    """Each operator with what stands on either side. A rewording keeps its formulas, and other problems have others."""
    if OPERATORS.isdisjoint(tokens):
        return
    for before, token, after in zip(tokens, tokens[1:], tokens[2:], strict=False):
        if token in OPERATORS and all(len(each) == 1 or each[0] == NUMBER for each in (before, after)):
            yield f"{before} {token} {after}"


def _sign_after(following: Sequence[str]) -> str | None:
    # In "5 times 3" the word belongs to the 3.
    if not following or following[-1][0] == NUMBER:
        return None
    return SIGN_AFTER.get(following[0])
