"""Coding problems from a file: HumanEval's fields, or a program's inputs and outputs."""

from collections.abc import Mapping, Sequence

from ade.data.readers import problems
from ade.data.readers.columns import Aliases, Columns, known_names, row_ids
from ade.data.readers.dataset import Dataset, Notes
from ade.data.readers.lists import list_in
from ade.data.readers.rows import Row, excerpt, is_blank
from ade.data.readers.table import read_table
from ade.records.problems import Problem
from ade.scoring.graders.code_tests import CodeTests, FunctionTests, ProgramCase, ProgramTests, are_tests, syntax_fault

ALIASES: Aliases = {
    **{field: problems.ALIASES[field] for field in ("id", "text", "subject")},
    "solution": [["canonical_solution"], ["solution"]],
}
TESTS_NEEDED = "Each row needs either test and entry_point, or inputs and outputs."


def read_code_problems(source: str, columns: Mapping[str, str] = {}) -> Dataset[Problem]:
    """A file with neither `test` nor `inputs` must have each problem's tests, as JSON, for its answer."""
    notes = Notes()
    rows = read_table(source, known_names(problems.ALIASES, columns), notes)
    if all(is_blank(row.cell(name)) for row in rows for name in ("test", "inputs")):
        return _with_tests_for_answers(source, columns, rows)
    found = Columns(source, rows, ALIASES, columns)
    text = found.choose("text")
    if text is None:
        raise found.missing("text")
    subject, solution = found.choose("subject"), found.choose("solution")
    read = tuple(
        Problem(
            id=row_id,
            text=row.required_text(text, notes),
            answer=code_tests(row, notes).model_dump_json(),
            solution=_solution(row, text, solution, notes),
            subject=row.text(subject, notes),
        )
        for row, row_id in zip(rows, row_ids(rows, found.choose("id"), notes), strict=True)
    )
    return Dataset(source, read, tuple(row.place for row in rows), found.chosen, notes.sentences())


def _solution(row: Row, text: str, column: str | None, notes: Notes) -> str | None:
    """As a whole response. HumanEval's is only the body, which goes on from the prompt."""
    code = unstripped(row, column, notes) if column else ""
    if code[:1] in (" ", "\t"):
        code = unstripped(row, text, notes) + code
    return None if not code.strip() else code if "```" in code else f"```python\n{code.rstrip()}\n```"


def _with_tests_for_answers(source: str, columns: Mapping[str, str], rows: Sequence[Row]) -> Dataset[Problem]:
    found = Columns(source, rows, problems.ALIASES, columns)
    column = found.choose("answer")
    for row in rows:
        if column is None or not are_tests(row.text(column, Notes()) or ""):
            raise row.error(f"the row has no tests. {TESTS_NEEDED}")
    return problems.read_math_problems(source, columns)


def code_tests(row: Row, notes: Notes) -> CodeTests:
    tests_function = not is_blank(row.cell("test"))
    tests_program = any(
        not is_blank(cell) and list_in(cell) != [] for cell in (row.cell("inputs"), row.cell("outputs"))
    )
    if tests_function == tests_program:
        raise row.error(f"the row has {'both kinds of' if tests_function else 'no'} tests. {TESTS_NEEDED}")
    return _function_tests(row, notes) if tests_function else _program_tests(row, notes)


def _function_tests(row: Row, notes: Notes) -> FunctionTests:
    entry_point = row.required_text("entry_point", notes)
    if not entry_point.isidentifier():
        raise row.error(f"{excerpt(entry_point)} is not a name. Give the name of a top-level function.", "entry_point")
    test = unstripped(row, "test", notes)
    if fault := syntax_fault(test):
        raise row.error(f"the test is not valid Python: {fault}. Repair it.", "test")
    return FunctionTests(prompt=unstripped(row, "prompt", notes), test=test, entry_point=entry_point)


def _program_tests(row: Row, notes: Notes) -> ProgramTests:
    inputs, outputs = _texts(row, "inputs", notes), _texts(row, "outputs", notes)
    if len(inputs) != len(outputs):
        raise row.error(f"inputs has {len(inputs)} items and outputs {len(outputs)}. Give one output for each input.")
    pairs = zip(inputs, outputs, strict=True)
    return ProgramTests(exchanges=tuple(ProgramCase(stdin=stdin, stdout=stdout) for stdin, stdout in pairs))


def _texts(row: Row, column: str, notes: Notes) -> list[str]:
    cell = list_in(row.cell(column))
    if cell is None or not all(isinstance(item, str) for item in cell):
        raise row.error('expected a list with one string for each test. Write it like ["1 2\\n", "3 4\\n"].', column)
    # `as_text` empties a blank string, but a blank line is input too.
    return [row.as_text(item, column, notes) or str(item) for item in cell]


def unstripped(row: Row, column: str, notes: Notes) -> str:
    return row.as_text(row.cell(column), column, notes)
