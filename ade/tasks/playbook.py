"""What a task gives the built-in researcher to search."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from ade.records.config import RunConfig
from ade.records.deliveries import Criterion, MoveChoice, Strategy
from ade.records.evidence import Fields

LABELS = {True: "yes", False: "no", None: "not_applicable"}


@dataclass(frozen=True)
class Diagnostic:
    """A fault that one record shows or does not."""

    name: str
    table: str
    fault: str
    """Completes "records that ...", such as "are cut off"."""
    test: Callable[[Fields], bool | None]
    """None where the question does not apply to the record."""

    @property
    def criterion(self) -> Criterion:
        question = f"Is this one of the {self.table} that {self.fault}?"
        return Criterion(id=self.name, question=question, labels=tuple(LABELS.values()))


@dataclass(frozen=True)
class Move:
    """One idea, suggested by its diagnostic, and predicting that the diagnostic's share will fall."""

    name: str
    title: str
    action: str
    """An instruction, with `{value}` for the parameter."""
    mechanism: str
    diagnostic: Diagnostic
    values: tuple[float, ...]
    """From the weakest to the strongest."""
    fits: Callable[[RunConfig], bool] = lambda _: True
    """Whether the move does what it says under a Run's recipe."""
    needs_fault: bool = False
    """It has nothing to work on where the baseline never shows its diagnostic, and is not tried there."""


def on_math(config: RunConfig) -> bool:
    return config.scoring.judge.arithmetic


def elsewhere(move: Move, diagnostic: Diagnostic, mechanism: str) -> Move:
    """The same move for a task that is not math, where a fault of arithmetic cannot be what suggests it."""
    return replace(move, diagnostic=diagnostic, mechanism=mechanism, fits=lambda config: not on_math(config))


@dataclass(frozen=True)
class Playbook:
    moves: tuple[Move, ...]
    write: Callable[[Sequence[MoveChoice]], str]
    """The source of the strategy that makes all these moves at once."""

    def fitting(self, config: RunConfig) -> "Playbook":
        return replace(self, moves=tuple(move for move in self.moves if move.fits(config)))

    def move(self, name: str) -> Move:
        return next(move for move in self.moves if move.name == name)

    def wrote(self, strategy: Strategy) -> bool:
        values = {move.name: move.values for move in self.moves}
        known = all(choice.value in values.get(choice.move, ()) for choice in strategy.moves)
        return known and self.write(strategy.moves) == strategy.source
