"""What ADE reads from a file, for a person to look over before a Run depends on it."""

from collections.abc import Mapping, Sequence
from typing import Literal, get_args

from ade.data.overlap.index import OverlapIndex
from ade.data.overlap.repeats import duplicates
from ade.data.readers.dataset import STRICT, Dataset, Reading
from ade.data.readers.evaluation_files import problems_in
from ade.data.readers.problems import read_questions
from ade.data.readers.rows import name_key
from ade.data.readers.table import with_progress
from ade.data.readers.trajectories import trajectories_in
from ade.errors import InputError
from ade.records.base import Record, digest_of_json
from ade.records.evidence import EMBEDDING_MODEL, HOW_IN_WORDS, How
from ade.records.problems import Problem, Trajectory
from ade.scoring.graders.choice import split_posed

Kind = Literal["choice", "problems", "trajectories", "code", "exact", "judge", "json", "environment"]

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
    how: How = "copy"


class DataCheck(Record):
    source: str
    kind: Kind
    rows: int
    columns: dict[str, str]
    notes: tuple[str, ...]
    skipped: int
    skipped_rows: tuple[str, ...]
    first_rows: tuple[ShownRow, ...]
    duplicates: int
    duplicate_rows: tuple[Repeat, ...]
    against: str | None
    against_notes: tuple[str, ...]
    overlapping: int | None
    overlapping_rows: tuple[Repeat, ...]
    weaker: bool | None
    method: str | None


def check_data(
    source: str,
    kind: Kind | None,
    columns: Mapping[str, str],
    against: str | None,
    embedding_model: str | None = EMBEDDING_MODEL,
    reading: Reading = STRICT,
) -> DataCheck:
    data: Dataset[Problem] | Dataset[Trajectory]
    try:
        kind, data = _read(source, kind, columns, reading)
    except InputError as fault:
        if against is None or kind not in (None, "problems"):
            raise
        kind, data = "problems", _questions_alone(source, columns, reading, fault)
    rows: Sequence[Problem | Trajectory] = data.rows
    # A pool may hold several responses to one problem; only the same conversation is a duplicate.
    contents = (row.text if isinstance(row, Problem) else " \0 ".join(_texts(row)) for row in rows)
    if kind == "environment":  # `reset` may write the text from any column.
        contents = (digest_of_json(row.columns) for row in rows if isinstance(row, Problem))
    duplicate_rows = tuple(
        Repeat(id=rows[at].id, place=data.places[at], same_as=data.places[to])
        for at, to in duplicates(with_progress(contents, "Finding duplicates", len(rows))).items()
    )
    mapped = columns.get("text") or columns.get("prompt") or columns.get("conversation")
    other = None if against is None else read_questions(against, mapped, reading)
    found, overlapping_rows = None, tuple[Repeat, ...]()
    if other is not None:
        found = OverlapIndex(other.rows, embedding_model).check(map(_texts, with_progress(rows, "Comparing")))
        overlapping_rows = tuple(
            Repeat(id=rows[each.row].id, place=data.places[each.row], same_as=other.places[each.item], how=each.how)
            for each in found.matches
        )
    return DataCheck(
        source=source,
        kind=kind,
        rows=len(rows),
        columns=dict(data.columns),
        notes=data.notes,
        skipped=len(data.skipped),
        skipped_rows=data.skipped,
        first_rows=tuple(ShownRow(place=at, row=row) for at, row in zip(data.places, rows[:ROWS_SHOWN], strict=False)),
        duplicates=len(duplicate_rows),
        duplicate_rows=duplicate_rows,
        against=against,
        against_notes=() if other is None else other.notes,
        overlapping=None if other is None else len(overlapping_rows),
        overlapping_rows=overlapping_rows,
        weaker=found.weaker if found else None,
        method=found.method if found else None,
    )


def _read(
    source: str, kind: Kind | None, columns: Mapping[str, str], reading: Reading
) -> tuple[Kind, Dataset[Problem] | Dataset[Trajectory]]:
    """Without a kind, the first that reads the first rows with the fewest left out."""
    if kind == "trajectories":
        return kind, trajectories_in(source, columns, reading)
    if kind is not None:
        return kind, problems_in(source, columns, "math" if kind == "problems" else kind, reading)
    faults, skipped = {}, dict[Kind, int]()
    # Any table can be an environment's rows, so that is never a guess.
    for each in (name for name in get_args(Kind) if name != "environment"):
        try:
            skipped[each] = len(_read(source, each, columns, reading.first_look)[1].skipped)
        except InputError as error:
            faults[each] = str(error)
        if skipped.get(each) == 0:
            break
    if skipped:
        return _read(source, min(skipped, key=skipped.__getitem__), columns, reading)
    as_problems, as_trajectories = faults["problems"], faults["trajectories"]
    if as_problems == as_trajectories:
        raise InputError(as_problems)
    raise InputError(f"As problems: {as_problems}\nAs trajectories: {as_trajectories}\nSay which it is with --kind.")


def _questions_alone(source: str, columns: Mapping[str, str], reading: Reading, fault: InputError) -> Dataset[Problem]:
    """A file that is unfit to train on, with no answers say, can still be compared."""
    try:
        asked = read_questions(source, columns.get("text"), reading)
    except InputError:
        raise fault from None
    if any(name_key(asked.columns.get(field, "")) != name_key(name) for field, name in columns.items()):
        raise fault
    problems = tuple(Problem(id=str(number), text=text, answer="") for number, text in enumerate(asked.rows, 1))
    note = f"Read the questions alone, because a Run would refuse this file. {str(fault).splitlines()[0]}"
    return Dataset(source, problems, asked.places, asked.columns, (note, *asked.notes))


def _texts(row: Problem | Trajectory) -> list[str]:
    if isinstance(row, Trajectory):
        return [turn.text for turn in row.turns]
    return [split_posed(row.text)[0], row.solution or ""]


def describe(check: DataCheck) -> str:
    what = check.kind if check.kind in ("problems", "trajectories") else f"{check.kind} problems"
    lines = [f"{check.source}: {check.rows:,} {what if check.rows > 1 else 'row'}", "", "Columns"]
    lines += [f"  {field} <- {column}" for field, column in check.columns.items()]
    if check.notes:
        lines += ["", "Notes", *(f"  {note}" for note in check.notes)]
    lines += ["", "First rows"]
    for shown in check.first_rows:
        lines.append(f"  {shown.place}")
        lines += [f"    {name}: {_shortened(value)}" for name, value in _fields(shown.row)]
    lines += ["", f"Duplicates: {check.duplicates:,}", *_repeat_lines(check.duplicate_rows)]
    if check.overlapping is not None:
        lines += ["", f"Rows that overlap {check.against}: {check.overlapping:,}"]
        lines += _repeat_lines(check.overlapping_rows)
        lines.append(f"  {check.method}")
        lines += [f"  In that file: {note}" for note in check.against_notes]
    return "\n".join(map(_escaped, lines))


def _fields(row: Problem | Trajectory) -> list[tuple[str, str]]:
    fields = [(name, str(value)) for name, value in row if value not in (None, "") and name != "turns"]
    if isinstance(row, Trajectory):
        fields += [(turn.role, turn.text) for turn in row.turns]
    return fields


def _repeat_lines(repeats: Sequence[Repeat]) -> list[str]:
    shown = repeats[:REPEATS_SHOWN]
    lines = [f"  {each.place} (id {each.id}) {HOW_IN_WORDS[each.how]} {each.same_as}" for each in shown]
    if len(repeats) > REPEATS_SHOWN:
        lines.append(f"  and {len(repeats) - REPEATS_SHOWN:,} more; --json lists them all")
    return lines


def _shortened(text: str) -> str:
    """Keeps both ends, since an answer stands at the end."""
    half = CHARACTERS_SHOWN // 2
    return text if len(text) <= CHARACTERS_SHOWN else f"{text[:half]} [...] {text[-half:]}"


def _escaped(line: str) -> str:
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in line)
