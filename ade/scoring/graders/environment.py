"""The grader of a Run whose environment gives the reward. An episode comes with that, so nothing is left to grade."""

from collections.abc import Sequence

from ade.errors import InputError
from ade.records.problems import Problem
from ade.scoring.graders.grades import Grade, Grader


class EnvironmentGrader(Grader):
    def grade(self, pairs: Sequence[tuple[Problem, str]]) -> list[Grade]:
        if pairs:
            raise InputError("Only an episode has an environment's reward. Give --environment, or another --grader.")
        return []

    def check_canaries(self, problems: Sequence[Problem]) -> int:
        """No right episode is known."""
        return 0

    def close(self) -> None:
        pass
