"""Every failure that ADE explains to its user. A message gives the cause, then the cure."""

import difflib
import shlex
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from ade.records.llm import Usage

JobFault = Literal["strategy", "canary", "lost", "model", "out_of_memory", "crash", "cancelled", "outage", "allowance"]


class AdeError(Exception):
    """ADE refused or failed."""

    exit_code = 1


class InputError(AdeError):
    """Bad usage or bad input, found before anything was changed."""

    exit_code = 2


class StrategyError(AdeError):
    """A strategy broke its contract. The message is for the strategy's author."""


class CanaryMissed(AdeError):
    """The grader got a known answer wrong, so none of its recent grades can be trusted."""


class JobFailed(AdeError):
    """A job ended without a result. `usage` is what its Judge spent, if no later try will report that."""

    def __init__(self, fault: JobFault, message: str, usage: "Usage | None" = None) -> None:
        super().__init__(message)
        self.fault = fault
        self.usage = usage

    @property
    def retryable(self) -> bool:
        return self.fault == "crash"


class Refused(AdeError):
    """The Run was stopped because it could not learn. `flags`, added to its command, would mend that."""

    def __init__(self, message: str, flags: Sequence[str]) -> None:
        super().__init__(message)
        self.flags = flags


class Paused(AdeError):
    """The Run stopped in a state that `ade resume` goes on from."""


class DeliveryFailed(AdeError):
    """An agent gave no admissible delivery."""


def command(*words: object) -> str:
    """An `ade` command for a message, quoted so that it can be pasted."""
    return f"`{shlex.join(['ade', *map(str, words)])}`"


def unknown(what: str, name: str, known: Iterable[str]) -> str:
    """The message for a name that is not among the known ones."""
    choices = list(known)
    nearest = difflib.get_close_matches(name, choices, n=1)
    cure = f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(choices)}."
    return f"Unknown {what} {name!r}. {cure}"
