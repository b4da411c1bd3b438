"""The algorithm contract: a strategy turns one update's rewards and log-probs into advantages, a loss, or both."""

import math
from collections.abc import Sequence
from importlib.resources import files
from statistics import fmean, stdev
from string import Template

import numpy as np
from scipy.special import stdtrit

from ade.records.base import digest_of
from ade.records.config import RunConfig
from ade.records.evidence import Fields, Table
from ade.records.jobs import TrainResult
from ade.records.problems import Group
from ade.records.recipe import Binding, Grpo, GrpoBinding
from ade.records.verdicts import Interval, Realization
from ade.scoring.strategies.algorithm import MOST_COMPONENTS, Gradient, grpo_gradient
from ade.scoring.strategies.algorithm_admission import Examination, alike, examine, flat, ordinary_batch
from ade.stats import CONFIDENCE, RULE_OF_THREE
from ade.tasks.contract import Bench, Contract, Training

FEWEST_STEPS = 2
DIGITS = 2


def curve(result: TrainResult) -> dict[int, float]:
    """Percent correct by step, without the steps in which nothing could be graded."""
    return {step.step: 100 * step.accuracy for step in result.steps if step.accuracy is not None}


def curve_gain(ours: Sequence[TrainResult], theirs: Sequence[TrainResult]) -> Interval | None:
    """In the mean over the curve, as a paired t interval: over seeds, or with one seed over its steps.

    The arms have the same seeds in the same order, and one seed draws the same prompts at each step.
    """
    pairs = [(curve(one), curve(other)) for one, other in zip(ours, theirs, strict=True)]
    gains = [[one[step] - other[step] for step in one if step in other] for one, other in pairs]
    if min(map(len, gains)) < FEWEST_STEPS:
        return None
    seeded = len(gains) > 1
    units = [fmean(each) for each in gains] if seeded else gains[0]
    margin = float(stdtrit(len(units) - 1, (1 + CONFIDENCE) / 2)) * stdev(units) / math.sqrt(len(units))
    # Differences that happen to be equal do not make the gain certain.
    margin = max(margin, RULE_OF_THREE / sum(step.groups_drawn for result in ours for step in result.steps))
    value = fmean(units)
    return Interval(
        value=value, low=value - margin, high=value + margin, covers="seeds_and_sampling" if seeded else "sampling_only"
    )


def curve_table(result: TrainResult) -> Table:
    points = curve(result)
    records: dict[str, Fields] = {
        str(step): {"step": step, "accuracy": round(value, DIGITS)} for step, value in points.items()
    }
    if points:
        records["mean"] = {"step": None, "accuracy": round(fmean(points.values()), DIGITS)}
    description = "The learning curve: percent correct in each step's rollouts, before its update, and their mean."
    return Table("curve", description, records)


def reference_table(ours: TrainResult, plain: TrainResult | None, reference: TrainResult | None) -> Table:
    gain, reference_gain = (curve_gain([each], [plain]) if each and plain else None for each in (ours, reference))
    share = None
    if gain and reference_gain and reference_gain.low > 0:
        share = round(100 * gain.value / reference_gain.value, DIGITS)
    records = {
        "strategy": {"method": "this strategy", **_gain(gain), "share_percent": share},
        "reference": {"method": "on-policy self-distillation", **_gain(reference_gain), "share_percent": None},
    }
    description = (
        "Gains over plain GRPO in the mean of the learning curve, on one seed, with 95% intervals that cover sampling "
        "only. The share of the reference method's gain is given only where that gain's interval is above zero."
    )
    if not (plain and reference):
        description += f" The training of {'the reference method' if plain else 'plain GRPO'} failed."
    return Table("reference", description, records, compares=True)


def _gain(interval: Interval | None) -> Fields:
    if interval is None:
        return dict.fromkeys(("gain", "low", "high"))
    figures = {"gain": interval.value, "low": interval.low, "high": interval.high}
    return {name: round(value, DIGITS) for name, value in figures.items()}


PLAIN_GRPO = '''"""Plain GRPO: each reward less its group's mean, over its group's standard deviation."""

COMPONENTS = {}


def compute_advantages(batch):
    return batch["advantages"]
'''
SELF_DISTILLATION = '''"""On-policy self-distillation: move towards the model that has seen a correct sibling."""

COMPONENTS = {"distill": True}
SELF_TEACHER = True


def compute_advantages(batch):
    if COMPONENTS["distill"]:
        return batch["teacher_logprobs"] - batch["old_logprobs"]
    return batch["advantages"]
'''
FINGERPRINT_DIGITS = 5


class AlgorithmContract(Contract):
    name = "algorithm"
    shapes_rewards = False
    judges = "nothing"

    def guide(self, config: RunConfig) -> str:
        guide = Template((files(__package__) / "guide.md").read_text(encoding="utf-8"))
        return guide.substitute(config.grpo.model_dump(), most_components=MOST_COMPONENTS)

    def baseline(self) -> str:
        return PLAIN_GRPO

    def bind(self, source: str, bench: Bench) -> Binding:
        if source == PLAIN_GRPO:  # The engine's own update is the same function, and takes one pass less.
            return GrpoBinding()
        examine(source, bench.config.grpo, bench.config.scoring.sandbox)
        return GrpoBinding(algorithm_source=source)

    def realize(self, binding: Binding, bench: Bench, recorded: Sequence[Group]) -> Realization:
        """Recorded groups hold no log-probs, so this works on the probe batch."""
        assert isinstance(binding, GrpoBinding)
        recipe = bench.config.grpo
        plain = grpo_gradient(ordinary_batch(recipe), recipe)
        if binding.algorithm_source is None:
            return Realization(report="This is plain GRPO.", fingerprint=_fingerprint(plain))
        found = examine(binding.algorithm_source, recipe, bench.config.scoring.sandbox)
        same = alike(plain, found.whole)
        return Realization(
            report=_report(found, plain, recipe), fingerprint=_fingerprint(plain if same else found.whole)
        )

    def evidence(self, binding: Binding, bench: Bench, training: Training) -> Sequence[Table]:
        if binding == GrpoBinding():
            return (curve_table(training.result),)
        plain = training.rerun(GrpoBinding())
        reference = training.rerun(GrpoBinding(algorithm_source=SELF_DISTILLATION))
        return curve_table(training.result), reference_table(training.result, plain, reference)


def _fingerprint(gradient: Gradient) -> str:
    """Of the direction alone, since AdamW takes nearly the same step for a loss that is only scaled."""
    direction = flat(gradient) / np.linalg.norm(flat(gradient))
    return digest_of((direction.round(FINGERPRINT_DIGITS) + 0.0).tobytes())


def _report(found: Examination, plain: Gradient, recipe: Grpo) -> str:
    batch, size = found.batch, recipe.group_size
    lines = [
        f"On a made-up batch of {size + 1} groups, with 0 to {size} correct siblings, the gradient for each token is "
        f"{_against(found.whole, plain)} GRPO's.",
        "Mean push on a response's tokens, with GRPO's advantage in brackets:",
    ]
    ours, theirs = np.array(found.whole.pushes(batch.mask)), np.array(plain.pushes(batch.mask))
    for right in sorted({0, 1, size // 2, size - 1, size}):
        parts = [
            f"{name} {ours[rows].mean():+.2f} ({theirs[rows].mean():+.2f})"
            for name, reward in (("correct", 1), ("wrong", 0))
            if (rows := (batch.group_index == right) & (batch.rewards == reward)).any()
        ]
        lines.append(f"- {right} of {size} correct: {', '.join(parts)}")
    for name, without in found.without.items():
        lines.append(f"Without {name}, the gradient is {_against(without, found.whole)} the whole method's.")
    if any(alike(found.whole, without) for without in found.without.values()):
        lines.append("A component may do nothing here because the ratio is always 1, so that no clip ever acts.")
    if not alike(plain, found.bare):
        lines.append("With every switch off this is still not GRPO, so `ade ablate` cannot measure part of the change.")
    return "\n".join(lines)


def _against(gradient: Gradient, other: Gradient) -> str:
    if alike(other, gradient):
        return "the same as"
    length, other_length = np.linalg.norm(flat(gradient)), np.linalg.norm(flat(other))
    if not length:
        return "zero, unlike"
    cosine = flat(gradient) @ flat(other) / (length * other_length)
    return f"{length / other_length:.2f} times as long as, and at a cosine of {cosine:.3f} with,"
