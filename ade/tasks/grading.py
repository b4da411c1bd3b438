"""Grading a file of responses, as a Run would grade them."""

from dataclasses import dataclass

from ade.records.problems import Problem
from ade.records.recipe import Scoring
from ade.scoring.grader import open_grader
from ade.tasks.data.dataset import Notes
from ade.tasks.data.rows import Row, name_key
from ade.tasks.data.table import read_table

FIELDS = ("id", "gold", "response")


@dataclass(frozen=True)
class Graded:
    id: str | int
    correct: bool | None
    answer: str | None


def grade_file(source: str) -> list[Graded]:
    notes = Notes()
    rows = read_table(source, set(FIELDS), notes)
    pairs = [_pair(row, notes) for row in rows]
    with open_grader(Scoring()) as grader:
        grades = grader.grade(pairs)
        grader.check_canaries([problem for problem, _ in pairs])
    return [
        Graded(written if isinstance(written := row.cell("id"), int) else problem.id, grade.correct, grade.answer)
        for row, (problem, _), grade in zip(rows, pairs, grades, strict=True)
    ]


def _pair(row: Row, notes: Notes) -> tuple[Problem, str]:
    # An empty response is a wrong answer, but a row without the field is a wrong file.
    if "response" not in map(name_key, row.cells):
        raise row.error(f"the field is missing. Each row needs {', '.join(FIELDS)}.", "response")
    problem = Problem(id=row.required_text("id", notes), text="", answer=row.required_text("gold", notes))
    return problem, row.text("response", notes) or ""
