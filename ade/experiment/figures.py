"""Records as the fields of an evidence table."""

from ade.records.base import Record
from ade.records.evidence import Fields
from ade.records.problems import Response, Rollout

DIGITS = 4
"""Significant digits kept, so that a figure can be quoted exactly."""


def figure(value: float) -> float:
    return float(f"{value:.{DIGITS}g}")


def fields_of(record: Record, only: set[str] | None = None) -> Fields:
    # Timings are left out: they differ from one machine to the next, and the same Run must give the same views.
    fields = record.model_dump(mode="json", include=only, exclude={"seconds"})
    return {name: figure(value) if isinstance(value, float) else value for name, value in fields.items()}


def sample_fields(sample: Response | Rollout) -> Fields:
    score = None if sample.correct is None else figure(sample.score)
    graded = {"response": sample.text, **fields_of(sample, only={"answer", "correct", "tokens", "truncated"})}
    return graded if sample.credit is None else graded | {"score": score}
