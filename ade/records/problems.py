"""Problems, what a model answered to them, and conversations to fine-tune on."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from pydantic import Field, JsonValue

from ade.records.base import Record
from ade.records.episodes import Episode, ToolCall

Metric = Literal["average", "pass"]


class Problem(Record):
    id: str
    text: str
    answer: str
    solution: str | None = None
    subject: str | None = None
    level: int | None = None
    columns: dict[str, JsonValue] = Field(default={}, exclude_if=lambda columns: not columns)
    """The rest of the user's row, for a grader file to read and for reports to group by."""
    world: str | None = Field(default=None, exclude_if=lambda world: world is None)
    """What tells it from others, in an environment where they read alike."""

    @property
    def identity(self) -> str:
        return self.world or self.text

    def __hash__(self) -> int:
        return hash((self.id, self.text, self.answer))


class Score(Record):
    """As percentages: the mean score (avg@k), and the share of problems with a correct sample (pass@k)."""

    average: float
    pass_: float = Field(alias="pass")

    @classmethod
    def mean(cls, scores: Sequence["Score"]) -> "Score":
        return cls(average=fmean(score.average for score in scores), pass_=fmean(score.pass_ for score in scores))

    def of(self, metric: Metric) -> float:
        return self.average if metric == "average" else self.pass_

    def rank(self, order: tuple[Metric, Metric]) -> tuple[float, float]:
        return self.of(order[0]), self.of(order[1])


class Response(Record):
    """One graded sample of an evaluation."""

    problem_id: str
    sample: int
    text: str
    tokens: int
    truncated: bool
    answer: str | None
    correct: bool
    credit: float | None = Field(default=None, description="In [0, 1], from a grader that gives partial credit.")
    episode: Episode | None = Field(default=None, exclude_if=lambda episode: episode is None)

    @property
    def is_lost(self) -> bool:
        """To a fault of the environment, so that it counts neither for the model nor against it."""
        return self.episode is not None and self.episode.ending == "lost"

    @property
    def score(self) -> float:
        return float(self.correct) if self.credit is None else self.credit


class Process(Record):
    """The Judge's three scores for the work in one response, each in [0, 1]."""

    derivation_soundness: float
    conclusion_support: float
    substantive_relevance: float


class Rollout(Record):
    """One training sample, and what the optimizer was told about it."""

    step: int
    problem_id: str
    sample: int
    text: str
    tokens: int
    truncated: bool
    answer: str | None
    correct: bool | None = Field(
        description="None when the grader or the environment died, which is no fault of the model's."
    )
    credit: float | None = Field(default=None, description="In [0, 1], from a grader that gives partial credit.")
    process: Process | None = None
    reward: float | None = Field(default=None, description="None when the sample was left out of the loss.")
    advantage: float | None = None
    episode: Episode | None = Field(default=None, exclude_if=lambda episode: episode is None)

    @property
    def score(self) -> float:
        """Of a sample that was graded."""
        if self.correct is None:
            raise ValueError("a rollout that was not graded has no score")
        return float(self.correct) if self.credit is None else self.credit


class Group(Record):
    """The graded siblings of one prompt, as a reward strategy is asked about them."""

    problem: str
    max_tokens: int
    rollouts: tuple[Rollout, ...]

    @property
    def graded(self) -> list[Rollout]:
        return [rollout for rollout in self.rollouts if rollout.correct is not None]

    @property
    def kind(self) -> Literal["all_wrong", "mixed", "all_correct"]:
        """Mixed whenever the scores differ, for then the outcome alone teaches something."""
        graded = self.graded
        if len({rollout.score for rollout in graded}) > 1:
            return "mixed"
        return "all_correct" if graded and graded[0].correct else "all_wrong"


class Neighbour(Record):
    id: str
    similarity: float


class RowFeatures(Record):
    """What is measured of one training problem or trajectory, for strategies to choose by."""

    base_loss: float | None = Field(description="The starting model's mean loss on the target's tokens.")
    label: str | None = Field(description="Its answer, where answers repeat as labels do.")
    label_agreement: float | None = Field(description="The share of its neighbours that have its label.")
    valid_format: bool | None = Field(description="Whether the grader finds an answer in its target.")
    neighbours: tuple[Neighbour, ...] = Field(description="The rows that are worded most like it, nearest first.")


@dataclass(frozen=True)
class ProblemSets:
    train: tuple[Problem, ...]
    in_loop: tuple[Problem, ...]
    held_out: dict[str, tuple[Problem, ...]]


Speaker = Literal["system", "user", "assistant", "tool"]


class Turn(Record):
    role: Speaker
    text: str
    learned: bool = Field(default=True, exclude_if=bool)
    """False for a reply that later turns see, but that carries no loss."""
    calls: tuple[ToolCall, ...] = Field(default=(), exclude_if=lambda calls: not calls)
    """One `tool` turn follows for each."""

    @property
    def with_calls(self) -> str:
        return "\n".join(
            filter(None, [self.text, *(json.dumps(call.model_dump(), ensure_ascii=False) for call in self.calls)])
        )


class Trajectory(Record):
    """An optional system turn, then user and assistant turns in alternation, ending with the assistant's.

    In a recorded episode, the results of the assistant's calls stand where the user's turn would.
    """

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
    def is_episode(self) -> bool:
        return any(turn.calls for turn in self.turns)

    @property
    def response(self) -> str:
        """All that the assistant is taught to say."""
        return "\n\n".join(turn.with_calls for turn in self.turns if turn.role == "assistant" and turn.learned)
