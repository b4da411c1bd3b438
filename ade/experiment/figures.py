"""Records as the fields of an evidence table."""

from pydantic import JsonValue

from ade.records.base import Record
from ade.records.episodes import Episode
from ade.records.evidence import Fields
from ade.records.problems import Response, Rollout

DIGITS = 4
"""Significant digits kept, so that a figure can be quoted exactly."""


EPISODES = (
    " `response` is the whole episode. Each of its `turns` has its calls, and the characters and tokens that the model "
    "`wrote` and then `read`; only the first are trained on. An episode that is `lost` is not scored."
)


def figure(value: float) -> float:
    return float(f"{value:.{DIGITS}g}")


def fields_of(record: Record, only: set[str] | None = None) -> Fields:
    # Timings are left out: they differ from one machine to the next, and the same Run must give the same views.
    fields = record.model_dump(mode="json", include=only, exclude={"seconds"})
    return {name: figure(value) if isinstance(value, float) else value for name, value in fields.items()}


def sample_fields(sample: Response | Rollout) -> Fields:
    score = None if sample.correct is None else figure(sample.score)
    graded = {"response": sample.text, **fields_of(sample, only={"answer", "correct", "tokens", "truncated"})}
    graded |= _played(sample.episode) if sample.episode else {}
    return graded if sample.credit is None else graded | {"score": score}


def _played(episode: Episode) -> Fields:
    """The transcript is in `response` already, so a turn gives only its place in that."""
    turns: list[JsonValue] = [
        {
            "wrote": [len(turn.text), turn.tokens],
            "read": [len(turn.read), turn.read_tokens],
            "calls": [
                {"name": each.name, "error": each.fault, "repeated": each.repeated, "cut": each.cut}
                for each in turn.calls
            ],
        }
        for turn in episode.turns
    ]
    return {"ending": episode.ending, "turns": turns, **({"lost": episode.reason} if episode.reason else {})}
