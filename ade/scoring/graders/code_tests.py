"""The tests of a coding problem, which as JSON are its `answer`."""

import ast
import math
import re
import warnings
from decimal import Decimal

from pydantic import Field, TypeAdapter, ValidationError

from ade.errors import InputError
from ade.records.base import Record
from ade.records.problems import Problem

ROUNDED_DIGITS, CONTEST_ERROR = 6, 1e-6
"""An expected number with so many decimals was rounded, and contests allow it this error."""
FLOAT_ERROR = 1e-13
_SPACE = re.compile(r"(\s+)")
_NUMBER = re.compile(r"-?(?:0|[1-9]\d{0,99})(?:\.\d{1,99})?(?:e[-+]?\d{1,2})?")


class FunctionTests(Record):
    """HumanEval's fields. `test` defines `check(candidate)`, or calls `entry_point` itself."""

    prompt: str = ""
    test: str
    entry_point: str
    epilogue: str = Field(default="", description="Runs after the response, as to make a method the entry point.")

    helpers: tuple[str, ...] = Field(
        default=(), exclude_if=lambda names: not names, description="Other names of the response that `test` uses."
    )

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


def same_output(printed: str, expected: str) -> bool:
    """Space at the ends of lines is ignored, and a number with a decimal point counts by its value."""
    ours, theirs = ("\n".join(line.rstrip() for line in text.rstrip().split("\n")) for text in (printed, expected))
    if ours == theirs:
        return True
    words, wanted = _SPACE.split(ours), _SPACE.split(theirs)
    return len(words) == len(wanted) and all(map(_same_word, words, wanted))


def _same_word(word: str, wanted: str) -> bool:
    if word == wanted or "." not in word + wanted or not (_NUMBER.fullmatch(word) and _NUMBER.fullmatch(wanted)):
        return word == wanted
    if "." not in wanted:
        return Decimal(word) == Decimal(wanted)
    error = CONTEST_ERROR if len(wanted.partition(".")[2]) >= ROUNDED_DIGITS else 0
    return math.isclose(float(word), float(wanted), rel_tol=max(error, FLOAT_ERROR), abs_tol=error)


def parsed(source: str) -> ast.Module | None:
    with warnings.catch_warnings(action="ignore"):
        return None if syntax_fault(source) else ast.parse(source)


def syntax_fault(source: str) -> str | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse(source)
    except SyntaxError as error:
        return f"{error.msg} on its line {error.lineno}"
    except (ValueError, RecursionError, MemoryError):
        return "it holds a null character or is nested too deeply"
    return None
