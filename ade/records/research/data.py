"""The rows of the data pool, and where they came from."""

from typing import Literal

from pydantic import Field, field_validator

from ade.records.base import Record
from ade.records.problems import Problem, Trajectory, Turn


class Row(Record):
    """GRPO trains on the rows that have an `answer`, and SFT on those that have a `response`."""

    prompt: str = Field(min_length=1, description="The user's turn.")
    answer: str | None = Field(default=None, description="The reference answer, as the grader reads it.")
    response: str | None = Field(default=None, description="The assistant's turn.")
    correct: bool | None = Field(default=None, description="The grader's verdict on `response`. ADE sets it.")
    subject: str | None = None
    level: int | None = None
    earlier: tuple[Turn, ...] = Field(default=(), description="The turns before `prompt`, if any.")

    @field_validator("earlier")
    @classmethod
    def _paired(cls, turns: tuple[Turn, ...]) -> tuple[Turn, ...]:
        roles = [turn.role for at, turn in enumerate(turns) if at or turn.role != "system"]
        if roles != ["user", "assistant"] * (len(roles) // 2):
            raise ValueError("after an optional system turn, give pairs of a user's turn and the assistant's")
        return turns

    @classmethod
    def of_problem(cls, problem: Problem) -> "Row":
        return cls(
            prompt=problem.text,
            answer=problem.answer,
            response=problem.solution,
            subject=problem.subject,
            level=problem.level,
        )

    @classmethod
    def of_trajectory(cls, trajectory: Trajectory, answer: str | None = None) -> "Row":
        *earlier, asked, answered = trajectory.turns
        level = trajectory.difficulty
        return cls(
            prompt=asked.text,
            answer=answer,
            response=answered.text,
            subject=trajectory.domain,
            level=int(level) if level and level.isdecimal() else None,
            earlier=tuple(earlier),
        )

    def problem(self, row_id: str) -> Problem:
        """A response that the grader accepted is its solution, which a custom grader's canaries need."""
        answer, solution = self.answer or "", self.response if self.correct else None
        return Problem(
            id=row_id, text=self.prompt, answer=answer, solution=solution, subject=self.subject, level=self.level
        )

    def trajectory(self, row_id: str) -> Trajectory:
        turns = (*self.earlier, Turn(role="user", text=self.prompt), Turn(role="assistant", text=self.response or ""))
        return Trajectory(id=row_id, problem_id=row_id, turns=turns, domain=self.subject)

    @property
    def texts(self) -> list[str]:
        """Everything that a model is trained on or prompted with."""
        return [*(turn.text for turn in self.earlier), self.prompt, *filter(None, [self.response])]


class Origin(Record):
    kind: Literal["task", "written", "download", "script", "checkpoint", "teacher"]
    source: str
    """A file, an address, a script's source, a checkpoint's id or a teacher's name."""
    inputs: tuple[str, ...] = ()
    """The entries that it was made from."""
    instruction: str | None = None
    """What the model was asked about each of their rows, if not its prompt."""
