"""From a step's scheduled problems to graded and rewarded groups with their advantages, whatever does the sampling."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack

from ade.engine.local.groups import DrawnGroup, DrawnStep
from ade.engine.spending import Spending
from ade.records.base import derive_seed
from ade.records.jobs import GrpoJob
from ade.records.problems import Group, Problem, Rollout
from ade.scoring.graders.registry import open_grader
from ade.scoring.judge.judges import process_scores
from ade.scoring.strategies.reward import RewardStrategy, advantages

RollOut = Callable[[int, list[Problem]], list[DrawnGroup]]
"""From a draw's number and its problems to their samples, as yet without rollouts. Draw 0 is the scheduled one."""


class Drawer:
    def __init__(self, job: GrpoJob, spending: Spending, resources: ExitStack) -> None:
        self._job = job
        self._recipe = job.recipe
        self._problems = {problem.id: problem for problem in job.problems}
        self._judge = resources.enter_context(spending.judge(job))
        self.grader = resources.enter_context(open_grader(job.scoring, self._judge))
        if job.reward_source is not None:
            self._strategy = resources.enter_context(RewardStrategy(job.reward_source, job.scoring))

    def draw(self, step: int, roll_out: RollOut) -> DrawnStep:
        drawn: list[DrawnGroup] = []
        canaries = 0
        for draw, problems in enumerate(self._draws(step)):
            groups = roll_out(draw, problems)
            self._grade(groups, step)
            canaries += self.grader.check_canaries(problems)  # Raises before a broken grader's zeros go further.
            self._reward(groups)
            drawn += groups
            if sum(group.has_spread for group in drawn) >= self._recipe.prompts_per_step:
                break
        trained = self._choose(drawn)
        self._credit(trained)
        return DrawnStep(drawn, trained, canaries)

    def _draws(self, step: int) -> Iterator[list[Problem]]:
        """The scheduled problems, then with dynamic sampling batches of others."""
        scheduled = self._job.schedule[step - 1]
        yield [self._problems[problem_id] for problem_id in scheduled]
        if self._recipe.dynamic_sampling:
            others = [problem for problem in self._problems.values() if problem.id not in scheduled]
            size = self._recipe.prompts_per_step
            count = min(len(others), size * (self._recipe.max_draws - 1))
            extra = random.Random(derive_seed(self._job.seed, "extra prompts", step)).sample(others, count)
            for start in range(0, count, size):
                yield extra[start : start + size]

    def _grade(self, groups: list[DrawnGroup], step: int) -> None:
        drawn = [(group, sample) for group in groups for sample in group.samples]
        grades = self.grader.grade([(group.problem, sample.text) for group, sample in drawn])
        for (group, sample), grade in zip(drawn, grades, strict=True):
            rollout = Rollout(
                step=step,
                problem_id=group.problem.id,
                sample=len(group.rollouts),
                text=sample.text,
                tokens=len(sample.exchange.response),
                truncated=sample.truncated,
                answer=grade.answer,
                correct=grade.correct,
                credit=grade.credit,
            )
            group.rollouts.append(rollout)

    def _reward(self, groups: list[DrawnGroup]) -> None:
        """A sample that could not be graded is no part of its group, and gets no reward."""
        groups = [group for group in groups if group.graded]
        rewards: Sequence[Sequence[float]]
        if self._job.reward_source is None:
            rewards = [[rollout.score for rollout in group.graded] for group in groups]
        else:
            graded = [(group, rollout) for group in groups for rollout in group.graded]
            scores = process_scores(self._judge, [(group.problem.text, rollout.text) for group, rollout in graded])
            for (group, rollout), process in zip(graded, scores, strict=True):
                group.note(rollout, process=process)
            limit = self._job.max_tokens
            asked = [Group(problem=each.problem.text, max_tokens=limit, rollouts=tuple(each.graded)) for each in groups]
            rewards = self._strategy.rewards(asked)
        for group, group_rewards in zip(groups, rewards, strict=True):
            for rollout, reward in zip(group.graded, group_rewards, strict=True):
                group.note(rollout, reward=reward)

    def _choose(self, drawn: list[DrawnGroup]) -> list[DrawnGroup]:
        """Dynamic sampling trains on the earliest groups with a spread, filled up with the earliest without."""
        if not self._recipe.dynamic_sampling:
            return drawn
        ranked = sorted(drawn, key=lambda group: not group.has_spread)
        for group in ranked[self._recipe.prompts_per_step :]:
            for rollout in group.graded:
                group.note(rollout, reward=None)
        return ranked[: self._recipe.prompts_per_step]

    def _credit(self, groups: list[DrawnGroup]) -> None:
        for group in groups:
            if rewards := [rollout.reward for rollout in group.rollouts if rollout.reward is not None]:
                for rollout, advantage in zip(group.graded, advantages(rewards, self._recipe.std_floor), strict=True):
                    group.note(rollout, advantage=advantage)
