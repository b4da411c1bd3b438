"""An environment's problems as the model will read them, and its rewards as scores."""

import math
from collections.abc import Sequence

from ade.episodes.environment import Request
from ade.episodes.opening import open_environment
from ade.errors import InputError, JobFailed
from ade.records.problems import Problem
from ade.records.recipe import Scoring

AT_ONCE = 8
TRIED_TWICE = 32
SEEDING = (
    "ADE seeds `random` and `numpy.random`, and passes `seed` to a `reset` that takes it. Use no other "
    "chance and no clock."
)


def opened(problems: Sequence[Problem], scoring: Scoring) -> tuple[Problem, ...]:
    """Each with what `reset` adds to its text. Raises `InputError` if the environment cannot be trusted with them."""
    name, found = scoring.environment.name, []
    with open_environment(scoring) as environment:
        replies = environment.play([Request(each, answer="") for each in problems], AT_ONCE)
        again = environment.play([Request(each, answer="") for each in problems[:TRIED_TWICE][::-1]], AT_ONCE)[::-1]
    for problem, reply in zip(problems, replies, strict=True):
        if reply.lost:
            raise InputError(f"The environment cannot begin and score problem {problem.id}. {reply.lost}")
        if not (text := problem.text + (reply.opening or "")).strip():
            raise InputError(
                f"{name} gives problem {problem.id} no text. Have `reset` return it, or give the row a `prompt`."
            )
        found.append(problem.model_copy(update={"text": text}))
    for problem, first, second in zip(problems, replies, again, strict=False):
        if first != second:
            both = f"{(first.opening or '')[:80]!r} and {(second.opening or second.lost or '')[:80]!r}"
            raise InputError(
                f"{name} gives two results for one seed: problem {problem.id} began with {both}. {SEEDING}"
            )
    try:
        idle = [scaled(reply.reward, scoring) for reply in replies]
    except JobFailed as error:
        raise InputError(str(error)) from error
    if set(idle) == {1}:
        raise InputError(f"{name} gives its highest reward to an episode in which nothing is done. Mend `get_reward`.")
    return tuple(found)


def scaled(reward: float | None, scoring: Scoring) -> float | None:
    """From 0 to 1. None where another grader scores the final answer."""
    if scoring.grader.kind != "environment":
        return None
    low, high = scoring.environment.rewards
    if reward is None or not math.isfinite(reward):
        raise JobFailed(
            "model", f"{scoring.environment.name} gave the reward {reward}. Have `get_reward` return a number."
        )
    if not low <= round(reward, 9) <= high:
        cure = (
            f"Give its range, as in --set 'scoring.environment.rewards=[{min(low, reward):g}, {max(high, reward):g}]'"
        )
        raise JobFailed(
            "model", f"{scoring.environment.name} gave the reward {reward:g}, outside {low:g} to {high:g}. {cure}."
        )
    return min(max((reward - low) / (high - low), 0.0), 1.0)
