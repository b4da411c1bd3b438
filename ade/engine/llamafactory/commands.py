"""An SFT job as LLaMA-Factory's configs and commands."""

import json
import math
from dataclasses import dataclass
from pathlib import Path

import yaml
from pydantic import JsonValue

from ade.engine.common.sft_schedule import steps_per_epoch
from ade.engine.external import gpus
from ade.engine.external.environment import Environment
from ade.engine.external.workdir import model_argument
from ade.engine.llamafactory.wire import ORDERS_FILE
from ade.records.compute import Compute, Launch, LlamaFactorySettings
from ade.records.jobs import SftJob
from ade.records.recipe import LORA_SCALE

LLAMAFACTORY = Environment(
    "llamafactory",
    "0.9.5",
    Path(__file__).with_name("requirements"),
    gpu_packages=("deepspeed",),
    stubs=("torchaudio",),
)
DATA_FOLDER = "data"
OUTPUT_FOLDER = "output"
PLUG_IN_FOLDER = "plug-in"
SITE_CUSTOMIZE = "from ade.engine.llamafactory.hook import install\n\ninstall()\n"


@dataclass(frozen=True)
class Layout:
    """How one update's rows are dealt out."""

    processes: tuple[int, ...]
    """On each node."""
    rows_per_pass: int
    passes: int

    @classmethod
    def of(cls, processes: tuple[int, ...], rows: int, longest: int, micro_batch_tokens: int) -> "Layout":
        share = math.ceil(rows / sum(processes))
        passes = math.ceil(share / max(1, micro_batch_tokens // longest))
        return cls(processes, math.ceil(share / passes), passes)

    @property
    def rows_per_update(self) -> int:
        return sum(self.processes) * self.rows_per_pass * self.passes


@dataclass(frozen=True)
class Rendezvous:
    """Where the processes of several nodes meet."""

    address: str = "FIRST_NODE"
    port: int = 29500


def train_launches(job: SftJob, compute: Compute, workdir: Path, layout: Layout, meeting: Rendezvous) -> list[Launch]:
    """One for each node."""
    files = {workdir / PLUG_IN_FOLDER / "sitecustomize.py": SITE_CUSTOMIZE}
    config, processes = _train_config(job, compute, workdir, layout), layout.processes
    variables = LLAMAFACTORY.variables() | {"PYTHONPATH": str(workdir / PLUG_IN_FOLDER)}
    if sharded := _is_sharded(compute):
        config["deepspeed"] = str(workdir / "deepspeed.json")
        files[workdir / "deepspeed.json"] = json.dumps(deepspeed_config(compute.engine.llamafactory), indent=2) + "\n"
    if sharded or sum(processes) > 1:
        variables["FORCE_TORCHRUN"] = "1"
    if len(processes) > 1:
        variables |= {"NNODES": str(len(processes)), "MASTER_ADDR": meeting.address, "MASTER_PORT": str(meeting.port)}
    first = Launch(
        name="LLaMA-Factory",
        # Relative, because LLaMA-Factory splits its own command line at every space.
        command=(LLAMAFACTORY.program("llamafactory-cli"), "train", "train.yaml"),
        variables=variables | gpus.for_training(compute).variables() | _place(0, processes),
        files=files | {workdir / "train.yaml": yaml.safe_dump(config, sort_keys=False)},
        inputs={
            workdir / DATA_FOLDER: f"{len(job.trajectories)} trajectories, tokenized as an evaluation would",
            workdir / ORDERS_FILE: "the rows and the learning rate of each update",
        },
        log=workdir / "llamafactory.log",
        memory_advice=_memory_advice(job, compute, layout),
    )
    further = [
        {"name": f"LLaMA-Factory on node {node + 1}", "variables": variables | _place(node, processes)}
        for node in range(1, len(processes))
    ]
    return [first, *(first.model_copy(update={**each, "files": {}, "inputs": {}}) for each in further)]


def deepspeed_config(settings: LlamaFactorySettings) -> dict[str, JsonValue]:
    zero: dict[str, JsonValue] = {"stage": settings.zero_stage, "reduce_bucket_size": "auto"}
    if settings.zero_stage == 3:
        zero |= {
            "stage3_prefetch_bucket_size": "auto",
            "stage3_param_persistence_threshold": "auto",
            "stage3_gather_16bit_weights_on_model_save": True,
        }
    if settings.offload:
        zero["offload_optimizer"] = {"device": "cpu", "pin_memory": True}
    return {
        "train_batch_size": "auto",
        "train_micro_batch_size_per_gpu": "auto",
        "gradient_accumulation_steps": "auto",
        "gradient_clipping": "auto",
        "bf16": {"enabled": "auto", "check_grad_overflow": True},
        "zero_allow_untested_optimizer": True,
        # Otherwise offloading swaps in an Adam of its own, which must be compiled on the spot.
        "zero_force_ds_cpu_optimizer": False,
        "zero_optimization": zero,
    }


def _place(node: int, processes: tuple[int, ...]) -> dict[str, str]:
    return {"NODE_RANK": str(node), "NPROC_PER_NODE": str(processes[node])}


def _train_config(job: SftJob, compute: Compute, workdir: Path, layout: Layout) -> dict[str, JsonValue]:
    recipe, on_gpu = job.recipe, gpus.on_gpu(compute)
    config: dict[str, JsonValue] = {
        "model_name_or_path": model_argument(job.model),
        "trust_remote_code": False,
        "template": "empty",
        "finetuning_type": "lora" if job.recipe.lora_rank else "full",
        "stage": "sft",
        "do_train": True,
        "dataset": "ade",
        "tokenized_path": str(workdir / DATA_FOLDER),
        "cutoff_len": recipe.max_tokens,
        "output_dir": str(workdir / OUTPUT_FOLDER),
        "num_train_epochs": 1,  # The orders hold every epoch, one after another.
        "per_device_train_batch_size": layout.rows_per_pass,
        "gradient_accumulation_steps": layout.passes,
        "average_tokens_across_devices": True,
        "optim": "adamw_torch",
        "learning_rate": recipe.learning_rate,
        "weight_decay": recipe.weight_decay,
        "max_grad_norm": recipe.max_grad_norm,
        "seed": job.seed,
        "bf16": on_gpu,
        "use_cpu": not on_gpu,
        "disable_gradient_checkpointing": not (on_gpu and compute.engine.llamafactory.gradient_checkpointing),
        "save_strategy": "steps" if job.selection else "no",
        "save_steps": steps_per_epoch(job),
        "logging_steps": 1,
        "logging_nan_inf_filter": False,
        "report_to": "none",
        "ddp_timeout": math.ceil(compute.silence_s),
    }
    if recipe.lora_rank:
        config |= {"lora_rank": recipe.lora_rank, "lora_alpha": LORA_SCALE * recipe.lora_rank, "lora_target": "all"}
    if recipe.added_tokens:
        config["add_tokens"] = ",".join(recipe.added_tokens)
    return config


def _is_sharded(compute: Compute) -> bool:
    settings = compute.engine.llamafactory
    several = compute.gpus - compute.engine.scoring_gpus > 1
    return gpus.on_gpu(compute) and settings.zero_stage > 0 and (several or settings.offload)


def _memory_advice(job: SftJob, compute: Compute, layout: Layout) -> str:
    settings, cures = compute.engine.llamafactory, []
    if layout.rows_per_pass > 1:
        cures.append(f"lower sft.micro_batch_tokens from {job.recipe.micro_batch_tokens}")
    if gpus.on_gpu(compute):
        wanted = {"gradient_checkpointing": True, "zero_stage": 3, "offload": True}
        changes = [f"{key}={str(value).lower()}" for key, value in wanted.items() if getattr(settings, key) != value]
        cures += [*(f"set compute.engine.llamafactory.{change}" for change in changes), "raise compute.gpus"]
    else:
        cures.append("run fewer workers")
    return f"ADE never changes the recipe to fit. In a new Run, these leave the gradient as it is: {'; '.join(cures)}."
