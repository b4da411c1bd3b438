"""One action in progress: who takes it, what it will change, and how it is refused."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import singledispatch
from typing import TypeVar

from ade.errors import unknown
from ade.memory.research import Research
from ade.memory.store import Store
from ade.records.events import Event
from ade.records.research import events as rev
from ade.records.research.actions import Action, ActorRole, Category, Fault, FaultKind
from ade.records.research.views import ExperimentBrief
from ade.records.verdicts import BASE
from ade.research.context import OpenContext

E = TypeVar("E", bound=Event)


class Blocked(Exception):
    def __init__(self, kind: FaultKind, message: str, category: Category | None = None) -> None:
        super().__init__(message)
        self.fault = Fault(kind=kind, message=message, category=category)


@dataclass(frozen=True)
class Call:
    """A handler holds the store's lock and appends nothing. Its `effects` are committed only if it returns."""

    context: OpenContext
    actor: str
    key: str
    effects: list[Event] = field(default_factory=list)

    @property
    def role(self) -> ActorRole:
        return self.research.role_of(self.actor)

    @property
    def store(self) -> Store:
        return self.context.store

    @property
    def research(self) -> Research:
        return self.context.research

    @contextmanager
    def unlocked(self) -> Iterator[None]:
        """For slow work. Whatever was read before it may have changed after it."""
        self.store.lock.release()
        try:
            yield
        finally:
            self.store.lock.acquire()

    def next_key(self, kind: type[Event], letter: str = "") -> str:
        return f"{letter}{len(self.store.all(kind)) + sum(isinstance(each, kind) for each in self.effects) + 1}"

    def find(self, kind: type[E], key: str, what: str, category: Category | None = None) -> E:
        if found := self.store.get(kind, key):
            return found
        known = [each.key for each in self.store.all(kind)]
        raise Blocked("not_found", unknown(what, key, known) if known else f"There is no {what} yet.", category)

    def entry(self, key: str) -> rev.DataRegistered:
        if key in self.context.evaluation_names:
            raise Blocked(
                "forbidden",
                "Evaluation data is closed to you. `list_data` gives the entries that you may use.",
                Category.EVALUATION_ACCESS,
            )
        return self.find(rev.DataRegistered, key, "entry", None if _looks_like(key, "D") else Category.UNKNOWN_DATA)

    def checkpoint(self, key: str, statuses: Collection[str] = ("accepted",)) -> ExperimentBrief | None:
        """None for the untrained model."""
        if key == BASE:
            return None
        experiments = self.research.experiments()
        # One that failed can still inherit a flag, and has no weights.
        if (brief := experiments.get(key)) and brief.status in statuses and brief.score:
            return brief
        accepted = ", ".join([BASE, *(each.id for each in experiments.values() if each.status == "accepted")])
        if brief:
            status = "failed" if brief.status == "flagged" and not brief.score else brief.status
            raise Blocked("forbidden", f"{key} is {status}. The accepted checkpoints are: {accepted}.")
        if _looks_like(key, "E"):
            raise Blocked("not_found", f"There is no {key}. The accepted checkpoints are: {accepted}.")
        raise Blocked(
            "forbidden",
            f"Weights must descend from the base model. Name one of: {accepted}.",
            Category.FOREIGN_WEIGHTS,
        )

    def visible(self) -> set[str] | None:
        """The Workers and reviews whose histories the actor may read; None for all."""
        if self.role == "worker":
            return self.research.lineage(self.actor)
        if self.role == "reviewer":
            return {self.actor, *self.store.need(rev.ReviewAdded, self.actor).scope}
        return None

    def require_visible(self, node: str) -> None:
        if (visible := self.visible()) is not None and node not in visible:
            raise Blocked(
                "forbidden",
                f"You may read the history of {', '.join(sorted(visible))}, and not that of {node}. "
                "`check_quota` gives every experiment's score.",
                Category.OUT_OF_BOUNDS,
            )

    def require_samples(self, samples: int) -> None:
        # It may have been finalized, and its share handed on, while this call waited without the lock.
        left = 0 if self.research.is_over(self.actor) else self.research.share_left(self.actor)
        if samples > left:
            raise Blocked(
                "over_quota",
                f"This costs {samples} samples, and you have {left}. Ask for less.",
                Category.OUT_OF_BOUNDS,
            )

    def require_open(self) -> None:
        if self.context.closing:
            raise Blocked("over_quota", "The research is closing, so nothing new starts. Finish with what you have.")


@singledispatch
def perform(action: Action, call: Call) -> object:
    """Returns the result: records, and whatever JSON can hold. Each module beside this one registers its actions."""
    raise NotImplementedError(action.action)


def _looks_like(key: str, letter: str) -> bool:
    return key.startswith(letter) and key[1:].isdecimal()
