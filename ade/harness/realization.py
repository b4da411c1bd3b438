"""Did training consume what the strategy prescribed? The engine's records are checked against a replay."""

import math
import random
from collections.abc import Iterator, Sequence
from statistics import fmean

from ade.errors import StrategyError
from ade.harness.groups import rewarded
from ade.records.jobs import GrpoJob, TrainResult
from ade.records.problems import Group
from ade.records.verdicts import RealizationCheck
from ade.scoring.algorithm_admission import algorithm_deviation
from ade.scoring.reward import RewardStrategy
from ade.scoring.reward_advantages import advantages
from ade.tasks.reward.probes import reads_process

MOST_GROUPS_REPLAYED = 512
TOLERANCE = 1e-5


def check_realization(job: GrpoJob, result: TrainResult, groups: Sequence[Group]) -> RealizationCheck:
    trained = rewarded(groups)
    if not trained:
        return RealizationCheck(verdict="unverified", reason="The engine recorded no rewarded group.")
    replayed = random.Random(job.seed).sample(trained, min(len(trained), MOST_GROUPS_REPLAYED))
    try:
        deviation = next(_schedule_deviations(job, groups), None) or next(_reward_deviations(job, replayed), None)
        if job.algorithm_source and not deviation:
            deviation = algorithm_deviation(job, result)
    except StrategyError as error:
        return RealizationCheck(verdict="unverified", reason=f"The strategy could not be run again. {error}")
    if deviation:
        return RealizationCheck(verdict="deviated", reason=deviation)
    if job.algorithm_source:
        held = "that were trained on. After the last update, the algorithm still gave the gradient that was admitted."
    else:
        held = "and advantages that were trained on."
    return RealizationCheck(
        verdict="verified",
        reason=f"All {len(job.schedule)} steps drew their scheduled problems, and {len(replayed)} of {len(trained)} "
        f"groups, rewarded again, gave the rewards {held}",
    )


def unjudged_share(job: GrpoJob, trained: Sequence[Group]) -> float | None:
    """Of the samples, those that the Judge gave no score. None where the reward does not depend on one."""
    if job.reward_source is None or not reads_process(
        job.reward_source, job.scoring, job.recipe.group_size, job.max_tokens
    ):
        return None
    return fmean(rollout.process is None for group in trained for rollout in group.rollouts)


def has_plain_advantages(job: GrpoJob, trained: Sequence[Group]) -> bool:
    for group in trained:
        plain = advantages([rollout.score for rollout in group.rollouts], job.recipe.std_floor)
        if any(abs((each.advantage or 0) - due) > TOLERANCE for each, due in zip(group.rollouts, plain, strict=True)):
            return False
    return True


def _schedule_deviations(job: GrpoJob, groups: Sequence[Group]) -> Iterator[str]:
    drawn: dict[int, set[str]] = {}
    for group in groups:
        drawn.setdefault(group.rollouts[0].step, set()).add(group.rollouts[0].problem_id)
    for step, batch in enumerate(job.schedule, start=1):
        consumed = drawn.pop(step, set())
        if missing := set(batch) - consumed:
            yield f"Step {step} did not draw the scheduled problem {min(missing)}."
        if (extra := consumed - set(batch)) and not job.recipe.dynamic_sampling:
            yield f"Step {step} drew {min(extra)}, which was not scheduled."
    if drawn:
        yield f"Step {min(drawn)} was trained, and is not in the schedule."


def _reward_deviations(job: GrpoJob, groups: Sequence[Group]) -> Iterator[str]:
    for group, rewards in zip(groups, _prescribed_rewards(job, groups), strict=True):
        for rollout, reward, advantage in zip(
            group.rollouts, rewards, advantages(rewards, job.recipe.std_floor), strict=True
        ):
            compared = [("reward", rollout.reward, reward)]
            # An algorithm's advantages depend on log-probs that are not kept, so they cannot be replayed.
            compared += [] if job.algorithm_source else [("advantage", rollout.advantage, advantage)]
            for name, used, due in compared:
                if used is None or not math.isclose(used, due, abs_tol=TOLERANCE):
                    yield (
                        f"At step {rollout.step}, sample {rollout.sample} of {rollout.problem_id} was trained with "
                        f"{name} {used}, where the strategy gives {due}."
                    )


def _prescribed_rewards(job: GrpoJob, groups: Sequence[Group]) -> Sequence[Sequence[float]]:
    if job.reward_source is None:
        return [[rollout.score for rollout in group.rollouts] for group in groups]
    with RewardStrategy(job.reward_source, job.scoring) as strategy:
        return strategy.rewards(groups)
