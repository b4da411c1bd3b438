"""Coding problems from a file: their statements and solutions, with the tests that `code_layouts.py` finds."""

from collections.abc import Mapping

from ade.data.readers import problems
from ade.data.readers.code_layouts import TEST_COLUMNS, TESTS_NEEDED, code_tests, to_complete
from ade.data.readers.columns import Aliases, Columns, known_names
from ade.data.readers.dataset import Dataset, Notes, Reading
from ade.data.readers.lists import list_in
from ade.data.readers.rows import Row, is_blank, name_key
from ade.data.readers.table import Table
from ade.records.problems import Problem
from ade.scoring.graders.code_tests import CodeTests, FunctionTests, are_tests

ALIASES: Aliases = {
    **{field: problems.ALIASES[field] for field in ("id", "subject", "answer")},
    "text": [*problems.ALIASES["text"][:2], ["description"], *problems.ALIASES["text"][2:]],
    "solution": [["canonical_solution"], ["solution"], ["code"]],
    **{field: [] for field in ("tests", "test", "prompt", "inputs", "outputs")},
    "entry_point": [],
}
SECTIONS = {"input_format": "Input", "output_format": "Output", "note": "Note"}
"""Codeforces' data sets keep these parts of a statement apart."""
TEST_KEYS = frozenset(map(name_key, (*TEST_COLUMNS, "inputs")))


def read_code_problems(source: str, columns: Mapping[str, str], reading: Reading) -> Dataset[Problem]:
    """A file with no column of tests must have each problem's tests, as ADE writes them, for its answer."""
    table = Table(source, known_names(ALIASES, columns) | TEST_KEYS, reading)
    found, notes = Columns(table, ALIASES, columns), table.notes
    if found.choose("text") is None:
        raise found.missing("text")
    for field in ("id", "subject", "solution"):
        found.choose(field)
    filled = {name_key(name.partition(".")[0]) for name, is_filled in table.names.items() if is_filled}
    if not filled & TEST_KEYS and not columns.keys() & {"tests", "test", "inputs"}:
        found.choose("answer")
    chosen = found.chosen

    def problem(row: Row, row_id: str) -> Problem:
        text, answer = problems.asked(row, chosen, notes)[0], row.text(chosen.get("answer"), notes)
        if "answer" not in chosen:
            tests = code_tests(row, chosen, notes)
            text, answer = _statement(row, text, tests, notes), tests.model_dump_json()
        elif not answer or not are_tests(answer):
            raise row.error(f"the row has no tests. {TESTS_NEEDED}")
        subject = row.text(chosen.get("subject"), notes)
        return Problem(id=row_id, text=text, answer=answer, solution=_solution(row, chosen, notes), subject=subject)

    return table.read(chosen, problem)


def _statement(row: Row, text: str, tests: CodeTests, notes: Notes) -> str:
    """With all that a response needs to know, such as the name by which it will be called."""
    parts = [f"{title}\n{part}" for name, title in SECTIONS.items() if (part := row.text(name, notes))]
    if parts and "input_format" in row.cells and not is_blank(row.cell("examples")):
        shown = [each for each in list_in(row.cell("examples")) or () if isinstance(each, dict)]
        parts += [f"Example {side}\n{str(each.get(side)).rstrip()}" for each in shown for side in ("input", "output")]
    parts = [text, *(part for part in parts if part.partition("\n")[2] not in text)]
    if (starter := unstripped(row, "starter_code", notes)).strip() not in text:
        parts.append(to_complete(starter))
    if isinstance(tests, FunctionTests) and is_blank(row.cell("entry_point")) and not starter:
        example = next((line for line in tests.test.splitlines() if f"{tests.entry_point}(" in line), None)
        if example and f"{tests.entry_point}(" not in text:
            parts.append(f"Your code should pass tests like this one:\n{example.strip()}")
        elif not example and tests.entry_point not in text:
            parts.append(f"Name the function `{tests.entry_point}`.")
    return "\n\n".join(parts)


def _solution(row: Row, chosen: Mapping[str, str], notes: Notes) -> str | None:
    """As a whole response. HumanEval's is only the body, which goes on from the prompt."""
    code = unstripped(row, chosen["solution"], notes) if "solution" in chosen else ""
    if code[:1] in (" ", "\t"):
        code = unstripped(row, chosen["text"], notes) + code
    return None if not code.strip() else code if "```" in code else f"```python\n{code.rstrip()}\n```"


def unstripped(row: Row, column: str, notes: Notes) -> str:
    return row.as_text(row.cell(column), column, notes)
