"""How much memory a training needs on the local engine, and how it is fitted to its device. Nothing here imports torch.

A plan follows from the job and the machine, never from the memory that happens to be free, so a job repeats exactly.
`python -m benchmarks.memory` sets these predictions beside measured peaks.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import psutil

from ade.errors import JobFailed
from ade.records.compute import Compute, Device, MemoryPlan, Precision, Shape
from ade.records.jobs import GrpoJob, SftJob

GIGABYTE = 10**9
BYTES: dict[Precision, int] = {"float32": 4, "bfloat16": 2}
CPU_RUNTIME_BYTES = 470_000_000
"""Python with torch and transformers."""
GPU_RUNTIME_BYTES = GIGABYTE
"""CUDA's context and its libraries' workspaces."""
USABLE_SHARE = 0.85
CPU_ACTIVATION_BYTES = 3 * 2**29
"""A CPU gains nothing from larger passes than this allows."""
CPU_SAMPLING_BYTES = 2**30
GPU_SAMPLING_SHARE = 0.2
MOST_SAMPLING_ROWS = 2048
LOGIT_COPIES = 4
CGROUP_LIMIT = Path("/sys/fs/cgroup/memory.max")
SUGGESTED_RANK = 16


@dataclass(frozen=True)
class Work:
    """One update of a training, in tokens."""

    method: str
    lora_rank: int | None
    micro_batch_tokens: int
    tokens: float
    """All that are computed, with what sequences share counted once."""
    predicted: float
    """Those that need logits."""
    longest: int
    sampled: Sequence[tuple[int, int]]
    """For the rollouts and for scoring a checkpoint: the responses, and the length of one in the cache."""
    selects: bool
    """Whether a copy of the best checkpoint is kept, in the CPU's memory."""


def work_of(job: GrpoJob | SftJob, lengths: Sequence[int], shared: int = 0) -> Work:
    """`lengths` are those of the prompts under GRPO, and of whole trajectories under SFT."""
    own, sampled = fmean(lengths) - shared, []
    if isinstance(job, GrpoJob):
        responses = job.recipe.prompts_per_step * job.recipe.group_size
        predicted: float = responses * job.max_tokens
        tokens, longest = job.recipe.prompts_per_step * own + predicted, max(lengths) + job.max_tokens
        sampled.append((responses, longest - shared))
    else:
        tokens = predicted = min(job.recipe.batch_size, len(lengths)) * own
        longest = max(lengths)
    if selects := bool(job.selection and job.selection.scores):
        assert job.selection
        scored = job.selection.evaluation
        sampled.append((len(scored.problems) * scored.samples, math.ceil(own) + scored.decoding.max_tokens))
    recipe = job.recipe
    return Work(
        job.kind, recipe.lora_rank, recipe.micro_batch_tokens, shared + tokens, predicted, longest, sampled, selects
    )


def shape_of(config: Mapping[str, Any], parameters: int | None = None) -> Shape:
    """From a `config.json`. Without `parameters`, they are counted as for Llama."""
    config = config.get("text_config") or config

    def size(*names: str, default: int) -> int:
        return next((config[name] for name in names if isinstance(config.get(name), int)), default)

    width, heads = size("hidden_size", "n_embd", "d_model", default=1), size("num_attention_heads", "n_head", default=1)
    layers, channels = size("num_hidden_layers", "n_layer", default=1), size("head_dim", default=width // heads)
    mlp, vocabulary = size("intermediate_size", "n_inner", "ffn_dim", default=4 * width), size("vocab_size", default=1)
    queries, keys = heads * channels, size("num_key_value_heads", default=heads) * channels
    embeddings = vocabulary * (1 if config.get("tie_word_embeddings", True) else 2)
    return Shape(
        parameters=parameters or width * (embeddings + layers * (2 * queries + 2 * keys + 3 * mlp)),
        layers=layers,
        width=width,
        mlp_width=mlp,
        query_width=queries,
        key_width=keys,
        vocabulary=vocabulary,
    )


def typical_shape(parameters: int) -> Shape:
    """For a model of which only the size is known: Llama's proportions, with Qwen's vocabulary."""
    width = round((parameters * 100 / 13) ** (1 / 3))
    layout = {"hidden_size": width, "num_hidden_layers": max(width // 100, 1), "intermediate_size": 7 * width // 2}
    return shape_of({**layout, "num_attention_heads": 4, "num_key_value_heads": 1, "vocab_size": 150_000}, parameters)


def cpu_device(compute: Compute) -> Device:
    """A container's limit counts, where there is one."""
    total = psutil.virtual_memory().total
    with suppress(OSError, ValueError):
        total = min(total, int(CGROUP_LIMIT.read_text()))
    return Device(is_gpu=False, memory_bytes=total // compute.workers)


def logits_at_once(on_gpu: bool) -> int:
    return 2**27 if on_gpu else 2**24


def sampling_rows(shape: Shape, length: int, precision: Precision, gpu_bytes: int | None) -> int:
    budget = int(GPU_SAMPLING_SHARE * gpu_bytes) if gpu_bytes else CPU_SAMPLING_BYTES
    return max(1, min(MOST_SAMPLING_ROWS, budget // _row_bytes(shape, length, precision)))


def plan(shape: Shape, work: Work, precision: Precision, device: Device) -> MemoryPlan:
    """The largest passes that fit. Activations are computed twice only if one sequence would not fit otherwise."""
    size, trained = BYTES[precision], trained_parameters(shape, work.lora_rank)
    copies = 2 if work.method == "grpo" and not work.lora_rank else 1  # The starting model, for the KL.
    masters = 4 * trained if work.lora_rank or precision != "float32" else 0
    best = 4 * trained if work.selects and not device.is_gpu else 0
    runtime = GPU_RUNTIME_BYTES if device.is_gpu else CPU_RUNTIME_BYTES
    held = runtime + copies * size * shape.parameters + masters + 8 * trained + best  # AdamW keeps two moments.

    logits = 4 * LOGIT_COPIES * min(logits_at_once(device.is_gpu), work.predicted * shape.vocabulary)
    head_gradient = 0 if work.lora_rank else size * shape.vocabulary * shape.width
    training = held + 4 * trained + head_gradient + logits
    room = USABLE_SHARE * device.memory_bytes - training
    layer = _layer_bytes(shape, precision)
    checkpointing = work.longest * layer * shape.layers > room
    a_token = 4 * shape.width * shape.layers + 2 * layer if checkpointing else layer * (shape.layers + 1)
    wanted = room if device.is_gpu else min(room, CPU_ACTIVATION_BYTES)
    tokens = min(work.micro_batch_tokens, max(int(wanted / a_token), work.longest))
    peaks = [training + a_token * max(min(tokens, work.tokens), work.longest)]
    for responses, length in work.sampled:
        rows = min(responses, sampling_rows(shape, length, precision, device.memory_bytes if device.is_gpu else None))
        peaks.append(held + rows * _row_bytes(shape, length, precision))
    return MemoryPlan(
        peak_bytes=round(max(peaks)), device=device, micro_batch_tokens=tokens, checkpointing=checkpointing
    )


def shortfall(shape: Shape, work: Work, precision: Precision, device: Device) -> tuple[str, list[str]] | None:
    """If the training cannot fit: why, and the first of the settings that would make it, as `--set` takes them."""
    needed = plan(shape, work, precision, device).peak_bytes
    if needed <= device.memory_bytes:
        return None
    lora = replace(work, lora_rank=min(work.lora_rank or SUGGESTED_RANK, SUGGESTED_RANK))
    rank, narrow = f"{work.method}.lora_rank={lora.lora_rank}", "compute.precision=bfloat16"
    options: list[tuple[list[str], Work, Precision]] = [([rank], lora, precision), ([rank, narrow], lora, "bfloat16")]
    where = "the GPU" if device.is_gpu else "each worker's share of this machine"
    reason = f"A training needs about {gigabytes(needed)}, and {where} has {gigabytes(device.memory_bytes)}."
    for settings, changed, other in options:
        if (then := plan(shape, changed, other, device).peak_bytes) <= device.memory_bytes:
            settings = [each for each in settings if each != rank or changed != work]
            return f"{reason} With {' and '.join(settings)} it would need {gigabytes(then)}.", settings
    length = "max_tokens" if work.method == "grpo" else "sft.max_tokens"
    engine = "verl" if work.method == "grpo" else "llamafactory"
    fewer = (
        f"spread it over GPUs with compute.engine.{work.method}={engine}" if device.is_gpu else "lower compute.workers"
    )
    return f"{reason} LoRA would not fit either. Lower {length}, take a smaller model, or {fewer}.", []


def require_room(shape: Shape, work: Work, precision: Precision, device: Device) -> MemoryPlan:
    if lacking := shortfall(shape, work, precision, device):
        raise JobFailed("out_of_memory", lacking[0])
    return plan(shape, work, precision, device)


def describe(planned: MemoryPlan) -> str:
    where = "the GPU's" if planned.device.is_gpu else "a worker's"
    how = f"{planned.micro_batch_tokens:,} tokens a pass" + (", with activation checkpointing" * planned.checkpointing)
    has = f"{where} {gigabytes(planned.device.memory_bytes)}"
    return f"A training needs about {gigabytes(planned.peak_bytes)} of {has}, at {how}."


def gigabytes(count: float) -> str:
    return f"{count / GIGABYTE:,.1f} GB"


def trained_parameters(shape: Shape, lora_rank: int | None) -> int:
    if lora_rank is None:
        return shape.parameters
    sides = 7 * shape.width + 2 * shape.query_width + 2 * shape.key_width + 3 * shape.mlp_width
    return lora_rank * shape.layers * sides


def _layer_bytes(shape: Shape, precision: Precision) -> int:
    """What one layer keeps of one token for the backward pass: around its two norms, its attention and its MLP."""
    kept = 2 * shape.width + 3 * shape.query_width + 4 * shape.key_width + 4 * shape.mlp_width
    return 4 * 4 * shape.width + BYTES[precision] * kept


def _row_bytes(shape: Shape, length: int, precision: Precision) -> int:
    """Of one response while it is sampled: its keys and values, and the logits from which a token is chosen."""
    return BYTES[precision] * length * 2 * shape.layers * shape.key_width + 4 * (LOGIT_COPIES + 1) * shape.vocabulary
