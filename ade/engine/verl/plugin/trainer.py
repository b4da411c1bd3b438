"""verl's synchronous trainer, which asks ADE what each group earned and what to learn from it.

The loop, the loader, sampling, log-probs, the update and checkpoints are verl's. Its reward functions see one response
at a time, and its estimator has no std floor, so the steps between are ADE's.
"""

import math
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import torch
import transfer_queue as tq
from omegaconf import DictConfig
from transfer_queue import KVBatchMeta
from verl.trainer.ppo.v1 import PPOTrainerSync
from verl.trainer.ppo.v1.replay_buffer import ReplayBuffer
from verl.utils import tensordict_utils as tu
from verl.utils.dataset.rl_dataset import collate_fn

from ade.engine.verl import wire
from ade.engine.verl.plugin.loss import SLOPE_FIELDS, chain_rule_loss
from ade.engine.verl.plugin.queue import PARTITION, read_groups, read_rows, read_table, write_rows

POLL_S = 0.2
TEACHER_PARTITION = "teacher"
Metrics = dict[str, Any]


class _Buffer:
    """Stands where verl's replay buffer did: the samplers stay awake until ADE has all the groups that it wants."""

    def __init__(self, buffer: ReplayBuffer, gather: Callable[[Callable[[int], KVBatchMeta]], KVBatchMeta]) -> None:
        buffer.poll_interval = POLL_S
        self._buffer = buffer
        self._gather = gather

    def sample(self, global_steps: int, partition_id: str, batch_size: int) -> tuple[KVBatchMeta, Metrics]:
        def finished(groups: int) -> KVBatchMeta:
            return self._buffer.sample(global_steps=global_steps, partition_id=partition_id, batch_size=groups)[0]

        return self._gather(finished), {}


class ServedTrainer(PPOTrainerSync):  # type: ignore[misc]
    def __init__(self, config: DictConfig, step_server: Connection) -> None:
        super().__init__(config)
        self.replay_buffer: _Buffer = _Buffer(self.replay_buffer, self._gather)
        self._step_server = step_server
        self._credited: dict[str, wire.Credited] = {}
        """By key, in the order of the rows of ADE's tables."""

    def _ask(self, news: object) -> wire.Order:
        self._step_server.send(news)
        order: wire.Order = self._step_server.recv()
        print(f"step {self.global_steps}: ADE answered {type(news).__name__} with {type(order).__name__}")
        return order

    def _gather(self, finished: Callable[[int], KVBatchMeta]) -> KVBatchMeta:
        tags: dict[str, Any] = {}
        group_keys: list[list[str]] = []
        count = self.config.data.train_batch_size
        while True:
            batch = finished(count)
            tags |= zip(batch.keys, batch.tags, strict=True)
            groups = read_groups(batch)
            group_keys += [keys for keys, _ in groups]
            order = self._ask(wire.Drawn(self.global_steps, [siblings for _, siblings in groups]))
            if not isinstance(order, wire.DrawMore):
                break
            count = self._submit_from_pool(order.problems)
        assert isinstance(order, wire.Credit)
        self._credited = {group_keys[each.group][each.sample]: each for each in order.responses}
        kept = [key for group in order.groups for key in group_keys[group]]
        if dropped := sorted(tags.keys() - kept):
            tq.kv_clear(keys=dropped, partition_id=PARTITION)
        return KVBatchMeta(keys=kept, tags=[tags[key] for key in kept], partition_id=PARTITION)

    def _submit_from_pool(self, problems: list[int]) -> int:
        """verl insists on a validation set, which it is never asked to score. The pool takes that place."""
        rows = [self.val_dataset[problem] for problem in problems]
        for place, row in enumerate(rows):
            row["index"] = row["extra_info"]["index"] = place
            row["uid"] = f"{self.global_steps}-{problems[place]}"
        batch = tu.get_tensordict(collate_fn(rows))
        tu.assign_non_tensor_data(batch, "global_steps", self.global_steps)
        return int(self._submit_batch_to_rollout(batch))

    def _compute_advantage(self, batch: KVBatchMeta, metrics: Metrics) -> KVBatchMeta:
        masks, rewards, advantages = [], [], []
        for key, mask in zip(batch.keys, read_rows(batch.keys, "response_mask"), strict=True):
            credited = self._credited.get(key)
            masks.append(mask if credited else torch.zeros_like(mask))
            advantages.append(torch.full(mask.shape, credited.advantage if credited else 0.0))
            rewards.append(torch.zeros(mask.shape))
            rewards[-1][-1] = credited.reward if credited else 0.0
        # The loss is summed over `response_mask` and divided by the count of `loss_mask`.
        masked = {"response_mask": masks, "loss_mask": masks}
        return write_rows(batch.keys, {**masked, "rm_scores": rewards, "advantages": advantages, "returns": advantages})

    def _update_actor(self, batch: KVBatchMeta, metrics: Metrics) -> KVBatchMeta:
        keys = list(self._credited)
        mask = read_table(keys, "response_mask") > 0
        tables = (read_table(keys, field) for field in ("old_log_probs", "entropy", "ref_log_prob"))
        order = self._ask(wire.Scored(*(np.where(mask, table, np.float32(0)) for table in tables)))
        if isinstance(order, wire.Teach):
            order = self._ask(wire.Taught(self._score_taught({row: keys[row] for row in order.prompts}, order)))
        if isinstance(order, wire.Learn):
            batch = super()._update_actor(self._with_slopes(batch, order.slopes) if order.slopes else batch, metrics)
        advantages = [float(row[0]) for row in read_rows(keys, "advantages")]
        loss, grad_norm = (float(metrics.get(f"actor/{name}", math.nan)) for name in ("loss", "grad_norm"))
        self._step_server.send(wire.Updated(advantages, loss, grad_norm))
        return batch

    def _with_slopes(self, batch: KVBatchMeta, slopes: wire.Slopes) -> KVBatchMeta:
        self.actor_rollout_wg.set_loss_fn(chain_rule_loss)
        self.config.actor_rollout_ref.actor.calculate_entropy = bool(slopes.entropy.any())
        rows = {key: row for row, key in enumerate(self._credited)}
        lengths = dict(zip(batch.keys, map(len, read_rows(batch.keys, "response_mask")), strict=True))
        fields = {
            SLOPE_FIELDS[output]: [
                torch.tensor(table[rows[key], :length], dtype=torch.float32) if key in rows else torch.zeros(length)
                for key, length in lengths.items()
            ]
            for output, table in (("log_probs", slopes.logprobs), ("entropy", slopes.entropy))
        }
        return write_rows(batch.keys, fields)

    def _score_taught(self, keys: dict[int, str], order: wire.Teach) -> dict[int, wire.Floats]:
        """One more forward pass of the actor, over rows that are in the queue only for that."""
        responses = dict(zip(keys, read_rows(list(keys.values()), "responses"), strict=True))
        ranks = self.config.trainer.n_gpus_per_node * self.config.trainer.nnodes
        rows = [*keys, *[min(keys)] * (-len(keys) % ranks)]  # Every rank must get as many as any other.
        inputs = [torch.cat([torch.tensor(order.prompts[row]), responses[row]]) for row in rows]
        names = [f"taught_{place}" for place in range(len(rows))]
        fields = {
            "input_ids": inputs,
            "position_ids": [torch.arange(len(each)) for each in inputs],
            "loss_mask": [torch.ones_like(responses[row]) for row in rows],
        }
        batch = write_rows(names, fields, TEACHER_PARTITION)
        rollout = self.config.actor_rollout_ref.rollout
        batch.extra_info.update(
            calculate_entropy=False,
            compute_loss=False,
            temperature=rollout.temperature,
            max_token_len_per_gpu=max(rollout.log_prob_max_token_len_per_gpu, *map(len, inputs)),
        )
        self.actor_rollout_wg.compute_log_prob(batch)
        scored = read_rows(names, "log_probs", TEACHER_PARTITION)
        tq.kv_clear(keys=names, partition_id=TEACHER_PARTITION)
        # The log-prob at each place is that of the next token.
        return {
            row: each[-len(responses[row]) - 1 : -1].float().numpy() for row, each in zip(rows, scored, strict=True)
        }

    def _save_checkpoint(self) -> None:
        super()._save_checkpoint()
        self._step_server.send(wire.Saved(self.global_steps))
