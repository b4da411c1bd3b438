"""A Run keeps its own copy of every problem set and pool, so that it resumes the same when the user's files change."""

from collections.abc import Sequence

from pydantic import TypeAdapter

from ade.memory.files import Files
from ade.records.events import ProblemSetRef
from ade.records.problems import Problem
from ade.records.trajectories import Trajectory

PROBLEMS = TypeAdapter(tuple[Problem, ...])
TRAJECTORIES = TypeAdapter(tuple[Trajectory, ...])


def store_problems(files: Files, name: str, problems: Sequence[Problem]) -> ProblemSetRef:
    return ProblemSetRef(name=name, count=len(problems), blob=files.put(PROBLEMS.dump_json(tuple(problems))))


def load_problems(files: Files, problem_set: ProblemSetRef) -> tuple[Problem, ...]:
    return PROBLEMS.validate_json(files.get(problem_set.blob))


def store_trajectories(files: Files, trajectories: Sequence[Trajectory]) -> ProblemSetRef | None:
    if not trajectories:
        return None
    blob = files.put(TRAJECTORIES.dump_json(tuple(trajectories)))
    return ProblemSetRef(name="trajectories", count=len(trajectories), blob=blob)


def load_trajectories(files: Files, pool: ProblemSetRef | None) -> tuple[Trajectory, ...]:
    return TRAJECTORIES.validate_json(files.get(pool.blob)) if pool else ()
