"""The validity table: whether a training was healthy enough for its score to mean anything."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, median

from ade.records.jobs import SftStep, StepMetrics
from ade.records.problems import Group
from ade.records.verdicts import CANARY_ROW, Light, ValidityRow

QUIET_ENTROPY = 1e-3


@dataclass(frozen=True)
class Limits:
    """Where a measure turns amber and red. When `red` is below `amber`, lower is worse."""

    name: str
    amber: float
    red: float
    likely_cause: str

    def row(self, value: float | None, reading: str) -> ValidityRow:
        if value is None:
            return self.unchecked("no step had a sample to learn from")
        sign = 1 if self.red > self.amber else -1
        light: Light = (
            "red" if sign * value > sign * self.red else "amber" if sign * value > sign * self.amber else "green"
        )
        return self.lit(light, reading.format(value))

    def unchecked(self, reason: str) -> ValidityRow:
        return ValidityRow(name=self.name, light="not_checked", reading=reason, likely_cause=None)

    def lit(self, light: Light, reading: str) -> ValidityRow:
        cause = None if light == "green" else self.likely_cause
        return ValidityRow(name=self.name, light=light, reading=reading, likely_cause=cause)


KL = Limits("KL", 0.5, 2.0, "The policy ran far from its start: lower grpo.learning_rate or raise grpo.kl_weight.")
COLLAPSE = Limits(
    "entropy",
    0.2,
    0.05,
    "The policy collapsed onto a few outputs: lower grpo.learning_rate or raise grpo.entropy_bonus.",
)
DIVERGENCE = Limits(
    "entropy", 2.0, 4.0, "The policy is turning into noise: lower grpo.learning_rate or grpo.entropy_bonus."
)
GRADIENT = Limits(
    "gradient norm",
    10.0,
    100.0,
    "The gradient vanished, spiked or overflowed: check the reward spread, and lower grpo.learning_rate.",
)
GAP = Limits(
    "log-prob gap", 0.02, 0.1, "The sampler and the trainer disagree: their precision, temperature or tokens differ."
)
TRUNCATED = Limits("truncation", 0.15, 0.5, "Responses run out of room before they answer: raise max_tokens.")
SPREADS = Limits(
    "reward spread",
    0.3,
    0.1,
    "Siblings get equal rewards, so there is nothing to learn: the problems are too hard or too easy.",
)
DEGENERATE = Limits(
    "loops or empty",
    0.1,
    0.25,
    "The model repeats itself or stops at once: check the prompt, and what the reward pays.",
)
MASKED = Limits(
    "masked samples",
    0.0,
    0.05,
    "The grader or the environment keeps dying: check the machine's memory, and any tool that may hang.",
)
UNJUDGED = Limits(
    "Judge unavailable",
    0.1,
    0.5,
    "The reward reads the Judge, which gave no score: the built-in one reads only plain sums. Give --judge a model.",
)
# Never red: to rank wrong responses is the very point of some rewards.
ALL_WRONG = Limits(
    "all-wrong groups",
    0.1,
    math.inf,
    "Wrong responses are pushed up there, by the shaping alone: check that it favours those nearer the truth.",
)
CANARY = Limits(CANARY_ROW, 0, 0, "The grader got a known answer wrong: check it before trusting any score.")


def validity_table(steps: Sequence[StepMetrics], canary_misses: int) -> tuple[ValidityRow, ...]:
    # A fault that grows during training would hide in a mean over all steps.
    late = steps[-max(len(steps) // 4, 2) :]
    return (
        KL.row(max(_measured(step.kl for step in steps), default=None), "at most {:.3f} a token"),
        _entropy(_measured(step.entropy for step in steps)),
        gradient_row(GRADIENT, steps),
        GAP.row(max(_measured(step.logprob_gap for step in steps), default=None), "at most {:.1e}"),
        TRUNCATED.row(fmean(step.truncated for step in late), "{:.1%} of late responses"),
        SPREADS.row(fmean(step.spread for step in steps), "{:.1%} of groups"),
        DEGENERATE.row(fmean(step.degenerate for step in late), "{:.1%} of late responses"),
        MASKED.row(fmean(step.masked for step in steps), "{:.1%} of samples"),
        canary_row(sum(step.canaries for step in steps), canary_misses),
    )


def _entropy(values: Sequence[float]) -> ValidityRow:
    if not values:
        return COLLAPSE.row(None, "")
    ratio = max(values[-1], QUIET_ENTROPY) / max(values[0], QUIET_ENTROPY)
    return (COLLAPSE if ratio < 1 else DIVERGENCE).row(ratio, f"from {values[0]:.3f} to {values[-1]:.3f}")


def gradient_row(limits: Limits, steps: Sequence[StepMetrics | SftStep]) -> ValidityRow:
    if broken := sum(step.skipped == "non_finite" for step in steps):
        return limits.lit("red", f"not finite in {broken} of {len(steps)} updates, which were skipped")
    norms = [norm for norm in _measured(step.grad_norm for step in steps) if norm > 0]
    if not norms:
        return limits.lit("red", "zero in every update")
    return limits.row(max(norms) / median(norms), f"median {median(norms):.3g}, at most {max(norms):.3g}")


def all_wrong_row(trained: Sequence[Group]) -> ValidityRow:
    pushes = [(group, sum(abs(each.advantage or 0) * each.tokens for each in group.rollouts)) for group in trained]
    if not (total := sum(push for _, push in pushes)):
        return ALL_WRONG.unchecked("no sample had an advantage")
    wrong = [push for group, push in pushes if group.kind == "all_wrong" and push]
    return ALL_WRONG.row(sum(wrong) / total, f"{{:.1%}} of the update, from {len(wrong)} of {len(trained)} groups")


def canary_row(passed: int, missed: int) -> ValidityRow:
    if missed:
        return CANARY.lit("red", f"{missed} missed; training paused and went on from its last checkpoint")
    return CANARY.lit("green", f"{passed} known answers graded right") if passed else CANARY.unchecked("none was asked")


def _measured(values: Iterable[float | None]) -> list[float]:
    return [value for value in values if value is not None]
