"""The made-up batches that an algorithm is tried on. They are the same in every Run with the same recipe."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ade.records.recipe import Grpo
from ade.scoring.algorithm import Batch
from ade.scoring.reward_advantages import advantages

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
