"""What a Run trains on: problems for GRPO, or trajectories for SFT."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ade.data.readers.trajectories import problem_id_of
from ade.records.problems import Problem, RowFeatures, Trajectory, Turn
from ade.records.recipe import GraderKind
from ade.scoring.graders.registry import training_target
from ade.tasks.contract import Pool


@dataclass(frozen=True)
class TrainingData:
    problems: tuple[Problem, ...] = ()
    trajectories: tuple[Trajectory, ...] = ()

    @property
    def answers(self) -> list[str]:
        return [each.answer for each in self.problems] + [each.turns[-1].text for each in self.trajectories]

    def targets(self, grader: GraderKind) -> tuple[Trajectory, ...]:
        """As conversations, for their replies to be measured. A problem with no reference response has none."""
        answered = [each for each in self.problems if training_target(each, grader)]
        return self.trajectories or as_trajectories(answered, grader)

    def pool(self, tokens: Mapping[str, int], features: Mapping[str, RowFeatures] = {}) -> Pool:
        """`tokens` has an entry for each problem or trajectory that fits."""
        problems = tuple(each for each in self.problems if each.id in tokens)
        return Pool(problems, tokens, tuple(each for each in self.trajectories if each.id in tokens), features)


def as_trajectories(problems: Sequence[Problem], grader: GraderKind) -> tuple[Trajectory, ...]:
    """Each problem must have a `training_target`."""
    return tuple(
        Trajectory(
            id=each.id,
            problem_id=problem_id_of(each.text),
            turns=(Turn(role="user", text=each.text), Turn(role="assistant", text=training_target(each, grader) or "")),
            domain=each.subject,
            difficulty=None if each.level is None else str(each.level),
        )
        for each in problems
    )
