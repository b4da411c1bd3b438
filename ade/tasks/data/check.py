"""What ADE reads from a file, for a person to look over before a Run depends on it."""

from collections.abc import Mapping, Sequence
from typing import Literal

from ade.records.base import Record
from ade.records.problems import Problem
from ade.records.trajectories import Trajectory
from ade.tasks.data.dataset import Dataset
from ade.tasks.data.overlap import duplicates, overlap
from ade.tasks.data.problems import read_problems, read_questions
from ade.tasks.data.trajectories import read_trajectories

Kind = Literal["problems", "trajectories"]

ROWS_SHOWN = 3
REPEATS_SHOWN = 10
CHARACTERS_SHOWN = 200


class ShownRow(Record):
    place: str
    row: Problem | Trajectory


class Repeat(Record):
    id: str
    place: str
    same_as: str
    """The place of the row that it repeats."""


class DataCheck(Record):
    source: str
    kind: Kind
    rows: int
    columns: dict[str, str]
    notes: tuple[str, ...]
    first_rows: tuple[ShownRow, ...]
    duplicates: int
    duplicate_rows: tuple[Repeat, ...]
    against: str | None
    against_notes: tuple[str, ...]
    overlapping: int | None
    overlapping_rows: tuple[Repeat, ...]


def check_data(source: str, kind: Kind, columns: Mapping[str, str], against: str | None) -> DataCheck:
    data: Dataset[Problem] | Dataset[Trajectory]
    if kind == "problems":
        data = read_problems(source, columns)
        questions = contents = [problem.text for problem in data.rows]
    else:
        data = read_trajectories(source, columns)
        questions = [trajectory.prompt for trajectory in data.rows]
        # A pool may hold several responses to one problem; only the same conversation is a duplicate.
        contents = ["\0".join(f" {turn.text} " for turn in trajectory.turns) for trajectory in data.rows]
    rows: Sequence[Problem | Trajectory] = data.rows

    def repeats(found: Mapping[int, int], places: Sequence[str]) -> tuple[Repeat, ...]:
        return tuple(Repeat(id=rows[at].id, place=data.places[at], same_as=places[to]) for at, to in found.items())

    duplicate_rows = repeats(duplicates(contents), data.places)
    mapped = columns.get("text") or columns.get("prompt") or columns.get("conversation")
    other = None if against is None else read_questions(against, mapped)
    overlapping_rows = () if other is None else repeats(overlap(questions, other.rows), other.places)
    return DataCheck(
        source=source,
        kind=kind,
        rows=len(rows),
        columns=dict(data.columns),
        notes=data.notes,
        first_rows=tuple(ShownRow(place=at, row=row) for at, row in zip(data.places, rows[:ROWS_SHOWN], strict=False)),
        duplicates=len(duplicate_rows),
        duplicate_rows=duplicate_rows,
        against=against,
        against_notes=() if other is None else other.notes,
        overlapping=None if other is None else len(overlapping_rows),
        overlapping_rows=overlapping_rows,
    )


def describe(check: DataCheck) -> str:
    lines = [f"{check.source}: {check.rows:,} {check.kind if check.rows > 1 else 'row'}", "", "Columns"]
    lines += [f"  {field} <- {column}" for field, column in check.columns.items()]
    if check.notes:
        lines += ["", "Notes", *(f"  {note}" for note in check.notes)]
    lines += ["", "First rows"]
    for shown in check.first_rows:
        lines.append(f"  {shown.place}")
        lines += [f"    {name}: {_shortened(value)}" for name, value in _fields(shown.row)]
    lines += ["", f"Duplicates: {check.duplicates:,}", *_repeat_lines(check.duplicate_rows)]
    if check.overlapping is not None:
        lines += ["", f"Rows that repeat {check.against}: {check.overlapping:,}"]
        lines += _repeat_lines(check.overlapping_rows)
        lines += [f"  In that file: {note}" for note in check.against_notes]
    return "\n".join(map(_escaped, lines))


def _fields(row: Problem | Trajectory) -> list[tuple[str, str]]:
    fields = [(name, str(value)) for name, value in row if value is not None and name != "turns"]
    if isinstance(row, Trajectory):
        fields += [(turn.role, turn.text) for turn in row.turns]
    return fields


def _repeat_lines(repeats: Sequence[Repeat]) -> list[str]:
    lines = [f"  {repeat.place} (id {repeat.id}) repeats {repeat.same_as}" for repeat in repeats[:REPEATS_SHOWN]]
    if len(repeats) > REPEATS_SHOWN:
        lines.append(f"  and {len(repeats) - REPEATS_SHOWN:,} more; --json lists them all")
    return lines


def _shortened(text: str) -> str:
    """Keeps both ends, since an answer stands at the end."""
    half = CHARACTERS_SHOWN // 2
    return text if len(text) <= CHARACTERS_SHOWN else f"{text[:half]} [...] {text[-half:]}"


def _escaped(line: str) -> str:
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in line)
