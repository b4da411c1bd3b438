"""Random choices that are the same on every version of Python."""

import random
from collections.abc import Mapping, Sequence
from typing import TypeVar

from ade.records.base import derive_seed

T = TypeVar("T")


class Dice:
    """Built on `Random.random` alone: Python promises to keep its stream, but not that of `choice` or `shuffle`."""

    def __init__(self, *seed: int | str) -> None:
        self._uniform = random.Random(derive_seed(*seed)).random

    def chance(self, probability: float) -> bool:
        return self._uniform() < probability

    def pick(self, options: Sequence[T]) -> T:
        return options[int(self._uniform() * len(options))]

    def weighted(self, weights: Mapping[T, int]) -> T:
        return self.pick([option for option, weight in weights.items() for _ in range(weight)])

    def shuffled(self, items: Sequence[T]) -> list[T]:
        return sorted(items, key=lambda _: self._uniform())
