"""The seam between the harness and whoever plays a role."""

from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from pydantic import JsonValue

from ade.memory.contents import Evidence
from ade.records.base import Record
from ade.records.deliveries import Delivery
from ade.records.llm import ChatReply, ChatRequest, Exchange, Usage
from ade.records.research.actions import Action, Reply
from ade.records.views import View

Deliveries = Generator[Delivery, Sequence[str], None]
"""Yields a delivery and, if it is rejected, is sent the faults and yields the next."""


class Meter(Protocol):
    """The harness's side of one assignment's calls to a model."""

    def exchange(self, model: str, request: ChatRequest, send: Callable[[], ChatReply]) -> Exchange:
        """Calls `send`, and stores and bills the turn.

        One that was finished before a resume is replayed unpaid, with the request as it was then sent.
        """
        ...

    def allowance(self) -> AbstractContextManager[float | None]:
        """Holds dollars for a program that makes many calls out of sight. None where nothing limits them."""
        ...

    def bill(self, model: str, usage: Usage, usd: float | None) -> None:
        """For work that gave no reply."""
        ...

    def left(self) -> str:
        """The Run's time and budget left, in a sentence."""
        ...


class ActionApi(Protocol):
    """An assignment's way into the Experiment OS."""

    @property
    def actions(self) -> tuple[type[Action], ...]: ...

    def act(self, name: str, arguments: JsonValue) -> Reply:
        """A refusal is a reply like any other. Raises `DeliveryFailed` once the assignment is over."""
        ...

    def recap(self) -> tuple[str, ...]:
        """What has been done in this assignment so far, for an agent that starts it again with no memory."""
        ...


@dataclass(frozen=True)
class Assignment:
    """All that an agent gets: a frozen view, a reader for the view's tables, and the shape to deliver."""

    view: View
    evidence: Evidence
    shape: type[Record]
    meter: Meter
    api: ActionApi | None = None
    """In open research, where the agent also acts."""

    def delivery(self, content: Record | JsonValue) -> Delivery:
        return Delivery(
            role=self.view.role,
            subject=self.view.subject,
            view=self.view.digest(),
            content=content.model_dump(mode="json") if isinstance(content, Record) else content,
        )


class Agent(Protocol):
    def work(self, assignment: Assignment) -> Deliveries:
        """Raises `DeliveryFailed` to give up on the assignment, or `Paused` to stop the Run."""
        ...
