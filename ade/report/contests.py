"""The in-loop problems that a Trial won and lost against its comparator."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import cast

from ade.memory.history import History
from ade.records import events as ev
from ade.records.evidence import Fields

Answer = tuple[str, Fields]
"""A response's record: its id and its fields."""


@dataclass(frozen=True)
class Contest:
    """One problem, with the best response of the side that did better and the worst of the other."""

    ours: Answer
    theirs: Answer
    right: tuple[float, float]


@dataclass(frozen=True)
class Tally:
    trial: str
    comparator: str
    samples: int
    right: Sequence[tuple[float, float]]
    """For each problem, the sum of the Trial's scores and of the comparator's."""

    @property
    def won(self) -> list[int]:
        """By the widest margin first."""
        return self._by_margin(1)

    @property
    def lost(self) -> list[int]:
        return self._by_margin(-1)

    def contests(self, problems: Sequence[int], record: Callable[[str], Fields | None]) -> list[Contest]:
        def answer(trial: str, problem: int, best: bool) -> Answer | None:
            ids = (f"{trial}/responses/{problem * self.samples + sample}" for sample in range(self.samples))
            answers = [(each, fields) for each in ids if (fields := record(each))]
            return (max if best else min)(answers, key=_score, default=None)

        found = []
        for problem in problems:
            won = self.right[problem][0] > self.right[problem][1]
            ours, theirs = answer(self.trial, problem, won), answer(self.comparator, problem, not won)
            found += [Contest(ours, theirs, self.right[problem])] if ours and theirs else []
        return found

    def _by_margin(self, sign: int) -> list[int]:
        margins = [sign * (ours - theirs) for ours, theirs in self.right]
        return sorted((problem for problem, margin in enumerate(margins) if margin > 0), key=lambda at: -margins[at])


def _score(answer: Answer) -> float:
    return cast("float", answer[1].get("score", answer[1]["correct"]))


def tally(history: History, ours: tuple[str, str], theirs: tuple[str, str]) -> Tally | None:
    """Each side is a name, and the training whose evaluation stands for it."""
    store = history.store
    one, other = (store.get(ev.Evaluated, training) for _, training in (ours, theirs))
    if not one or not other:
        return None
    counts = (json.loads(store.files.get(each.correct)) for each in (one, other))
    return Tally(ours[0], theirs[0], one.samples, list(zip(*counts, strict=False)))
