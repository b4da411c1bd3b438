"""What every row goes through on its way into the pool: the overlap check, the grader and the hash."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ade.data.readers.dataset import STRICT
from ade.data.readers.evaluation_files import problems_in
from ade.data.readers.trajectories import trajectories_in
from ade.errors import InputError
from ade.memory.files import Files
from ade.memory.research import ROWS
from ade.records.config import RunConfig
from ade.records.research.data import Origin, Row
from ade.records.research.events import DataRegistered
from ade.research.context import OpenContext
from ade.scoring.graders.registry import open_grader

Verdicts = dict[tuple[str, str | None, str | None], bool | None]


class Checked(NamedTuple):
    rows: tuple[Row, ...]
    dropped: int


def read_rows(file: str, columns: Mapping[str, str], config: RunConfig) -> list[Row]:
    """Problems if the file has answers, and otherwise conversations."""
    try:
        return [Row.of_problem(each) for each in problems_in(file, columns, config.scoring.grader.kind, STRICT).rows]
    except InputError as as_problems:
        try:
            return [Row.of_trajectory(each) for each in trajectories_in(file, columns, STRICT).rows]
        except InputError as error:
            raise InputError(f"As problems: {as_problems}\nAs conversations: {error}") from error


def check_rows(context: OpenContext, rows: Sequence[Row], known: Sequence[Row] = ()) -> Checked:
    """Without those that overlap, and with the grader's verdicts. `known` rows have been through this before."""
    cleared = {text for row in known for text in row.texts}
    fields = ([*row.texts, row.answer or "", row.subject or ""] for row in rows)
    overlapping = context.holding_items([[text for text in texts if text not in cleared] for texts in fields])
    kept = [row for number, row in enumerate(rows) if number not in overlapping]
    verdicts = _verdicts(context.config, kept, {_graded(row): row.correct for row in known})
    return Checked(
        tuple(row.model_copy(update={"correct": verdicts.get(_graded(row))}) for row in kept), len(overlapping)
    )


def registration(files: Files, key: str, by: str, name: str, origin: Origin, checked: Checked) -> DataRegistered:
    rows = checked.rows
    return DataRegistered(
        key=key,
        by=by,
        name=name,
        origin=origin,
        blob=files.put(ROWS.dump_json(rows, exclude_defaults=True)),
        rows=len(rows),
        with_answer=sum(bool(row.answer) for row in rows),
        with_response=sum(bool(row.response) for row in rows),
        correct=sum(bool(row.correct) for row in rows) if any(row.correct is not None for row in rows) else None,
        dropped=checked.dropped,
        samples=0,
    )


def _graded(row: Row) -> tuple[str, str | None, str | None]:
    return row.prompt, row.answer, row.response


def _verdicts(config: RunConfig, rows: Sequence[Row], known: Verdicts) -> Verdicts:
    new = {_graded(row): row for row in rows if row.answer and row.response and _graded(row) not in known}
    # A model Judge would bill the Run for every row of every entry.
    if not new or config.scoring.grader.kind == "judge":
        return known
    # An agent may have set `correct` itself, which would make its response the solution.
    rows = [row.model_copy(update={"correct": None}) for row in new.values()]
    with open_grader(config.scoring) as grader:
        grades = grader.grade([(row.problem(str(n)), row.response or "") for n, row in enumerate(rows)])
    return known | {key: grade.correct for key, grade in zip(new, grades, strict=True)}
