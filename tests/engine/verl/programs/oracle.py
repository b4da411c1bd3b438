"""Answers questions with verl's own functions: a JSON object of `[function, arguments]` in, one of answers out."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from omegaconf import OmegaConf
from verl.trainer.ppo import core_algos
from verl.trainer.ppo.v1 import PPOTrainerSync
from verl.utils import tensordict_utils as tu
from verl.utils.config import omega_conf_to_dataclass
from verl.workers.utils.losses import ppo_loss

from ade.engine.verl.plugin.config import load
from ade.engine.verl.plugin.main import configure
from ade.errors import JobFailed


def composed(overrides, keys):
    try:
        config = configure(overrides)
    except JobFailed as error:
        return str(error)
    return {key: OmegaConf.select(config, key) for key in keys}


def loaded(overrides, steps):
    trainer = PPOTrainerSync(configure(overrides))
    trainer.tokenizer = trainer.processor = None
    trainer.global_steps = 1
    trainer._init_dataloader()
    batches = [trainer._next_train_batch()["extra_info"] for _ in range(steps)]
    return [trainer.steps_per_epoch, [[[row["problem_id"], row["prompt_tokens"]] for row in each] for each in batches]]


def parsed(commands, options):
    """By the parser of `ray start`, which starts nothing."""
    from ray.scripts.scripts import start

    read = [start.make_context("start", command[command.index("start") + 1 :]).params for command in commands]
    return [[params[name] for name in options] for params in read]


def advantages(rewards, groups, **options):
    scores = torch.tensor(rewards)[:, None]
    given, _ = core_algos.compute_grpo_outcome_advantage(scores, torch.ones_like(scores), np.array(groups), **options)
    return given[:, 0].tolist()


def kl(logprobs, reference):
    return core_algos.kl_penalty(torch.tensor(logprobs), torch.tensor(reference), "low_var_kl").tolist()


def loss(overrides, tables):
    """With its gradient for the log-probs and entropies. Every prompt is one token long."""
    given = SimpleNamespace(**{name: torch.tensor(table) for name, table in tables.items()})
    leaves = {"log_probs": given.logprobs.clone().requires_grad_(), "entropy": given.entropy.requires_grad_()}
    fields = {
        "prompts": given.mask[:, :1],
        "responses": given.mask,
        "response_mask": given.mask,
        "old_log_probs": given.logprobs,
        "ref_log_prob": given.ref_logprobs,
        "advantages": given.advantages,
    }
    data = tu.get_tensordict(
        {name: torch.nested.as_nested_tensor(list(rows), layout=torch.jagged) for name, rows in fields.items()},
        {"dp_size": 1, "batch_num_tokens": given.mask.sum().item(), "global_batch_size": len(given.mask)},
    )
    output = {name: torch.nn.functional.pad(leaf, (0, 1)).flatten() for name, leaf in leaves.items()}
    value, _ = ppo_loss(omega_conf_to_dataclass(load(overrides).actor_rollout_ref.actor), output, data)
    return [value.item(), *(each.tolist() for each in torch.autograd.grad(value, list(leaves.values())))]


if __name__ == "__main__":
    questions, answers = map(Path, sys.argv[1:])
    asked = json.loads(questions.read_text())
    answers.write_text(json.dumps({label: globals()[name](**given) for label, (name, given) in asked.items()}))
