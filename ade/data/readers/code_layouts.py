"""A coding problem's tests, from each of the layouts in which data sets keep them."""

import ast
import base64
import builtins
import json
import pickletools
import sys
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from ade.data.readers.dataset import Notes
from ade.data.readers.lists import list_in
from ade.data.readers.rows import Row, excerpt, is_blank, name_key, plain_value
from ade.scoring.graders.code_blocks import defined_by
from ade.scoring.graders.code_tests import CodeTests, FunctionTests, ProgramCase, ProgramTests, parsed, syntax_fault

TEST_COLUMNS = (
    *("test", "tests", "test_list", "test_code", "unit_tests", "test_cases"),
    "input_output",  # APPS
    *("public_test_cases", "private_test_cases"),  # LiveCodeBench
    *("public_tests", "private_tests", "generated_tests"),  # CodeContests
    *("verification_info", "official_tests"),  # open-r1
)
TESTS_NEEDED = "Each row needs either test and entry_point, or inputs and outputs. Map others with --column tests=NAME."
ASK_FOR_A_FUNCTION = "Complete this Python code, and give the whole of it in one fenced block."
LARGEST_UNPACKED = 1 << 30
TEXT_OPCODES = {"UNICODE", "SHORT_BINUNICODE", "BINUNICODE", "BINUNICODE8"}
FRAMING_OPCODES = {"PROTO", "FRAME", "MEMOIZE", "PUT", "BINPUT", "STOP"}
# LeetCode's solutions count on these without importing them. The last two undo what the others hide, such as `pow`.
STARRED = "string re datetime collections heapq bisect copy math random statistics itertools functools operator"
IMPORTS = "\n".join(
    [
        *(f"from {module} import *" for module in [*STARRED.split(), "builtins", "typing"]),
        f"import {', '.join(STARRED.split())}, io, json, sys",
        "sys.setrecursionlimit(50000)\n",
    ]
)
CHECK = """def check(candidate):
    for arguments, expected in json.loads({cases!r}):
        result = candidate(*arguments)
        assert result == expected or json.loads(json.dumps(result)) in {accepted}
"""
Case = tuple[Any, Any]


def code_tests(row: Row, chosen: Mapping[str, str], notes: Notes) -> CodeTests:
    """`chosen` may map `tests`, `entry_point`, `inputs` and `outputs`. Several columns of cases count together."""

    def column(field: str) -> str:
        return chosen.get(field, field)

    mapped = chosen.get("tests") or chosen.get("test")
    names = mapped.split("+") if mapped else TEST_COLUMNS
    cells = {name: cell for name in names if (cell := _whole(row, name)) not in (None, [], {})}
    pairs = {side: cell for side in ("inputs", "outputs") if (cell := _whole(row, column(side))) not in (None, [])}
    sources = {name: cell for name, cell in cells.items() if _is_source(cell)}
    if sources and pairs:
        raise row.error(f"the row has both kinds of tests. {TESTS_NEEDED}")
    if sources:
        return _source_tests(row, *next(iter(sources.items())), column, notes)
    if pairs:
        return _program_tests(row, _paired(row, pairs.get("inputs"), pairs.get("outputs"), column), notes)
    if not is_blank(row.cell("generated_checker")) or not is_blank(row.cell("interaction_format")):
        raise row.error("the problem is interactive, or needs a checker of its own. Remove the row.")
    found = [(case, method) for name, cell in cells.items() for case, method in _cases(row, name, cell)]
    if not found:
        raise row.error(f"the row has no tests. {TESTS_NEEDED}")
    metadata = _whole(row, "metadata")
    by_line = metadata.get("func_name") if isinstance(metadata, dict) else None
    if not (method := by_line or found[0][1] or row.text(chosen.get("entry_point"), notes)):
        return _program_tests(row, [(_joined(given), _joined(due)) for (given, due), _ in found], notes)
    try:
        calls = [arguments_by_line(*case) if isinstance(case[0], str) else case for case, _ in found]
        return call_tests(method, calls, may_be_wrapped=not by_line)
    except (ValueError, TypeError, RecursionError) as error:
        raise row.error("a test's function, arguments or result cannot be read. Write them as JSON.") from error


def call_tests(method: str, calls: Sequence[Case], may_be_wrapped: bool = False) -> FunctionTests:
    """APPS keeps many results in a list of one, and its runner accepts either."""
    if not str(method).isidentifier() or not all(isinstance(arguments, list) for arguments, _ in calls):
        raise ValueError("not a call")
    accepted = "[expected]"
    if may_be_wrapped and all(isinstance(result, list) and len(result) == 1 for _, result in calls):
        accepted = "[expected, *expected]"
    test = CHECK.format(cases=json.dumps(calls, separators=(",", ":")), accepted=accepted)
    return FunctionTests(prompt=IMPORTS, test=test, entry_point=method)


def arguments_by_line(given: str, due: object) -> Case:
    """LiveCodeBench has one argument on each line, as JSON."""
    return [json.loads(line) for line in given.strip().split("\n")], json.loads(due) if isinstance(due, str) else due


def to_complete(code: str) -> str:
    return f"{ASK_FOR_A_FUNCTION}\n\n```python\n{code.strip(chr(10))}\n```"


def unpacked(stored: str) -> str:
    """JSON, or that JSON pickled, compressed and written in base 64. Raises `ValueError`."""
    if stored.lstrip().startswith("["):
        return stored
    try:
        return _pickled_text(zlib.decompressobj().decompress(base64.b64decode(stored), LARGEST_UNPACKED))
    except zlib.error as error:
        raise ValueError(error) from error


def _pickled_text(pickled: bytes) -> str:
    """Reads the opcodes without running them: loading a pickle would run whatever its author likes."""
    contents = [
        (code.name, value) for code, value, _ in pickletools.genops(pickled) if code.name not in FRAMING_OPCODES
    ]
    match contents:
        case [(name, str(text))] if name in TEXT_OPCODES:
            return text
    raise ValueError("the pickle holds something other than one text")


def _whole(row: Row, name: str) -> Any:
    """A cell with its nested objects whole, and with JSON that is written out as text read."""
    cell = next((value for key, value in row.record.items() if name_key(key) == name_key(name)), None)
    cell = row.cell(name) if cell is None else cell
    if is_blank(cell) or not isinstance(cell, str):
        return None if is_blank(cell) else plain_value(cell)
    try:
        if name_key(name) == "privatetestcases" or cell.lstrip().startswith(('{"', "{}", "{\n")):
            return json.loads(cell if cell.lstrip().startswith("{") else unpacked(cell))
    except (ValueError, RecursionError) as error:
        raise row.error("this begins like JSON, but cannot be read. Repair or remove the row.", name) from error
    return cell if (items := list_in(cell)) is None else items


def _is_source(cell: object) -> bool:
    return isinstance(cell, str) or (isinstance(cell, list) and all(isinstance(item, str) for item in cell))


def _cases(row: Row, name: str, cell: Any) -> Iterator[tuple[Case, str | None]]:
    """Each with the function that it calls, if it names one."""
    match cell:
        case {"test_cases": inner}:
            yield from _cases(row, name, inner or [])
        case {"inputs": list(given), "outputs": list(due)} | {"input": list(given), "output": list(due)} if len(
            given
        ) == len(due):
            yield from ((case, cell.get("fn_name")) for case in zip(given, due, strict=True))
        case list() if all(isinstance(each, dict) and each.keys() >= {"input", "output"} for each in cell):
            yield from (((each["input"], each["output"]), each.get("fn_name")) for each in cell)
        case _:
            raise row.error('expected tests like [{"input": "1 2\\n", "output": "3\\n"}]. Write them so.', name)


def _joined(text: object) -> object:
    """APPS gives some texts as their lines."""
    return "\n".join(text) if isinstance(text, list) and all(isinstance(line, str) for line in text) else text


def _paired(row: Row, inputs: object, outputs: object, column: Callable[[str], str]) -> list[Case]:
    for side, cell in (("inputs", inputs), ("outputs", outputs)):
        if not isinstance(cell, list) or not all(isinstance(item, str) for item in cell):
            raise row.error('expected a list with one string for each test. Write it like ["1 2\\n"].', column(side))
    assert isinstance(inputs, list) and isinstance(outputs, list)
    if len(inputs) != len(outputs):
        raise row.error(f"inputs has {len(inputs)} items and outputs {len(outputs)}. Give one output for each input.")
    return list(zip(inputs, outputs, strict=True))


def _program_tests(row: Row, cases: Sequence[Case], notes: Notes) -> ProgramTests:
    def text(value: object) -> str:
        # `as_text` empties a blank string, but a blank line is input too.
        return row.as_text(value, "tests", notes) or str(value or "")

    return ProgramTests(exchanges=tuple(ProgramCase(stdin=text(given), stdout=text(due)) for given, due in cases))


def _source_tests(row: Row, name: str, cell: Any, column: Callable[[str], str], notes: Notes) -> FunctionTests:
    """HumanEval's one text, or MBPP's list of assertions with their set-up."""
    lines = [cell] if isinstance(cell, str) else cell
    setup = [*(_whole(row, "test_imports") or ()), row.text("test_setup_code", notes) or ""]
    test = row.as_text("\n".join([*filter(None, map(str, setup)), *lines]), name, notes)
    if not (module := parsed(test)):
        raise row.error(f"the test is not valid Python: {syntax_fault(test)}. Repair it.", name)
    if entry_point := row.text(column("entry_point"), notes):
        if not entry_point.isidentifier():
            cure = "Give the name of a top-level function."
            raise row.error(f"{excerpt(entry_point)} is not a name. {cure}", column("entry_point"))
        prompt = row.as_text(row.cell(column("prompt")), column("prompt"), notes)
        return FunctionTests(prompt=prompt, test=test, entry_point=entry_point)
    solution = parsed(row.text(column("solution"), notes) or "")
    free = _free_names(module, solution)
    modules = [each for each in free if each in sys.stdlib_module_names and f"{each}." in test]
    if not (own := [each for each in free if each not in modules]):
        raise row.error("the value is missing or empty. Fill it in, or remove the row.", column("entry_point"))
    imports = "".join(f"import {each}\n" for each in modules)
    return FunctionTests(test=imports + test, entry_point=own[0], helpers=tuple(own[1:]))


def _free_names(test: ast.Module, solution: ast.Module | None) -> list[str]:
    """What the test uses and does not define. The outermost name of the last assertion comes first."""
    nodes = [node for statement in reversed(test.body) for node in ast.walk(statement)]
    bound = {name for node in nodes if isinstance(node, ast.stmt) for name in defined_by(node)}
    bound |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    bound |= {node.id for node in nodes if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load)}
    solved = {each.name for each in solution.body if isinstance(each, ast.FunctionDef)} if solution else set()
    used = dict.fromkeys(node.id for node in nodes if isinstance(node, ast.Name))
    return [name for name in used if name not in bound and (name in solved or not hasattr(builtins, name))]
