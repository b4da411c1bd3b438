"""Problems for a model Judge to grade, from a file: each with a reference answer, criteria, or both."""

import math
from collections.abc import Mapping

from ade.data.readers import problems
from ade.data.readers.columns import Aliases, Columns, known_names
from ade.data.readers.conversations import holds_conversation, read_turns
from ade.data.readers.dataset import Dataset, Notes, Reading
from ade.data.readers.lists import list_in
from ade.data.readers.rows import Row, excerpt, name_key
from ade.data.readers.table import Table
from ade.records.problems import Problem
from ade.scoring.graders.judged import Requirement, Standard

ALIASES: Aliases = {
    "id": [*problems.ALIASES["id"], ["prompt_id"]],
    "text": problems.ALIASES["text"],
    "input": problems.ALIASES["input"],
    "rubric": [["rubric", "rubrics", "criteria", "checklist"]],
    "reference": [
        ["reference", "reference_answer"],
        ["answer", "ground_truth", "gold"],
        ["target", "ideal"],
        ["output"],
    ],
    "subject": problems.ALIASES["subject"],
}

_CRITERION = 'Write it as text, or like {"criterion": "Names the dose.", "points": 5}.'


def read_judged_problems(source: str, columns: Mapping[str, str], reading: Reading) -> Dataset[Problem]:
    table = Table(source, known_names(ALIASES, columns), reading)
    found, notes = Columns(table, ALIASES, columns), table.notes
    for field in ("text", "input", "id", "rubric", "reference", "subject"):
        found.choose(field)
    chosen = found.chosen
    if "text" not in chosen or not chosen.keys() & {"rubric", "reference"}:
        raise found.missing("reference" if "text" in chosen else "text")
    found.complete("text")
    found.note_unused()

    def problem(row: Row, row_id: str) -> Problem:
        return Problem(
            id=row_id,
            text=_question(row, chosen, notes),
            answer=standard(row, chosen, notes).model_dump_json(),
            subject=row.text(chosen.get("subject"), notes),
            columns=problems.short_columns(row, chosen),
        )

    return table.read(chosen, problem)


def _question(row: Row, chosen: Mapping[str, str], notes: Notes) -> str:
    column = chosen["text"]
    if not holds_conversation(row, column):
        return "\n\n".join(filter(None, [row.required_text(column, notes), row.text(chosen.get("input"), notes)]))
    turns = read_turns(row, column, notes)
    if turns[-1].role != "user":
        raise row.error("a prompt must end with the user's turn. Move the reply to `reference`.", column)
    if len(turns) == 1:
        return turns[0].text.strip()
    notes.add("Wrote a conversation of several turns out as one question", row.place)
    return "\n\n".join(f"{turn.role.capitalize()}: {turn.text.strip()}" for turn in turns)


def standard(row: Row, chosen: Mapping[str, str], notes: Notes) -> Standard:
    column, reference = chosen.get("rubric"), row.text(chosen.get("reference"), notes)
    criteria = []
    if column is not None:
        items = list_in(row.cell(column))
        if items is None and (text := row.text(column, notes)):
            if text.startswith(('["', "['", "[{")):
                raise row.error("this begins like a list, but cannot be read as one. Write it as JSON.", column)
            items = [text]
        criteria = [_criterion(row, column, item, notes) for item in items or ()]
    if criteria and not any(each.points > 0 for each in criteria):
        raise row.error("no criterion has positive points, so nothing can be earned. Add one.", column)
    if not criteria and not reference:
        raise row.error("the row has neither a reference nor criteria. Add one, or remove the row.")
    return Standard(reference=reference, criteria=tuple(criteria))


def _criterion(row: Row, column: str, item: object, notes: Notes) -> Requirement:
    fields = {name_key(str(name)): value for name, value in item.items()} if isinstance(item, dict) else {"text": item}

    def first(*names: str) -> str:
        return next(filter(None, (row.as_text(fields.get(name), column, notes).strip() for name in names)), "")

    text = first("criterion", "text", "description")
    written = first("points", "weight") if fields.keys() & {"points", "weight"} else "1"
    if not text:
        raise row.error(f"a criterion has no text. {_CRITERION}", column)
    try:
        points = float(written)
    except ValueError:
        points = math.nan
    if not math.isfinite(points):
        raise row.error(f"the points {excerpt(written)} are not a number. {_CRITERION}", column)
    return Requirement(text=text, points=points)
