"""What a Judge is asked and what it replies."""

import json
import math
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
