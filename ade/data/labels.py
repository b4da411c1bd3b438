"""Answers as labels, for balancing a pool and for saying which answers are confused."""

import json
from collections.abc import Callable, Sequence

from ade.records.recipe import GraderKind
from ade.scoring.graders.text import Path, fields, find_object, folded

LABELLED: tuple[GraderKind, ...] = ("exact", "json", "choice", "custom")
MOST_DISTINCT = 0.7
"""With more different answers than this share of the rows, they are no labels."""
MOST_DISTINCT_IN_A_FIELD = 0.35
LONGEST_LABEL = 100

Labeller = Callable[[str], str | None]


def labeller(answers: Sequence[str], grader: GraderKind) -> Labeller | None:
    """How to read the label of a reference or a reply, or None where these answers do not repeat as labels do.

    A JSON object's label is made of those of its fields that take few values.
    """
    if grader not in LABELLED or not answers or not all(answers):
        return None
    if paths := list(label_fields(answers)):
        return lambda answer: _label_of_object(answer, paths)
    as_written = {folded(answer): answer.strip() for answer in reversed(answers)}
    if len(as_written) > MOST_DISTINCT * len(answers) or max(map(len, as_written)) > LONGEST_LABEL:
        return None
    return lambda answer: as_written.get(folded(answer), answer.strip()[:LONGEST_LABEL]) or None


def object_fields(answer: str) -> dict[Path, str]:
    """Each field of the JSON object in a text, with its value as text. None, if it has no object."""
    found = find_object(answer)
    leaves = fields(found[0]) if found else {}
    return {path: value if isinstance(value, str) else _written(value) for path, value in leaves.items()}


def label_fields(answers: Sequence[str]) -> dict[Path, list[str]]:
    """The fields of JSON answers that take a few short values, with those values."""
    values: dict[Path, set[str]] = {}
    for answer in answers:
        for path, value in object_fields(answer).items():
            values.setdefault(path, set()).add(value)
    return {
        path: sorted(own)
        for path, own in values.items()
        if 1 < len(own) <= MOST_DISTINCT_IN_A_FIELD * len(answers) and max(map(len, own)) <= LONGEST_LABEL
    }


def _label_of_object(answer: str, paths: Sequence[Path]) -> str | None:
    found = object_fields(answer)
    return ", ".join(f"{'.'.join(path)}={found[path]}" for path in paths if path in found)[:LONGEST_LABEL] or None


def _written(value: object) -> str:
    return json.dumps(value, default=float, ensure_ascii=False) if isinstance(value, list | bool | None) else str(value)
