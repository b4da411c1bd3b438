"""Grading a file of responses, as a Run would grade them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import partial

from ade.data.readers import choice_problems, judged_problems, text_problems
from ade.data.readers.code_layouts import code_tests
from ade.data.readers.code_problems import unstripped
from ade.data.readers.columns import Aliases, Columns, known_names
from ade.data.readers.dataset import Notes, Reading
from ade.data.readers.reference import reference_answer
from ade.data.readers.rows import Row, excerpt, is_blank, name_key, plain_value
from ade.data.readers.table import Table
from ade.errors import InputError
from ade.records.problems import Problem
from ade.records.recipe import GraderKind, Scoring
from ade.scoring.graders.choice import LETTERS, pose
from ade.scoring.graders.code import CodeGrader
from ade.scoring.graders.code_tests import code_problem
from ade.scoring.graders.custom import CustomGrader, NoScore
from ade.scoring.graders.grades import Grade, Grader
from ade.scoring.graders.registry import open_grader
from ade.scoring.judge.judges import open_judge

CODE_FIELDS = ("task_id", "prompt", "test", "tests", "entry_point", "inputs", "outputs")
ALIASES: Aliases = {
    **choice_problems.ALIASES,
    **{field: [[field]] for field in ("id", "response", *CODE_FIELDS)},
    "text": text_problems.ALIASES["text"],
    "gold": [["gold"], *text_problems.ALIASES["answer"], ["reference"]],
    "rubric": judged_problems.ALIASES["rubric"],
}
NEEDS = "Each row needs id, gold, response."
CHOICE_NEEDS = "Each row needs id, gold and response, and choices unless gold is a letter."
CODE_NEEDS = "Each row needs task_id or id, response, and either test and entry_point, or inputs and outputs."

Pair = tuple[Problem, str]


@dataclass(frozen=True)
class GradedAnswer:
    id: str | int
    correct: bool | None
    score: float | None
    answer: str | None


@dataclass(frozen=True)
class GradedCode:
    id: str | int
    correct: bool | None
    score: float | None
    reason: str


def grade_file(
    source: str, scoring: Scoring, columns: Mapping[str, str], reading: Reading
) -> tuple[Sequence[GradedAnswer | GradedCode], Sequence[str]]:
    """The grades and the notes. `columns` maps a field to a column; `answer` is another name for `gold`."""
    mapped = {"gold" if field == "answer" else field: name for field, name in columns.items()}
    table = Table(source, known_names(ALIASES, mapped), reading)
    found, kind, notes = Columns(table, ALIASES, mapped), scoring.grader.kind, table.notes
    found.take_objects()
    if kind != "code":
        for field in ("id", "response", "text", "rubric", *(() if kind == "choice" else ("gold",))):
            found.choose(field)
    chosen = dict(found.chosen)
    pair: Callable[[Row], Pair] = partial(_pair, kind=kind, notes=notes)
    if kind in ("code", "choice"):
        pair = partial(_code_pair, chosen=chosen, notes=notes) if kind == "code" else _choice_pair(table, found)

    def paired(row: Row, _: str) -> tuple[Row, Pair]:
        row = _renamed(text_problems.with_objects(row), chosen)
        return row, pair(row)

    read = table.read({}, paired)
    rows, pairs = [row for row, _ in read.rows], [each for _, each in read.rows]
    if kind == "code":
        return _grade_code(rows, pairs, scoring), read.notes
    with open_judge(scoring.judge) as judge, open_grader(scoring, judge) as grader:
        grades = _grades(grader, rows, pairs)
        if kind in ("math", "judge"):  # These lean on another process, which may have broken.
            grader.check_canaries([problem for problem, _ in pairs])
    return [
        GradedAnswer(_id_as_written(row.cell("id"), problem), grade.correct, grade.score, grade.answer)
        for row, (problem, _), grade in zip(rows, pairs, grades, strict=True)
    ], read.notes


def _renamed(row: Row, chosen: Mapping[str, str]) -> Row:
    renamed = {field: row.cell(name) for field, name in chosen.items() if name in row.cells}
    return replace(row, cells={**row.cells, **renamed})


def _grades(grader: Grader, rows: Sequence[Row], pairs: Sequence[Pair]) -> list[Grade]:
    if not isinstance(grader, CustomGrader):
        return grader.grade(pairs)
    grades = []
    for row, pair in zip(rows, pairs, strict=True):
        try:
            grade, fault = grader.attempt(*pair)
        except NoScore as error:
            raise row.error(str(error)) from error
        if fault:
            raise InputError(f"{row.source}, {row.place}: the grader {grader.name} gave no score. {fault}")
        grades.append(grade)
    return grades


def _choice_pair(table: Table, columns: Columns) -> Callable[[Row], Pair]:
    notes = table.notes
    if "gold" in columns.chosen:
        columns.chosen["answer"] = columns.chosen.pop("gold")
    listed = choice_problems.has_choices(columns)
    posed = choice_problems.choices_and_answer(table.rows, columns, notes) if listed else None

    def pair(row: Row) -> Pair:
        choices, right = posed(row) if posed else ([], _gold_letter(row, columns.choose("answer") or "gold", notes))
        _require_response(row, CHOICE_NEEDS)
        problem = Problem(id=row.required_text("id", notes), text=pose("", choices), answer=LETTERS[right])
        return problem, row.text("response", notes) or ""

    return pair


def _gold_letter(row: Row, column: str, notes: Notes) -> int:
    written = row.required_text(column, notes)
    right = choice_problems.letter_index(written)
    if right is None:
        raise row.error(f"{excerpt(written)} is not a letter. {CHOICE_NEEDS}", column)
    return right


def _grade_code(rows: Sequence[Row], pairs: Sequence[Pair], scoring: Scoring) -> list[GradedCode]:
    with CodeGrader(scoring.sandbox) as grader:
        grades = [grader.explain(problem, response) for problem, response in pairs]
        grader.check_canaries([problem for problem, _ in pairs])
    return [
        GradedCode(
            _id_as_written(row.cell(_code_id_field(row)), problem),
            grade.correct,
            Grade(None, grade.correct).score,
            grade.reason,
        )
        for row, (problem, _), grade in zip(rows, pairs, grades, strict=True)
    ]


def _id_as_written(cell: object, problem: Problem) -> str | int:
    is_integer = isinstance(cell, int | Decimal) and problem.id.removeprefix("-").isdecimal()
    return int(problem.id) if is_integer else problem.id


def _require_response(row: Row, needs: str) -> None:
    """An empty response is a wrong answer, but a row without the field is a wrong file."""
    if "response" not in map(name_key, row.cells):
        raise row.error(f"the field is missing. {needs}", "response")


def _pair(row: Row, kind: GraderKind, notes: Notes) -> Pair:
    _require_response(row, NEEDS)
    if kind == "judge":
        rubric = {"rubric": "rubric"} if "rubric" in row.cells else {}
        answer = judged_problems.standard(row, {"reference": "gold", **rubric}, notes).model_dump_json()
    elif kind == "custom":
        answer = row.text("gold", notes) or ""
    elif kind == "math":
        answer = reference_answer(row, "gold", row.required_text("gold", notes), notes, stated=True).answer
    else:
        answer = row.required_text("gold", notes)
        answer = text_problems.object_in(row, "gold", answer) if kind == "json" else answer
    text = row.cell("text")
    problem = Problem(
        id=row.required_text("id", notes),
        text=text if isinstance(text, str) else "",
        answer=answer,
        columns={name: plain_value(value) for name, value in row.record.items()} if kind == "custom" else {},
    )
    return problem, row.text("response", notes) or ""


def _code_pair(row: Row, chosen: Mapping[str, str], notes: Notes) -> Pair:
    _require_response(row, CODE_NEEDS)
    problem = code_problem(row.required_text(_code_id_field(row), notes), code_tests(row, chosen, notes))
    return problem, unstripped(row, "response", notes)


def _code_id_field(row: Row) -> str:
    return "task_id" if is_blank(row.cell("id")) and not is_blank(row.cell("task_id")) else "id"
