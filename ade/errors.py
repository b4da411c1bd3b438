"""Every failure that ADE explains to its user. A message gives the cause, then the cure."""

from typing import Literal

JobFault = Literal["strategy", "canary", "model", "out_of_memory", "crash", "cancelled"]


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
    """A job ended without a result."""

    def __init__(self, fault: JobFault, message: str) -> None:
        super().__init__(message)
        self.fault = fault

    @property
    def retryable(self) -> bool:
        return self.fault == "crash"
