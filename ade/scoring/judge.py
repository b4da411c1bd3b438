"""The Judge scores the work in a response against a rubric. It never sees the reference answer."""

from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from typing import Protocol, Self

from ade.errors import InputError
from ade.records.problems import Process
from ade.records.recipe import JudgeSettings
from ade.scoring.criteria import CRITERIA, read_submission
from ade.scoring.rubric import Dimension, Judgement, JudgeRequest, Projection, Rubric, ScoreLevel, read_request

__all__ = ["Judge", "JudgeRequest", "Judgement", "Rubric", "open_judge", "process_scores", "read_request"]

_PROCESS_LEVELS = (
    (0.0, "Not at all, or no work is shown."),
    (0.25, "For at least a quarter of the work."),
    (0.5, "For at least half of the work."),
    (0.75, "For at least three quarters of the work."),
    (1.0, "Throughout."),
)
_ROUNDING = 1e-9


class Judge(Protocol):
    @property
    def criteria(self) -> Mapping[str, str] | None:
        """The dimension ids that it can score, each with its meaning. None for a Judge that reads any rubric."""

    def judge(self, requests: Sequence[JudgeRequest]) -> list[Judgement]:
        """One reply for each request, in order."""

    def __enter__(self) -> Self: ...

    def __exit__(self, *exception: object) -> None: ...


class BuiltinJudge:
    """A program. It knows a dimension by its id, and gives the highest level that its measurement reaches."""

    def __init__(self) -> None:
        self._measure = lru_cache(maxsize=8192)(_measure)

    @property
    def criteria(self) -> Mapping[str, str]:
        return {name: criterion.description for name, criterion in CRITERIA.items()}

    def judge(self, requests: Sequence[JudgeRequest]) -> list[Judgement]:
        return [self._judge(request) for request in requests]

    def _judge(self, request: JudgeRequest) -> Judgement:
        dimensions = request.rubric.projection.dimensions
        shares = self._measure(request.question, request.response, tuple(dimension.id for dimension in dimensions))
        if shares is None:
            return Judgement(status="unavailable")
        scores = {dimension.id: _level(dimension, share) for dimension, share in zip(dimensions, shares, strict=True)}
        projected = sum(dimension.weight * scores[dimension.id] for dimension in dimensions)
        return Judgement(status="completed", scores_by_dimension=scores, projected_score=min(projected, 1.0))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._measure.cache_clear()


def _measure(question: str, response: str, ids: tuple[str, ...]) -> tuple[float, ...] | None:
    submission = read_submission(question, response)
    shares = []
    for name in ids:
        share = CRITERIA[name].measure(submission) if name in CRITERIA else None
        if share is None:
            return None
        shares.append(share)
    return tuple(shares)


def _level(dimension: Dimension, share: float) -> float:
    values = [level.value for level in dimension.score_levels]
    reached = [value for value in values if value <= share + _ROUNDING]
    return max(reached) if reached else min(values)


def open_judge(settings: JudgeSettings) -> Judge:
    if settings.model != "builtin":
        raise InputError(f"There is no Judge named {settings.model!r}. Use 'builtin'.")
    return BuiltinJudge()


@cache
def process_rubric() -> Rubric:
    levels = tuple(ScoreLevel(value=value, standard=standard) for value, standard in _PROCESS_LEVELS)
    names = Process.model_fields
    dimensions = tuple(
        Dimension(id=name, criterion=CRITERIA[name].description, weight=1 / len(names), score_levels=levels)
        for name in names
    )
    return Rubric(projection=Projection(dimensions=dimensions))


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
