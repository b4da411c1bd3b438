"""Grading a file of responses, as a Run would grade them."""

from dataclasses import dataclass
from decimal import Decimal

from ade.records.problems import Problem
from ade.records.recipe import SandboxSettings, Scoring
from ade.scoring.code_grader import CodeGrader
from ade.scoring.code_tests import CodeTests, Exchange, FunctionTests, ProgramTests, code_problem, syntax_fault
from ade.scoring.grader import open_grader
from ade.tasks.data.dataset import Notes
from ade.tasks.data.rows import Row, excerpt, is_blank, name_key
from ade.tasks.data.table import read_table

MATH_FIELDS = ("id", "gold", "response")
CODE_FIELDS = ("id", "task_id", "prompt", "test", "entry_point", "inputs", "outputs", "response")
MATH_NEEDS = f"Each row needs {', '.join(MATH_FIELDS)}."
CODE_NEEDS = "Each row needs task_id or id, response, and either test and entry_point, or inputs and outputs."


@dataclass(frozen=True)
class GradedMath:
    id: str | int
    correct: bool | None
    answer: str | None


@dataclass(frozen=True)
class GradedCode:
    id: str | int
    correct: bool | None
    reason: str


def grade_math_file(source: str) -> list[GradedMath]:
    notes = Notes()
    rows = read_table(source, set(MATH_FIELDS), notes)
    pairs = [_math_pair(row, notes) for row in rows]
    with open_grader(Scoring()) as grader:
        grades = grader.grade(pairs)
        grader.check_canaries([problem for problem, _ in pairs])
    return [
        GradedMath(_id_as_written(row.cell("id"), problem), grade.correct, grade.answer)
        for row, (problem, _), grade in zip(rows, pairs, grades, strict=True)
    ]


def grade_code_file(source: str, settings: SandboxSettings) -> list[GradedCode]:
    notes = Notes()
    rows = read_table(source, set(map(name_key, CODE_FIELDS)), notes)
    pairs = [_code_pair(row, notes) for row in rows]
    with CodeGrader(settings) as grader:
        grades = [grader.explain(problem, response) for problem, response in pairs]
        grader.check_canaries([problem for problem, _ in pairs])
    return [
        GradedCode(_id_as_written(row.cell(_code_id_field(row)), problem), grade.correct, grade.reason)
        for row, (problem, _), grade in zip(rows, pairs, grades, strict=True)
    ]


def _id_as_written(cell: object, problem: Problem) -> str | int:
    is_integer = isinstance(cell, int | Decimal) and problem.id.removeprefix("-").isdecimal()
    return int(problem.id) if is_integer else problem.id


def _require_response(row: Row, needs: str) -> None:
    """An empty response is a wrong answer, but a row without the field is a wrong file."""
    if "response" not in map(name_key, row.cells):
        raise row.error(f"the field is missing. {needs}", "response")


def _math_pair(row: Row, notes: Notes) -> tuple[Problem, str]:
    _require_response(row, MATH_NEEDS)
    problem = Problem(id=row.required_text("id", notes), text="", answer=row.required_text("gold", notes))
    return problem, row.text("response", notes) or ""


def _code_pair(row: Row, notes: Notes) -> tuple[Problem, str]:
    _require_response(row, CODE_NEEDS)
    problem = code_problem(row.required_text(_code_id_field(row), notes), _code_tests(row, notes))
    return problem, _unstripped(row, "response", notes)


def _code_id_field(row: Row) -> str:
    return "task_id" if is_blank(row.cell("id")) and not is_blank(row.cell("task_id")) else "id"


def _code_tests(row: Row, notes: Notes) -> CodeTests:
    tests_function = not is_blank(row.cell("test"))
    tests_program = any(not is_blank(cell) and cell != [] for cell in (row.cell("inputs"), row.cell("outputs")))
    if tests_function == tests_program:
        raise row.error(f"the row has {'both kinds of' if tests_function else 'no'} tests. {CODE_NEEDS}")
    return _function_tests(row, notes) if tests_function else _program_tests(row, notes)


def _function_tests(row: Row, notes: Notes) -> FunctionTests:
    entry_point = row.required_text("entry_point", notes)
    if not entry_point.isidentifier():
        raise row.error(f"{excerpt(entry_point)} is not a name. Give the name of a top-level function.", "entry_point")
    test = _unstripped(row, "test", notes)
    if fault := syntax_fault(test):
        raise row.error(f"the test is not valid Python: {fault}. Repair it.", "test")
    return FunctionTests(prompt=_unstripped(row, "prompt", notes), test=test, entry_point=entry_point)


def _program_tests(row: Row, notes: Notes) -> ProgramTests:
    inputs, outputs = _texts(row, "inputs", notes), _texts(row, "outputs", notes)
    if len(inputs) != len(outputs):
        raise row.error(f"inputs has {len(inputs)} items and outputs {len(outputs)}. Give one output for each input.")
    pairs = zip(inputs, outputs, strict=True)
    return ProgramTests(exchanges=tuple(Exchange(stdin=stdin, stdout=stdout) for stdin, stdout in pairs))


def _texts(row: Row, column: str, notes: Notes) -> list[str]:
    cell = row.cell(column)
    if not isinstance(cell, list) or not all(isinstance(item, str) for item in cell):
        raise row.error('expected a list with one string for each test. Write it like ["1 2\\n", "3 4\\n"].', column)
    # `as_text` empties a blank string, but a blank line is input too.
    return [row.as_text(item, column, notes) or item for item in cell]


def _unstripped(row: Row, column: str, notes: Notes) -> str:
    return row.as_text(row.cell(column), column, notes)
