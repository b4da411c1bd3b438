"""The Judge scores the work in a response against a rubric. It never sees the reference answer."""

import threading
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Protocol, Self

from ade.errors import InputError
from ade.llm.client import is_model
from ade.records.llm import Exchange, Usage
from ade.records.problems import Process
from ade.records.recipe import JudgeSettings
from ade.scoring.judge.criteria import CRITERIA, known_criteria, read_submission
from ade.scoring.judge.model import ModelJudge
from ade.scoring.judge.rubric import (
    Dimension,
    Judgement,
    JudgeRequest,
    Rubric,
    judgement_of,
    process_rubric,
    read_request,
)

__all__ = ["Judge", "JudgeRequest", "Judgement", "Rubric", "open_judge", "process_scores", "read_request"]

_ROUNDING = 1e-9


class Judge(Protocol):
    @property
    def spent(self) -> Usage:
        """Since it was opened."""

    def judge(self, requests: Sequence[JudgeRequest]) -> list[Judgement]:
        """One reply for each request, in order. A model may raise `ModelUnavailable` or `AllowanceSpent`."""

    def __enter__(self) -> Self: ...

    def __exit__(self, *exception: object) -> None: ...


class BuiltinJudge:
    """A program. It knows a dimension by its id, and gives the highest level that its measurement reaches."""

    def __init__(self, arithmetic: bool = True) -> None:
        self._known = known_criteria(arithmetic)
        self._measure = lru_cache(maxsize=8192)(_measure)

    @property
    def spent(self) -> Usage:
        return Usage()

    def judge(self, requests: Sequence[JudgeRequest]) -> list[Judgement]:
        return [self._judge(request) for request in requests]

    def _judge(self, request: JudgeRequest) -> Judgement:
        dimensions = request.rubric.projection.dimensions
        ids = tuple(dimension.id for dimension in dimensions)
        shares = self._measure(request.question, request.response, ids) if self._known.keys() >= set(ids) else None
        if shares is None:
            return Judgement(status="unavailable")
        scores = {dimension.id: _level(dimension, share) for dimension, share in zip(dimensions, shares, strict=True)}
        return judgement_of(request.rubric, scores)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._measure.cache_clear()


def _measure(question: str, response: str, ids: tuple[str, ...]) -> tuple[float, ...] | None:
    submission = read_submission(question, response)
    shares = []
    for name in ids:
        share = CRITERIA[name].measure(submission)
        if share is None:
            return None
        shares.append(share)
    return tuple(shares)


def _level(dimension: Dimension, share: float) -> float:
    values = [level.value for level in dimension.score_levels]
    reached = [value for value in values if value <= share + _ROUNDING]
    return max(reached) if reached else min(values)


def open_judge(
    settings: JudgeSettings,
    allowance_tokens: int | None = None,
    halted: threading.Event | None = None,
    on_spent: Callable[[Exchange], None] | None = None,
) -> Judge:
    """`on_spent` hears of each paid request as it ends, one at a time."""
    if settings.model == "builtin":
        return BuiltinJudge(settings.arithmetic)
    if not is_model(settings.model):
        raise InputError(f"There is no Judge named {settings.model!r}. Use 'builtin', openai:MODEL or anthropic:MODEL.")
    return ModelJudge(settings, allowance_tokens, halted, on_spent)


def process_scores(judge: Judge, pairs: Sequence[tuple[str, str]]) -> list[Process | None]:
    """The three process scores for each question and response, or None where the Judge cannot give them."""
    distinct = list(dict.fromkeys(pairs))
    rubric = process_rubric()
    requests = [JudgeRequest(question=question, response=response, rubric=rubric) for question, response in distinct]
    scores = {
        pair: Process(**reply.scores_by_dimension) if reply.status == "completed" else None
        for pair, reply in zip(distinct, judge.judge(requests), strict=True)
    }
    return [scores[pair] for pair in pairs]
