"""Admitting an algorithm on made-up batches, and checking afterwards that it was the one trained with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from ade.errors import StrategyError
from ade.records.jobs import GrpoJob, TrainResult
from ade.records.recipe import Grpo, SandboxSettings
from ade.sandbox.process import Floats
from ade.scoring.strategies.algorithm import COMPONENTS, Algorithm, Batch, Gradient, grpo_gradient, switched_off
from ade.scoring.strategies.reward import advantages

LONGEST = 48
INSERTED_SHARE = 0.05
FAR_LOGPROB = -100.0


def ordinary_batch(recipe: Grpo) -> Batch:
    """A group for each count of correct siblings, from none to all."""
    size = recipe.group_size
    return _batch([[1.0] * right + [0.0] * (size - right) for right in range(size + 1)], LONGEST, recipe)


def awkward_batches(recipe: Grpo) -> dict[str, Batch]:
    """What training meets sooner or later, each under words that complete "a batch ..."."""
    size, ordinary = recipe.group_size, ordinary_batch(recipe)
    far, zero = FAR_LOGPROB * ordinary.mask, np.zeros_like(ordinary.mask)
    return {
        "in which every response is wrong": _batch([[0.0] * size] * 2, LONGEST, recipe),
        "in which every response is right": _batch([[1.0] * size] * 2, LONGEST, recipe),
        "of one-token responses, one of them alone in its group": _batch([[1.0, 0.0], [1.0]], 1, recipe),
        "whose tokens are certain, and 100 above the reference's": replace(
            ordinary, logprobs=zero, entropy=zero, ref_logprobs=far
        ),
        "whose log-probs are 100 below the reference's": replace(ordinary, logprobs=far),
    }


def reordered(batch: Batch) -> tuple[Batch, list[int]]:
    """With the rows shuffled and the groups renumbered, and where each row came from."""
    order = np.random.default_rng(0).permutation(len(batch.rewards))
    moved = Batch(**{name: values[order] for name, values in vars(batch).items()})
    return replace(moved, group_index=moved.group_index.max() - moved.group_index), order.tolist()


def _batch(groups: Sequence[Sequence[float]], longest: int, recipe: Grpo) -> Batch:
    dice = np.random.default_rng(0)
    shape = (sum(map(len, groups)), longest)
    mask = (np.arange(longest) < dice.integers(1, longest + 1, (shape[0], 1))) & (dice.random(shape) > INSERTED_SHARE)
    mask[:, 0] = True
    has_teacher = np.array([sum(group) > reward for group in groups for reward in group])
    # Most tokens are nearly certain, as in real responses.
    logprobs = -dice.gamma(0.4, 1.5, shape)
    by_token = {
        "mask": mask,
        "advantages": np.array([[value] for group in groups for value in advantages(group, recipe.std_floor)]),
        "logprobs": logprobs,
        "ref_logprobs": logprobs * dice.lognormal(0, 0.3, shape),
        "teacher_logprobs": logprobs * np.where(has_teacher[:, None], dice.lognormal(0, 0.7, shape), 1),
        "entropy": np.sqrt(-logprobs) * dice.lognormal(0, 0.3, shape),
    }
    return Batch(
        rewards=np.concatenate(groups, dtype=np.float32),
        group_index=np.repeat(np.arange(len(groups)), [len(group) for group in groups]),
        has_teacher=has_teacher.astype(np.float32),
        **{name: (values * mask).astype(np.float32) for name, values in by_token.items()},
    )


# Relative to the whole gradient's length. Float32 sums in another order differ by far less.
TOLERANCE = 1e-4
REMEMBERED_SOURCES = 64


@dataclass(frozen=True)
class Examination:
    """An admitted algorithm's gradients on the ordinary batch."""

    batch: Batch
    whole: Gradient
    without: Mapping[str, Gradient]
    """With one component switched off."""
    bare: Gradient
    """With all of them switched off."""


# Admission, realization and its check all ask, and each would otherwise wait for torch to load.
@lru_cache(maxsize=REMEMBERED_SOURCES)
def examine(source: str, recipe: Grpo, settings: SandboxSettings) -> Examination:
    """Raises `StrategyError` unless the algorithm is admissible, whole and with any one component switched off."""
    batch = ordinary_batch(recipe)
    with Algorithm(source, recipe, settings) as algorithm:
        components = algorithm.card.components
        whole = _admit(algorithm, source, recipe)
        if not whole.logprobs.any() and not whole.entropy.any():
            raise StrategyError('The gradient is zero everywhere. Make the loss depend on `batch["logprobs"]`.')
        if not components and not alike(whole, grpo_gradient(batch, recipe)):
            raise StrategyError(f"This is not plain GRPO, yet `{COMPONENTS}` is empty. Give each change a switch.")
        without = {}
        for name in components:
            try:
                without[name] = _admit(algorithm, switched_off(source, [name]), recipe)
            except StrategyError as error:
                raise StrategyError(f"With {name!r} switched off: {error}") from error
        algorithm.reload(switched_off(source, components))
        return Examination(batch, whole, without, bare=algorithm.gradient(batch))


def algorithm_deviation(job: GrpoJob, result: TrainResult) -> str | None:
    """After its last update, a training tries its algorithm's process on the batch that admission used."""
    assert job.algorithm_source is not None
    admitted = examine(job.algorithm_source, job.recipe, job.scoring.sandbox)
    due, given = np.array(admitted.whole.pushes(admitted.batch.mask)), np.array(result.probe_pushes)
    if due.shape == given.shape and np.linalg.norm(due - given) <= TOLERANCE * np.linalg.norm(due):
        return None
    return "After the last update, the algorithm no longer gave the gradient that was admitted on the probe batch."


def flat(gradient: Gradient) -> Floats:
    return np.concatenate([gradient.logprobs.ravel(), gradient.entropy.ravel()])


def alike(one: Gradient, other: Gradient) -> bool:
    return bool(np.linalg.norm(flat(one) - flat(other)) <= TOLERANCE * np.linalg.norm(flat(one)))


def _admit(algorithm: Algorithm, source: str, recipe: Grpo) -> Gradient:
    batch = ordinary_batch(recipe)
    algorithm.reload(source)
    first = _finite(algorithm, batch, "of ordinary groups")
    for description, awkward in awkward_batches(recipe).items():
        _finite(algorithm, awkward, description)

    later = algorithm.gradient(batch)
    algorithm.reload(source)
    if not all(np.array_equal(flat(first), flat(again)) for again in (later, algorithm.gradient(batch))):
        raise StrategyError(
            "The same batch gave two gradients. Keep no state between calls, and draw no random number."
        )

    shuffled, order = reordered(batch)
    if not alike(Gradient(first.loss, first.logprobs[order], first.entropy[order]), algorithm.gradient(shuffled)):
        raise StrategyError(
            'The gradient depends on the order of the rows. Find siblings by `batch["group_index"]`, never by '
            "position, and treat rows that tie alike."
        )
    return first


def _finite(algorithm: Algorithm, batch: Batch, description: str) -> Gradient:
    try:
        gradient = algorithm.gradient(batch)
    except StrategyError as error:
        raise StrategyError(f"On a batch {description}: {error}") from error
    if not gradient.finite:
        raise StrategyError(
            f"On a batch {description}, the loss or its gradient is not finite. "
            "Guard each division and each std, and clamp what goes into `exp`, `log` or `sqrt`."
        )
    return gradient
