"""The problems of a test bed, split by their use."""

from dataclasses import dataclass

from ade.records.problems import Problem


@dataclass(frozen=True)
class ProblemSets:
    train: tuple[Problem, ...]
    in_loop: tuple[Problem, ...]
    held_out: dict[str, tuple[Problem, ...]]
