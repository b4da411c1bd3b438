"""What a task gives the built-in researcher to search, and the diagnostics that suit any task."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import cast

from ade.records.config import RunConfig
from ade.records.deliveries import Criterion, MoveChoice, Strategy
from ade.records.evidence import Fields
from ade.scoring.judge.criteria import completeness, read_submission
from ade.scoring.judge.work import degenerate, written_steps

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


def with_tools(config: RunConfig) -> bool:
    return bool(config.prompt.tools)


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


def siblings(group: Fields) -> list[Fields]:
    return cast("list[Fields]", group["rollouts"])


def calls_of(sample: Fields) -> list[Fields]:
    """Of a response or a sibling that is an episode."""
    return [call for turn in cast("list[dict[str, list[Fields]]]", sample.get("turns", [])) for call in turn["calls"]]


def slips(response: Fields) -> bool:
    return any(not step.valid for step in written_steps(str(response["response"])))


def _shows_no_work(response: Fields) -> bool:
    return not written_steps(str(response["response"]))


def _unfinished(response: Fields) -> bool:
    return bool(response["truncated"]) or (not calls_of(response) and degenerate(str(response["response"])))


def _never_ends(example: Fields) -> bool:
    response = str(example["response"])
    if "valid_format" in example:
        return degenerate(response) or example["valid_format"] is False
    return degenerate(response) or not completeness(read_submission(str(example["problem"]), response))


def _repeats_a_step(response: Fields) -> bool:
    steps = [step.text for step in written_steps(str(response["response"]))]
    return len(set(steps)) < len(steps)


def _teaches_nothing(group: Fields) -> bool:
    return len({sibling["reward"] for sibling in siblings(group)}) == 1


def _all_wrong_and_tied(group: Fields) -> bool:
    return group["type"] == "all_wrong" and _teaches_nothing(group)


def _repeats_a_wrong_answer(group: Fields) -> bool:
    wrong = Counter(str(sibling["answer"]) for sibling in siblings(group) if sibling["correct"] is False)
    return max(wrong.values(), default=0) * 3 > len(siblings(group))


def _mostly_right(group: Fields) -> bool:
    right = sum(sibling["correct"] is True for sibling in siblings(group))
    return group["type"] == "mixed" and right * 2 > len(siblings(group))


def _unreadable(group: Fields) -> bool:
    return any(sibling["answer"] is None for sibling in siblings(group))


def _wordy(group: Fields) -> bool:
    lengths = [cast("int", sibling["tokens"]) for sibling in siblings(group) if sibling["correct"]]
    return bool(lengths) and max(lengths) > min(lengths)


def _uneven_lengths(group: Fields) -> bool:
    lengths = [cast("int", sibling["tokens"]) for sibling in siblings(group)]
    return max(lengths) >= 2 * min(lengths)


WRONG = Diagnostic("wrong", "responses", "are not fully right", lambda response: not response["correct"])
BAD_CALL = Diagnostic(
    "bad_call", "responses", "make a call that fails", lambda each: any(call["error"] for call in calls_of(each))
)
REPEATED_CALL = Diagnostic(
    "repeated_call",
    "responses",
    "make one call twice in a row",
    lambda each: any(call["repeated"] for call in calls_of(each)),
)
HASTY = Diagnostic(
    "hasty",
    "responses",
    "are wrong after two calls or fewer",
    lambda each: not each["correct"] and len(calls_of(each)) <= 2,
)
WRONG_AFTER_WORK = Diagnostic(
    "wrong_after_work",
    "responses",
    "are wrong after three calls or more",
    lambda each: not each["correct"] and len(calls_of(each)) > 2,
)
UNREADABLE = Diagnostic("unreadable", "groups", "have a sibling with no answer that can be read", _unreadable)
WORDY = Diagnostic("wordy", "groups", "have a right sibling that is longer than another", _wordy)
UNEVEN_LENGTHS = Diagnostic("uneven_lengths", "groups", "have a sibling twice as long as another", _uneven_lengths)
SLIP = Diagnostic("slip", "responses", "contain a written step that is false", slips)
NO_WORK = Diagnostic("no_work", "responses", "write no arithmetic step", _shows_no_work)
UNFINISHED = Diagnostic("unfinished", "responses", "loop, are empty or are cut off", _unfinished)
UNFINISHED_EXAMPLE = Diagnostic("unfinished_example", "examples", "loop or never reach an answer", _never_ends)
REPEATED_STEP = Diagnostic("repeated_step", "responses", "write the same step twice", _repeats_a_step)
TIED = Diagnostic("tied", "groups", "give every sibling the same reward", _teaches_nothing)
ALL_WRONG_TIED = Diagnostic("all_wrong_tied", "groups", "are all wrong and rewarded alike", _all_wrong_and_tied)
COMMON_ERROR = Diagnostic(
    "common_error", "groups", "have over a third of their siblings on one wrong answer", _repeats_a_wrong_answer
)
MOSTLY_RIGHT = Diagnostic("mostly_right", "groups", "are mixed but mostly right already", _mostly_right)


def diagnostics_of(playbook: Playbook | None) -> dict[str, Diagnostic]:
    """The playbook's, and general ones so that each table under review has at least one."""
    suggested = [move.diagnostic for move in playbook.moves] if playbook else []
    return {diagnostic.name: diagnostic for diagnostic in (*suggested, UNFINISHED, TIED, UNFINISHED_EXAMPLE)}
