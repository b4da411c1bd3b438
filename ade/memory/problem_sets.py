"""A Run keeps its own copy of every problem set and pool, so that it resumes the same when the user's files change."""

import json
from collections.abc import Sequence

from pydantic import TypeAdapter

from ade.memory.files import Files
from ade.records.events import Evaluation, ProblemSetRef, RowsMeasured
from ade.records.problems import Metric, Problem, RowFeatures
from ade.records.trajectories import Trajectory

PROBLEMS = TypeAdapter(tuple[Problem, ...])
TRAJECTORIES = TypeAdapter(tuple[Trajectory, ...])
FEATURES = TypeAdapter(dict[str, RowFeatures])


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


def points(files: Files, evaluation: Evaluation, metric: Metric) -> list[float]:
    """Each problem's score, from 0 to 100."""
    if metric == "average":
        return [100 * (total / evaluation.samples) for total in json.loads(files.get(evaluation.correct))]
    return [100.0 * (count > 0) for count in json.loads(files.get(evaluation.passed or evaluation.correct))]


def store_features(files: Files, features: dict[str, RowFeatures]) -> str:
    return files.put(FEATURES.dump_json(features))


def load_features(files: Files, measured: RowsMeasured | None) -> dict[str, RowFeatures]:
    return FEATURES.validate_json(files.get(measured.blob)) if measured else {}
