"""A job as Hydra overrides of verl's `ppo_trainer`. What the recipe rests on is set even where it is verl's default."""

import re
from collections.abc import Mapping

from ade.engine.external.workdir import model_argument
from ade.engine.verl.workdir import Files
from ade.records.compute import Compute
from ade.records.jobs import GrpoJob
from ade.records.recipe import LORA_SCALE

AGENT_LOOP = "ade"
RAY_CPUS_A_GPU = 4
Value = bool | int | float | str | list[str]


def steps_of(job: GrpoJob) -> int:
    return min(job.recipe.steps, len(job.schedule))


def gpus_a_node(compute: Compute) -> int:
    """Those that train."""
    return compute.gpus_per_node - compute.engine.scoring_gpus


def overrides(job: GrpoJob, compute: Compute, files: Files, resumed_step: int) -> list[str]:
    sections: dict[str, Mapping[str, Value]] = {
        "data": _data(job, files),
        "actor_rollout_ref.model": _model(job),
        "+actor_rollout_ref.model.override_config": {"attn_implementation": compute.engine.verl.attention},
        "actor_rollout_ref.actor": _actor(job, compute),
        "actor_rollout_ref.rollout": _rollout(job, compute, files),
        # The estimator only keeps verl from building a critic. Rewards and advantages come from ADE.
        "algorithm": {"adv_estimator": "grpo", "use_kl_in_reward": False},
        "critic": {"enable": False},
        "reward": {"num_workers": 0},
        "trainer": _trainer(job, compute, files, resumed_step),
        "transfer_queue": _queue(job, compute),
        "ray_kwargs.ray_init": {"num_cpus": ray_cpus(compute)},
    }
    return [f"{section}.{key}={_spelled(value)}" for section, keys in sections.items() for key, value in keys.items()]


def ray_cpus(compute: Compute) -> int:
    """What Ray may book, not use. With fewer than verl's actors book, it would wait for them for ever."""
    return RAY_CPUS_A_GPU * (gpus_a_node(compute) + 4)


def _model(job: GrpoJob) -> Mapping[str, Value]:
    rank = job.recipe.lora_rank
    lora: dict[str, Value] = (
        {"lora_rank": rank, "lora_alpha": LORA_SCALE * rank, "target_modules": "all-linear"} if rank else {}
    )
    return {"path": model_argument(job.model), "trust_remote_code": False, **lora}


def _data(job: GrpoJob, files: Files) -> Mapping[str, Value]:
    return {
        "train_files": str(files.schedule),
        "val_files": str(files.pool),
        "train_batch_size": job.recipe.prompts_per_step,
        "shuffle": False,
        "filter_overlong_prompts": False,
        "max_prompt_length": job.prompting.max_tokens,
        "max_response_length": job.max_tokens,
        "dataloader_num_workers": 0,
    }


def _actor(job: GrpoJob, compute: Compute) -> Mapping[str, Value]:
    recipe, offload = job.recipe, compute.engine.verl.offload
    return {
        "strategy": "fsdp",
        "ppo_mini_batch_size": recipe.prompts_per_step,
        "ppo_epochs": 1,
        "policy_loss.loss_mode": "vanilla",
        "loss_agg_mode": "token-mean",
        # An algorithm strategy's slopes already hold the entropy bonus.
        "entropy_coeff": recipe.entropy_bonus if job.algorithm_source is None else 0.0,
        # Even at weight 0, because the validity table needs the starting model's log-probs.
        "use_kl_loss": True,
        "kl_loss_coef": recipe.kl_weight,
        "kl_loss_type": "low_var_kl",
        "optim.optimizer": "AdamW",
        "optim.lr": recipe.learning_rate,
        "optim.lr_scheduler_type": "constant",
        "optim.lr_warmup_steps_ratio": 0.0,
        "optim.weight_decay": recipe.weight_decay,
        "optim.clip_grad": recipe.max_grad_norm,  # `actor.grad_clip` is accepted too, and never read.
        "use_dynamic_bsz": True,
        "ppo_max_token_len_per_gpu": max(recipe.micro_batch_tokens, job.prompting.max_tokens + job.max_tokens),
        "fsdp_config.param_offload": offload,
        "fsdp_config.optimizer_offload": offload,
        "checkpoint.save_contents": ["model", "optimizer", "extra", *(["hf_model"] if job.selection else [])],
    }


def _rollout(job: GrpoJob, compute: Compute, files: Files) -> Mapping[str, Value]:
    settings = compute.engine.verl
    return {
        "name": "vllm",
        # vLLM then reads the frozen weights itself, and is sent only the adapter.
        **({"load_format": "safetensors"} if job.recipe.lora_rank else {}),
        "n": job.recipe.group_size,
        "temperature": job.recipe.temperature,
        "top_p": 1.0,
        "top_k": -1,
        "seed": job.seed,
        "calculate_log_probs": True,
        "logprobs_mode": "processed_logprobs",  # At the temperature, as the trainer's are.
        "tensor_model_parallel_size": settings.tensor_parallel,
        "gpu_memory_utilization": settings.gpu_memory,
        "agent.num_workers": _helpers(compute),
        "agent.default_agent_loop": AGENT_LOOP,
        "agent.agent_loop_config_path": str(files.agent_loop),
    }


def _trainer(job: GrpoJob, compute: Compute, files: Files, resumed_step: int) -> Mapping[str, Value]:
    resumed = {"resume_mode": "resume_path", "resume_from_path": str(files.checkpoint(resumed_step))}
    return {
        "v1.trainer_mode": "sync",
        "nnodes": compute.nodes,
        "n_gpus_per_node": gpus_a_node(compute),
        "total_epochs": 1,
        "total_training_steps": steps_of(job),
        "save_freq": job.recipe.checkpoint_every,
        "default_local_dir": str(files.checkpoints),
        "val_before_train": False,
        "test_freq": -1,
        "logger": ["console"],
        **(resumed if resumed_step else {"resume_mode": "disable"}),
    }


def _queue(job: GrpoJob, compute: Compute) -> Mapping[str, Value]:
    recipe = job.recipe
    # Each group has a row of its own and one for each response, and a teacher's rows come on top of the draws.
    rows = (recipe.max_draws + 2) * recipe.prompts_per_step * (recipe.group_size + 1)
    return {
        "enable": True,
        "backend.SimpleStorage.num_data_storage_units": _helpers(compute),
        "backend.SimpleStorage.total_storage_size": rows * _helpers(compute),
    }


def _helpers(compute: Compute) -> int:
    """Processes of each kind that serve the GPUs. verl's default is 8, however few there are."""
    return min(8, (gpus_a_node(compute) * compute.nodes + 1) // 2)


def _spelled(value: Value) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_spelled, value))}]"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str) and not re.fullmatch(r"[A-Za-z][\w-]+", value):
        # Within Hydra's quotes, a backslash escapes only where it comes before a quote.
        return '"' + re.sub(r'(\\*)("|$)', lambda found: 2 * found[1] + (found[2] and '\\"'), value) + '"'
    return str(value)
