"""Runs in LLaMA-Factory's environment. Its trainer follows ADE's batches and rates, and records what it trained on.

The forward pass, the loss, the optimizer, sharding and checkpoints stay LLaMA-Factory's own.
"""

import math
import os
import time
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import gather_object
from torch import Tensor
from transformers import Trainer, TrainerCallback

from ade.engine.llamafactory import wire

POSITIONS_AT_ONCE = 512


class FollowsOrders(Trainer):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._workdir = Path(kwargs["args"].output_dir).parent
        self._orders = wire.Orders.model_validate_json((self._workdir / wire.ORDERS_FILE).read_bytes())
        self._seen: list[wire.Seen] = []
        super().__init__(*args, **kwargs)
        if not self.model_accepts_loss_kwargs:
            raise ValueError("This model's loss cannot be averaged over a whole batch's tokens. Use the local engine.")
        _turn_dropout_off(kwargs["model"])
        self._guard = _Guard(self)
        self.add_callback(self._guard)

    def _get_train_sampler(self, *args: Any, **kwargs: Any) -> Any:
        return list(self._orders.rows)

    def get_decay_parameter_names(self, model: torch.nn.Module) -> list[str]:
        """The recipe decays every weight, where transformers would spare norms and biases."""
        return [name for name, _ in model.named_parameters()]

    def create_scheduler(self, num_training_steps: int, optimizer: Any = None) -> Any:
        rates, peak = self._orders.rates, self.args.learning_rate
        if num_training_steps != len(rates):
            raise ValueError(f"LLaMA-Factory would make {num_training_steps} updates, where the job has {len(rates)}.")
        if self.lr_scheduler is None:
            optimizer = optimizer or self.optimizer
            assert optimizer is not None
            self.lr_scheduler = torch.optim.lr_scheduler.LambdaLR(
                optimizer, lambda done: rates[min(done, len(rates) - 1)] / peak
            )
        return self.lr_scheduler

    def compute_loss(
        self, model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        rows = list(zip(inputs["input_ids"], inputs["attention_mask"], inputs["labels"], strict=True))
        loss, outputs = super().compute_loss(model, inputs, return_outputs=True, num_items_in_batch=num_items_in_batch)
        for (tokens, mask, labels), logits in zip(rows, outputs.logits.detach(), strict=True):
            self._seen.append(_seen(tokens[mask.bool()].tolist(), labels, logits))
        return (loss, outputs) if return_outputs else loss

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        """Every process comes here after each update, and before a checkpoint is saved."""
        if "loss" in logs:
            self._record(logs)
            # One process may see the file a moment before another, and all must stop at the same update.
            if any(gather_object([(self._workdir / wire.STOP_FILE).exists()])):
                self.control.should_training_stop = True
        super().log(logs, start_time)

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        if output_dir is not None:  # Without one, it is a second copy of the last checkpoint.
            super().save_model(output_dir, _internal_call)

    def _record(self, logs: dict[str, float]) -> None:
        seen, self._seen = gather_object(self._seen), []
        if not self.is_world_process_zero():
            return
        update = wire.Update(
            step=self.state.global_step,
            loss=_finite(logs["loss"]),
            grad_norm=_finite(logs.get("grad_norm", math.nan)),
            learning_rate=logs["learning_rate"],
            skipped=self._guard.skipped,
            seconds=time.perf_counter() - self._guard.started,
            seen=tuple(seen),
        )
        with (self._workdir / wire.UPDATES_FILE).open("a", encoding="utf-8") as file:
            file.write(update.model_dump_json() + "\n")
            file.flush()
            os.fsync(file.fileno())


class _Guard(TrainerCallback):
    """Keeps a gradient that is not finite from the weights, and a half-written checkpoint from being used."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self.started = time.perf_counter()
        self.skipped = False

    def on_step_begin(self, *args: Any, **kwargs: Any) -> None:
        self.started = time.perf_counter()

    def on_pre_optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        if self._trainer.is_deepspeed_enabled:  # It has already made the update, or skipped it.
            self.skipped = self._trainer.accelerator.optimizer_step_was_skipped
            return
        gradients = [weight.grad for weight in kwargs["model"].parameters() if weight.grad is not None]
        self.skipped = not torch.nn.utils.get_total_norm(gradients).isfinite()
        if self.skipped:
            kwargs["model"].zero_grad(set_to_none=True)

    def on_save(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._trainer.accelerator.wait_for_everyone()
        if state.is_world_process_zero:
            (Path(args.output_dir) / f"checkpoint-{state.global_step}" / wire.COMPLETE_FILE).touch()


def _seen(tokens: list[int], labels: Tensor, logits: Tensor) -> wire.Seen:
    targets = labels[1:]
    loss = sum(
        torch.nn.functional.cross_entropy(part.float(), wanted, ignore_index=wire.NO_LOSS, reduction="sum")
        for part, wanted in zip(logits[:-1].split(POSITIONS_AT_ONCE), targets.split(POSITIONS_AT_ONCE), strict=True)
    )
    count = int((targets != wire.NO_LOSS).sum())
    return wire.Seen(fingerprint=wire.fingerprint(tokens), length=len(tokens), tokens=count, loss=_finite(float(loss)))


def _turn_dropout_off(model: torch.nn.Module) -> None:
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
        if isinstance(getattr(module, "attention_dropout", None), float):
            vars(module)["attention_dropout"] = 0.0


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
