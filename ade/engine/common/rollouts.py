"""From a step's scheduled problems to graded and rewarded groups with their advantages, whatever samples them."""

import math
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from ade.engine.common.responses import Spending, grades_of
from ade.engine.common.tokens import Sample
from ade.records.base import derive_seed
from ade.records.jobs import GrpoJob, StepMetrics
from ade.records.problems import Group, Problem, Rollout
from ade.scoring.graders.registry import open_grader
from ade.scoring.judge.judges import process_scores
from ade.scoring.judge.work import degenerate, loops
from ade.scoring.strategies.reward import RewardStrategy, advantages


@dataclass
class DrawnGroup:
    """The siblings of one prompt. `rollouts[i]` is the record of `samples[i]`."""

    problem: Problem
    samples: list[Sample]
    rollouts: list[Rollout]

    @property
    def graded(self) -> list[Rollout]:
        return [rollout for rollout in self.rollouts if rollout.correct is not None]

    @property
    def has_spread(self) -> bool:
        return len({rollout.reward for rollout in self.graded}) > 1

    def note(self, rollout: Rollout, **fields: object) -> None:
        self.rollouts[rollout.sample] = rollout.model_copy(update=fields)


@dataclass(frozen=True)
class DrawnStep:
    groups: list[DrawnGroup]
    trained: list[DrawnGroup]
    """All of the groups, unless dynamic sampling drew more than a step trains on."""
    canaries: int

    @property
    def rollouts(self) -> list[Rollout]:
        return [rollout for group in self.groups for rollout in group.rollouts]


def credited(groups: Sequence[DrawnGroup]) -> list[tuple[Sample, float]]:
    """Each sample that has an advantage, with it."""
    rows = [(group.samples[rollout.sample], rollout.advantage) for group in groups for rollout in group.rollouts]
    return [(sample, advantage) for sample, advantage in rows if advantage is not None]


@dataclass(frozen=True)
class Measures:
    """Means over the tokens that carry a loss; NaN where there is none."""

    loss: float = math.nan
    kl: float = math.nan
    entropy: float = math.nan
    logprob_gap: float = math.nan


@dataclass(frozen=True)
class Update:
    measures: Measures
    grad_norm: float
    skipped: Literal["nothing_to_learn", "non_finite"] | None

    @classmethod
    def without_gradient(cls, measures: Measures, groups: Sequence[DrawnGroup]) -> "Update":
        """The optimizer must sit out: a step on no gradient would still move the weights, by momentum and decay."""
        if math.isinf(measures.loss):
            return cls(measures, grad_norm=math.nan, skipped="non_finite")
        return cls(measures, 0.0 if any(group.graded for group in groups) else math.nan, skipped="nothing_to_learn")


def step_metrics(step: int, drawn: DrawnStep, update: Update, seconds: float) -> StepMetrics:
    """What describes the model covers every drawn group, so dynamic sampling does not bias it."""
    rollouts = drawn.rollouts
    return StepMetrics(
        step=step,
        accuracy=_mean(rollout.score for group in drawn.groups for rollout in group.graded),
        reward=_mean(rollout.reward for rollout in rollouts),
        loss=_finite(update.measures.loss),
        kl=_finite(update.measures.kl),
        entropy=_finite(update.measures.entropy),
        grad_norm=_finite(update.grad_norm),
        logprob_gap=_finite(update.measures.logprob_gap),
        tokens=fmean(rollout.tokens for rollout in rollouts),
        truncated=fmean(rollout.truncated for rollout in rollouts),
        degenerate=fmean(map(_is_degenerate, rollouts)),
        masked=fmean(rollout.correct is None for rollout in rollouts),
        spread=fmean(group.has_spread for group in drawn.trained),
        groups_drawn=len(drawn.groups),
        canaries=drawn.canaries,
        skipped=update.skipped,
        seconds=seconds,
    )


def _is_degenerate(rollout: Rollout) -> bool:
    """An episode's calls repeat each other by nature, and have a validity row of their own."""
    turns = rollout.episode.turns if rollout.episode else ()
    return any(loops(turn.text) for turn in turns) if turns[1:] else degenerate(rollout.text)


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None


RollOut = Callable[[int, list[Problem]], list[DrawnGroup]]
"""From a draw's number and its problems to their samples, as yet without rollouts. Draw 0 is the scheduled one."""


class RolloutCollector:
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
        grades = grades_of(self.grader, [(group.problem, sample.text, sample.episode) for group, sample in drawn])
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
                episode=sample.episode,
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
            given = self._shuffled(group, group_rewards) if self._job.placebo else group_rewards
            for rollout, reward in zip(group.graded, given, strict=True):
                group.note(rollout, reward=reward)

    def _shuffled(self, group: DrawnGroup, rewards: Sequence[float]) -> list[float]:
        """The shaping keeps its size and its sign, and no longer says anything of the response that gets it."""
        by_outcome: dict[float, list[float]] = {}
        for rollout, reward in zip(group.graded, rewards, strict=True):
            by_outcome.setdefault(rollout.score, []).append(reward)
        dice = random.Random(derive_seed(self._job.seed, "placebo", group.graded[0].step, group.problem.id))
        for alike in by_outcome.values():
            dice.shuffle(alike)
        return [by_outcome[rollout.score].pop() for rollout in group.graded]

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
