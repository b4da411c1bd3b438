"""The tests of a coding problem. As JSON, they are the problem's `answer`."""

import ast
import warnings

from pydantic import Field, TypeAdapter, ValidationError

from ade.errors import InputError
from ade.records.base import Record
from ade.records.problems import Problem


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
