"""Did training consume what the strategy prescribed? The engine's records are checked against a replay."""

import math
import random
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from statistics import fmean

from ade.episodes.replay import episodes_of, replay_fault
from ade.errors import StrategyError
from ade.records.jobs import Consumed, GrpoJob, SftJob, TrainResult
from ade.records.problems import Group, Problem, Rollout
from ade.records.verdicts import RealizationCheck
from ade.scoring.strategies.algorithm_admission import algorithm_deviation
from ade.scoring.strategies.reward import RewardStrategy, advantages
from ade.tasks.reward.probes import reads_process


def groups_of(rollouts: Sequence[Rollout], problems: Sequence[Problem], max_tokens: int) -> list[Group]:
    texts = {problem.id: problem.text for problem in problems}
    siblings: dict[tuple[int, str], list[Rollout]] = {}
    for rollout in rollouts:
        siblings.setdefault((rollout.step, rollout.problem_id), []).append(rollout)
    return [
        Group(problem=texts[problem_id], max_tokens=max_tokens, rollouts=tuple(members))
        for (_, problem_id), members in siblings.items()
    ]


def rewarded(groups: Sequence[Group]) -> list[Group]:
    """Without the samples that were left out of the loss, and the groups that this leaves empty."""
    kept = [(group, tuple(each for each in group.rollouts if each.reward is not None)) for group in groups]
    return [group.model_copy(update={"rollouts": rollouts}) for group, rollouts in kept if rollouts]


MOST_GROUPS_REPLAYED = 512
TOLERANCE = 1e-5


def check_realization(job: GrpoJob, result: TrainResult, groups: Sequence[Group]) -> RealizationCheck:
    trained = rewarded(groups)
    if not trained:
        return RealizationCheck(verdict="unverified", reason="The engine recorded no rewarded group.")
    replayed = random.Random(job.seed).sample(trained, min(len(trained), MOST_GROUPS_REPLAYED))
    try:
        deviation = next(_schedule_deviations(job, groups), None) or next(_reward_deviations(job, replayed), None)
        if job.scoring.environment.name and not deviation:
            played = episodes_of(job.problems, [each for group in replayed for each in group.rollouts])
            deviation = replay_fault(played, job.scoring, job.prompting.harness)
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
    held += " Episodes that were played again got the same results." * bool(job.scoring.environment.name)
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


def check_sft_realization(job: SftJob, consumed: Sequence[Consumed], lengths: Mapping[str, int]) -> RealizationCheck:
    """`lengths` are those that the Run measured before any training."""
    if not consumed:
        return RealizationCheck(verdict="unverified", reason="The engine recorded no trajectory.")
    if deviation := next(chain(_id_deviations(job, consumed), _token_deviations(job, consumed, lengths)), None):
        return RealizationCheck(verdict="deviated", reason=deviation)
    epochs = len({each.epoch for each in consumed})
    reason = f"Each of {epochs} epochs trained on exactly the {len(job.trajectories)} selected trajectories, whole."
    return RealizationCheck(verdict="verified", reason=reason)


def _id_deviations(job: SftJob, consumed: Sequence[Consumed]) -> Iterator[str]:
    selected = Counter(each.id for each in job.trajectories)
    epochs: dict[int, Counter[str]] = {}
    for each in consumed:
        epochs.setdefault(each.epoch, Counter())[each.trajectory_id] += 1
    for epoch, trained in epochs.items():
        if extra := trained - selected:
            fault = "more often than it was selected" if min(extra) in selected else "which was not selected"
            yield f"Epoch {epoch} trained on {min(extra)}, {fault}."
        if missing := selected - trained:
            yield f"Epoch {epoch} left out the selected trajectory {min(missing)}."
    recipe = job.recipe
    fewest = min(recipe.epochs, recipe.patience + 1) if recipe.patience else recipe.epochs
    if not fewest <= len(epochs) <= recipe.epochs:
        yield f"Training ran for {len(epochs)} epochs, where the recipe has {recipe.epochs}."


def _token_deviations(job: SftJob, consumed: Sequence[Consumed], lengths: Mapping[str, int]) -> Iterator[str]:
    # A chat template may shorten earlier replies, so several together can outnumber the measured length.
    one_reply = {each.id for each in job.trajectories if sum(turn.role == "assistant" for turn in each.turns) == 1}
    first_counts: dict[str, int] = {}
    for each in consumed:
        name, length = each.trajectory_id, lengths[each.trajectory_id]
        if each.truncated:
            yield f"Step {each.step} trained on only a part of {name}."
        if each.length not in (None, length):
            yield f"Step {each.step} read {name} as {each.length} tokens, and the Run measured {length}."
        if not each.tokens:
            yield f"Step {each.step} put a loss on no token of {name}."
        if name in one_reply and each.tokens >= length:
            yield f"Step {each.step} put a loss on {each.tokens} tokens of {name}, which has {length} with its prompt."
        if each.tokens != (first := first_counts.setdefault(name, each.tokens)):
            yield f"Step {each.step} put a loss on {each.tokens} tokens of {name}, and an earlier one on {first}."
