"""What a training changes: the weights or an adapter, their optimizer, and the size of the passes that fit in memory.

What is trained is always float32. In bfloat16, full training keeps a float32 master of each weight, into which the
gradients are summed, and from which the model is rounded anew after each update.
"""

import gc
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import torch
from torch import Tensor, nn

from ade.engine.common.language import is_out_of_memory
from ade.engine.local.lora import Adapter, save_adapter
from ade.engine.local.models import LoadedModel
from ade.engine.local.policy import Policy
from ade.records.base import derive_seed
from ade.records.compute import MemoryPlan
from ade.records.recipe import Grpo, Sft

T = TypeVar("T")
FEWEST_TOKENS = 16


class Learner:
    def __init__(self, model: LoadedModel, recipe: Grpo | Sft, seed: int, plan: MemoryPlan) -> None:
        """Without LoRA, it changes `model`'s own weights."""
        self._model = model
        self._max_grad_norm = recipe.max_grad_norm
        self._micro_batch_tokens = plan.micro_batch_tokens
        self._rounded: list[tuple[Tensor, Tensor]] = []
        self.policy = replace(model.policy, checkpointing=plan.checkpointing)
        if recipe.lora_rank:
            adapter = Adapter.new(model.policy.model, recipe.lora_rank, derive_seed(seed, "adapter"))
            self.policy, self.weights = replace(self.policy, adapter=adapter), adapter.weights
        else:
            self.weights = dict(model.policy.model.requires_grad_().named_parameters())
            if model.policy.dtype != torch.float32:
                self._keep_masters()
        self.optimizer = torch.optim.AdamW(
            self.weights.values(), lr=recipe.learning_rate, weight_decay=recipe.weight_decay, fused=True
        )

    def fitted(self, work: Callable[[Policy, int], T]) -> T:
        """`work` is given the tokens for one pass. If memory runs out, it begins again with half as many."""
        while True:
            try:
                return work(self.policy, self._micro_batch_tokens)
            except (MemoryError, RuntimeError) as error:
                if not is_out_of_memory(error) or (
                    self.policy.checkpointing and self._micro_batch_tokens <= FEWEST_TOKENS
                ):
                    raise
            if self._micro_batch_tokens > FEWEST_TOKENS:
                self._micro_batch_tokens //= 2
            else:  # One sequence alone is too long.
                self.policy = replace(self.policy, checkpointing=True)
            self.optimizer.zero_grad()
            self.policy.model.zero_grad()
            gc.collect()

    def update(self, loss: float, learning_rate: float | None = None) -> float | None:
        """Returns the gradient's norm, or None if there is no gradient. One that is not finite changes nothing."""
        weights = [weight for weight in self.weights.values() if weight.grad is not None]
        if not weights:
            return None
        norm = float(nn.utils.clip_grad_norm_(weights, self._max_grad_norm, foreach=True))
        if math.isfinite(norm) and math.isfinite(loss):
            if learning_rate is not None:
                self.optimizer.param_groups[0]["lr"] = learning_rate
            self.optimizer.step()
            self._round()
        self.optimizer.zero_grad()
        return norm

    @torch.no_grad()
    def restore(self, weights: dict[str, Tensor]) -> None:
        for name, saved in weights.items():
            self.weights[name].copy_(saved)
        self._round()

    def save(self, folder: Path) -> None:
        """The adapter alone, or else the model in float32. Nothing can be trained afterwards."""
        if self.policy.adapter:
            save_adapter(self.weights, folder)
            return
        for weight, master in self._rounded:
            weight.data = master.data.cpu()
        self._model.save(self.policy, folder)

    @torch.no_grad()
    def _keep_masters(self) -> None:
        exact = dict(self._model.exact().named_parameters())
        for name, weight in self.weights.items():
            master = self.weights[name] = nn.Parameter(weight.to(torch.float32, copy=True))
            master[: len(exact[name])] = exact[name]  # Added tokens have rows that the files lack.
            weight.register_post_accumulate_grad_hook(partial(_hand_over, master))
            self._rounded.append((weight, master))

    @torch.no_grad()
    def _round(self) -> None:
        for weight, master in self._rounded:
            weight.copy_(master)


def _hand_over(master: Tensor, weight: Tensor) -> None:
    assert weight.grad is not None
    master.grad = weight.grad.float() if master.grad is None else master.grad.add_(weight.grad)
    weight.grad = None
