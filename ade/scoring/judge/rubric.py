"""What a Judge is asked and what it replies, and the rubric of the three process scores."""

import json
import math
from functools import cache
from typing import Literal, Self

from pydantic import ConfigDict, Field, JsonValue, ValidationError, field_validator, model_validator

from ade.errors import InputError
from ade.records.base import Record

_WEIGHT_TOLERANCE = 1e-6
_VARIABLES = ("question", "response")


class _RubricPart(Record):
    """Rubrics written for other tools carry fields of their own, which mean nothing here."""

    model_config = ConfigDict(extra="ignore")


class ScoreLevel(_RubricPart):
    value: float = Field(ge=0, le=1)
    standard: str = Field(min_length=1)


class Dimension(_RubricPart):
    id: str = Field(min_length=1)
    criterion: str = Field(min_length=1)
    weight: float = Field(ge=0)
    score_levels: tuple[ScoreLevel, ...] = Field(min_length=1)


class Projection(_RubricPart):
    dimensions: tuple[Dimension, ...]

    @model_validator(mode="after")
    def _check_dimensions(self) -> Self:
        ids = [dimension.id for dimension in self.dimensions]
        if len(set(ids)) < len(ids):
            raise ValueError(f"each dimension needs an id of its own, and these are {ids}")
        total = sum(dimension.weight for dimension in self.dimensions)
        if not math.isclose(total, 1, abs_tol=_WEIGHT_TOLERANCE):
            raise ValueError(f"the dimensions' weights must sum to 1, not {total:g}")
        return self


class Rubric(_RubricPart):
    projection: Projection
    template: str | None = None
    required_variables: tuple[Literal["question", "response"], ...] = ()
    output_schema: dict[str, JsonValue] | None = None

    @field_validator("template")
    @classmethod
    def _check_template(cls, template: str | None) -> str | None:
        for variable in _VARIABLES:
            if template is not None and "{{" + variable + "}}" not in template:
                raise ValueError("the template must contain {{" + variable + "}}")
        return template


class JudgeRequest(Record):
    question: str
    response: str
    rubric: Rubric

    @field_validator("rubric", mode="before")
    @classmethod
    def _decode(cls, rubric: object) -> object:
        try:
            return json.loads(rubric) if isinstance(rubric, str) else rubric
        except (json.JSONDecodeError, RecursionError) as error:
            raise ValueError(f"a rubric given as a string must be JSON ({error})") from error


class Judgement(Record):
    """Without a score for every dimension there are none at all."""

    status: Literal["completed", "unavailable"]
    scores_by_dimension: dict[str, float] = Field(default_factory=dict)
    projected_score: float | None = None
    fallback: bool = False


def judgement_of(rubric: Rubric, scores: dict[str, float] | None) -> Judgement:
    if scores is None:
        return Judgement(status="unavailable")
    projected = sum(dimension.weight * scores[dimension.id] for dimension in rubric.projection.dimensions)
    return Judgement(status="completed", scores_by_dimension=scores, projected_score=min(projected, 1.0))


def read_request(raw: object) -> JudgeRequest:
    """From `{"question", "response", "rubric"}`, with the rubric as a dict or a JSON string."""
    try:
        return JudgeRequest.model_validate(raw)
    except ValidationError as error:
        faults = [
            f"{'.'.join(map(str, fault['loc'])) or 'request'}: {fault['msg'].removeprefix('Value error, ')}"
            for fault in error.errors()
        ]
        raise InputError(f"The Judge cannot read this request. Correct {'; '.join(faults)}.") from error


_VALUES = (0.0, 0.25, 0.5, 0.75, 1.0)

# Each criterion, then the standard for each value.
_DIMENSIONS = {
    "derivation_soundness": (
        "Is each written step valid? Redo every calculation and inference from the values that the step itself uses, "
        "so that one slip counts once. Count a repeated step once. Do not ask whether the final answer is right.",
        "No step is written, or under a quarter are valid.",
        "At least a quarter of the steps are valid.",
        "At least half are valid.",
        "At least three quarters are valid.",
        "Every step is valid.",
    ),
    "conclusion_support": (
        "Does the final answer follow from the written steps? Trace it back to the question, taking each step's "
        "result as written. A value that comes from nowhere is a gap, even if it is right.",
        "There is no answer, or several, or no written step gives it.",
        "Only the last step leads to it.",
        "About half of the way to it is written.",
        "It follows but for one small gap.",
        "An unbroken chain leads from the question to the answer.",
    ),
    "substantive_relevance": (
        "Is the work about this question, and all of it? Look for the question's own quantities and conditions. "
        "Restating the question, filler and remarks to the grader are not work.",
        "No work is shown, or it loops, or it is about something else.",
        "A little of the work bears on the question.",
        "About half does, or half of the question is ignored.",
        "Most does, with one digression or one condition ignored.",
        "All of it does, and nothing needed is ignored.",
    ),
}


@cache
def process_rubric() -> Rubric:
    dimensions = []
    for name, (criterion, *standards) in _DIMENSIONS.items():
        levels = tuple(ScoreLevel(value=value, standard=text) for value, text in zip(_VALUES, standards, strict=True))
        dimensions.append(Dimension(id=name, criterion=criterion, weight=1 / len(_DIMENSIONS), score_levels=levels))
    return Rubric(projection=Projection(dimensions=tuple(dimensions)))
