"""Reading a file of problems in the layouts that its grader takes."""

from collections.abc import Callable, Mapping
from functools import partial
from os import PathLike, fspath

from ade.data.readers.choice_problems import read_choice_problems
from ade.data.readers.code_problems import read_code_problems
from ade.data.readers.dataset import Dataset, Reading
from ade.data.readers.environment_rows import read_environment_rows
from ade.data.readers.judged_problems import read_judged_problems
from ade.data.readers.problems import read_math_problems
from ade.data.readers.text_problems import read_text_problems
from ade.errors import InputError, unknown
from ade.records.problems import Problem
from ade.records.recipe import GraderKind

_READERS: dict[GraderKind, Callable[[str, Mapping[str, str], Reading], Dataset[Problem]]] = {
    "math": read_math_problems,
    "exact": partial(read_text_problems, grader="exact"),
    "json": partial(read_text_problems, grader="json"),
    "custom": partial(read_text_problems, grader="custom"),
    "code": read_code_problems,
    "choice": read_choice_problems,
    "judge": read_judged_problems,
    "environment": read_environment_rows,
}


def read_problems(
    source: str | PathLike[str],
    columns: Mapping[str, str] = {},
    *,
    grader: GraderKind = "math",
    encoding: str | None = None,
    skip_bad_rows: bool = False,
) -> Dataset[Problem]:
    """`columns` maps a field to a column of the file; the rest are found by name."""
    return problems_in(fspath(source), columns, grader, Reading(encoding, skip_bad_rows))


def problems_in(source: str, columns: Mapping[str, str], grader: GraderKind, reading: Reading) -> Dataset[Problem]:
    if grader not in _READERS:
        raise InputError(unknown("grader", grader, _READERS))
    return _READERS[grader](source, columns, reading)
