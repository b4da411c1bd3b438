"""An algorithm strategy: from one update's numbers to the gradient of its loss, computed in the sandbox."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ade.errors import StrategyError
from ade.records.recipe import Grpo, SandboxSettings
from ade.sandbox.process import Sandbox
from ade.sandbox.tensors import Floats, call_on_tensors
from ade.sandbox.wire import FILENAME
from ade.scoring.algorithm_card import read_card

ADVANTAGES, LOSS = "compute_advantages", "policy_loss"
# The KL estimate takes the exponential of a log-ratio, which would overflow near 88.
MAX_LOG_RATIO = 20.0


@dataclass(frozen=True)
class Batch:
    """A whole update, with a row for each response. Where there are columns, there is one for each token."""

    rewards: Floats
    group_index: NDArray[np.int64]
    has_teacher: Floats
    mask: Floats
    advantages: Floats
    logprobs: Floats
    ref_logprobs: Floats
    teacher_logprobs: Floats
    entropy: Floats


@dataclass(frozen=True)
class Gradient:
    """Of the loss, for each token's log-prob and entropy."""

    loss: float
    logprobs: Floats
    entropy: Floats

    @property
    def finite(self) -> bool:
        return bool(np.isfinite(self.loss) and np.isfinite(self.logprobs).all() and np.isfinite(self.entropy).all())

    def pushes(self, mask: Floats) -> list[float]:
        """How hard each response's tokens are pushed up, on average. For plain GRPO that is its advantage."""
        mean = self.logprobs.sum(axis=1, dtype=np.float64) / mask.sum(axis=1).clip(min=1)
        return [float(push) for push in 0.0 - mean * mask.sum()]


def grpo_gradient(batch: Batch, recipe: Grpo) -> Gradient:
    """Of the engine's own loss, which is used where the strategy defines none."""
    weights = batch.mask / batch.mask.sum()
    log_ratio = batch.ref_logprobs - batch.logprobs
    clamped = log_ratio.clip(-MAX_LOG_RATIO, MAX_LOG_RATIO)
    terms = -batch.advantages + recipe.kl_weight * (np.expm1(clamped) - clamped) - recipe.entropy_bonus * batch.entropy
    slopes = -batch.advantages - recipe.kl_weight * np.expm1(clamped) * (clamped == log_ratio)
    return Gradient(float((weights * terms).sum()), weights * slopes, -recipe.entropy_bonus * weights)


class Algorithm:
    """One warm process, since importing torch takes seconds."""

    def __init__(self, source: str, recipe: Grpo, settings: SandboxSettings) -> None:
        self.card = read_card(source)
        self._recipe = recipe
        self._sandbox = Sandbox(source, settings, tensors=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._sandbox.close()

    def reload(self, source: str) -> None:
        self.card = read_card(source)
        self._sandbox.reload(source)

    def gradient(self, batch: Batch) -> Gradient:
        """It may not be finite, which the caller must check."""
        functions = self._sandbox.functions
        if not functions & {ADVANTAGES, LOSS}:
            raise StrategyError(f"{FILENAME} defines neither `{ADVANTAGES}(batch)` nor `{LOSS}(batch)`. Add one.")
        if ADVANTAGES in functions:
            batch = replace(batch, advantages=self._advantages(batch))
        if LOSS not in functions:
            with np.errstate(all="ignore"):
                return grpo_gradient(batch, self._recipe)
        loss, slopes = call_on_tensors(self._sandbox, LOSS, self._tensors(batch), ("logprobs", "entropy"))
        gradient = Gradient(float(loss.sum()), *slopes)
        if gradient.finite and any(each[batch.mask == 0].any() for each in slopes):
            raise StrategyError(f'`{LOSS}` has a gradient on masked tokens. Multiply each term by `batch["mask"]`.')
        return gradient

    def _advantages(self, batch: Batch) -> Floats:
        values, _ = call_on_tensors(self._sandbox, ADVANTAGES, self._tensors(batch))
        rows, columns = batch.mask.shape
        if values.shape not in ((rows,), (rows, 1), (rows, columns)):
            raise StrategyError(
                f"`{ADVANTAGES}` returned shape {list(values.shape)}. "
                f"Return one value a response, [{rows}], or one a token, [{rows}, {columns}]."
            )
        return np.where(batch.mask > 0, values.reshape(rows, -1), np.float32(0))

    def _tensors(self, batch: Batch) -> dict[str, NDArray[np.generic]]:
        tensors = {**vars(batch), "old_logprobs": batch.logprobs}
        if not self.card.self_teacher:
            del tensors["teacher_logprobs"], tensors["has_teacher"]
        return tensors
