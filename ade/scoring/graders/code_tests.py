"""The tests of a coding problem, which as JSON are its `answer`, and finding the code in a response."""

import ast
import re
import warnings

from pydantic import Field, TypeAdapter, ValidationError

from ade.errors import InputError
from ade.records.base import Record
from ade.records.problems import Problem
from ade.scoring.graders.answers import visible_text


class FunctionTests(Record):
    """HumanEval's fields. `test` defines `check(candidate)`, or calls `entry_point` itself."""

    prompt: str = ""
    test: str
    entry_point: str
    epilogue: str = Field(default="", description="Runs after the response, as to make a method the entry point.")

    def preamble(self) -> str:
        """The prompt as a module, for its imports and helpers. Empty if it is not Python."""
        for source in (self.prompt, f"{self.prompt}\n    pass"):
            if syntax_fault(source) is None:
                return source
        return ""


class ProgramCase(Record):
    stdin: str
    stdout: str


class ProgramTests(Record):
    exchanges: tuple[ProgramCase, ...] = Field(min_length=1)


CodeTests = FunctionTests | ProgramTests
_READER: TypeAdapter[CodeTests] = TypeAdapter(CodeTests)


def code_problem(problem_id: str, tests: CodeTests) -> Problem:
    return Problem(id=problem_id, text="", answer=tests.model_dump_json())


def read_tests(problem: Problem) -> CodeTests:
    try:
        return _READER.validate_json(problem.answer)
    except ValidationError as error:
        raise InputError(f'Problem {problem.id} has no tests for its answer. Read it with `grader="code"`.') from error


def are_tests(answer: str) -> bool:
    try:
        _READER.validate_json(answer)
    except ValidationError:
        return False
    return True


def syntax_fault(source: str) -> str | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse(source)
    except SyntaxError as error:
        return f"{error.msg} on its line {error.lineno}"
    except (ValueError, RecursionError, MemoryError):
        return "it holds a null character or is nested too deeply"
    return None


_FENCE = re.compile(r"( *+)(`{3,}+|~{3,}+)([^`]*+)")
# As in Markdown, a fence this much deeper than the opening one belongs to the code, in a docstring for example.
_NESTED_INDENT = 4


def extract_code(response: str) -> str | None:
    """The last closed fenced block; or else what follows an unclosed fence; or else the whole response."""
    lines = visible_text(response).replace("\r\n", "\n").split("\n")
    closed: list[str] | None = None
    opening: re.Match[str] | None = None
    block: list[str] = []
    for line in lines:
        fence = _FENCE.fullmatch(line)
        if opening is None:
            opening, block = fence, []
        elif fence and _closes(fence, opening):
            closed, opening = block, None
        else:
            block.append(line.removeprefix(opening[1]))
    if closed is not None:
        lines = closed
    elif opening:
        lines = block
    code = "\n".join(lines)
    return code if code.strip() else None


def _closes(fence: re.Match[str], opening: re.Match[str]) -> bool:
    indent, marks, label = fence.groups()
    return marks.startswith(opening[2]) and not label.strip() and len(indent) < len(opening[1]) + _NESTED_INDENT


def is_body(code: str) -> bool:
    """Whether the first statement is indented, so that the code can only be the rest of a function."""
    statements = (line for line in code.split("\n") if line.strip() and not line.lstrip().startswith("#"))
    return next(statements, "").startswith((" ", "\t"))
