"""Conversations to fine-tune on."""

from typing import Literal

from ade.records.base import Record

Speaker = Literal["system", "user", "assistant"]


class Turn(Record):
    role: Speaker
    text: str


class Trajectory(Record):
    """An optional system turn, then user and assistant turns in alternation, ending with the assistant's."""

    id: str
    problem_id: str
    turns: tuple[Turn, ...]
    domain: str | None = None
    difficulty: str | None = None

    @property
    def prompt(self) -> str:
        """What the user asks first."""
        return next(turn.text for turn in self.turns if turn.role == "user")

    @property
    def response(self) -> str:
        """All that the assistant says."""
        return "\n\n".join(turn.text for turn in self.turns if turn.role == "assistant")
