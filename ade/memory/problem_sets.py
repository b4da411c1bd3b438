"""A Run keeps its own copy of every problem set, so that it resumes the same when the user's files change."""

from collections.abc import Sequence

from pydantic import TypeAdapter

from ade.memory.files import Files
from ade.records.events import ProblemSetRef
from ade.records.problems import Problem

PROBLEMS = TypeAdapter(tuple[Problem, ...])


def store_problems(files: Files, name: str, problems: Sequence[Problem]) -> ProblemSetRef:
    return ProblemSetRef(name=name, count=len(problems), blob=files.put(PROBLEMS.dump_json(tuple(problems))))


def load_problems(files: Files, problem_set: ProblemSetRef) -> tuple[Problem, ...]:
    return PROBLEMS.validate_json(files.get(problem_set.blob))
