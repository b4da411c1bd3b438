"""Admitting an algorithm, and checking afterwards that it was the one trained with."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ade.errors import StrategyError
from ade.records.jobs import GrpoJob, TrainResult
from ade.records.recipe import Grpo, SandboxSettings
from ade.sandbox.tensors import Floats
from ade.scoring.algorithm import Algorithm, Batch, Gradient, grpo_gradient
from ade.scoring.algorithm_card import COMPONENTS, switched_off
from ade.scoring.algorithm_probes import awkward_batches, ordinary_batch, reordered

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
