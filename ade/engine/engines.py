"""The engine that a configuration names: what it would run, what it lacks, and opening it.

Only `open_engine` imports torch.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from ade.engine.external import gpus
from ade.engine.external.environment import Environment
from ade.engine.external.scorer import CANDIDATES, SCORING
from ade.engine.external.trainer import Trainer
from ade.engine.external.workdir import workdir_of
from ade.engine.llamafactory.trainer import LlamaFactory
from ade.engine.merge.recipe import MERGEKIT, merge_launch
from ade.engine.protocols import Engine
from ade.engine.verl.trainer import VerlTrainer
from ade.engine.vllm.commands import VLLM, serve_launch
from ade.errors import InputError
from ade.records.compute import Compute, EngineName, Launch
from ade.records.config import RunConfig
from ade.records.jobs import BaseJob, EvalJob, Evaluation, GrpoJob, Job, MergeJob, SftJob
from ade.records.recipe import MethodName

TRAINERS: Mapping[EngineName, type[Trainer]] = {"verl": VerlTrainer, "llamafactory": LlamaFactory}
ENVIRONMENTS: Mapping[str, Environment] = {
    each.name: each for each in (*(trainer.environment for trainer in TRAINERS.values()), VLLM, MERGEKIT)
}


def open_engine(compute: Compute) -> Engine:
    from ade.engine.local.engine import LocalEngine

    if not _trainers(compute) and compute.engine.sampler == "local" and not compute.engine.vllm.url:
        return LocalEngine(compute)
    from ade.engine.external.engine import HeavyEngine  # Its client of vLLM needs the OpenAI SDK.

    return HeavyEngine(compute, _trainers(compute), environments_of(compute))


def environments_of(compute: Compute) -> list[Environment]:
    """Those that every Run with these settings needs."""
    trainers = [trainer.environment for trainer in _trainers(compute).values()]
    return [*trainers, *([VLLM] if compute.engine.sampler == "vllm" else [])]


def mismatch(config: RunConfig, method: MethodName) -> str | None:
    """Why the method's engine cannot train by it."""
    name = config.compute.engine.of(method)
    if name not in TRAINERS or TRAINERS[name].method == method:
        return None
    able = " or ".join([*(name for name, each in TRAINERS.items() if each.method == method), "local"])
    does = f"{name} trains by {TRAINERS[name].method.upper()}"
    return f"{config.task} trains by {method.upper()}, and in ADE {does} only. Give --engine {able}."


def refusals(config: RunConfig, method: MethodName | Literal["script"]) -> list[str]:
    """Why no machine could run this configuration, each reason with its cure."""
    if method == "script":
        is_plain = config.compute.executor == "local" and not _trainers(config.compute)
        return (
            _hardware_refusals(config.compute)
            if is_plain
            else ["A script trains by itself, on this machine. Leave out --engine and --executor."]
        )
    if wrong := mismatch(config, method):
        return [wrong]
    faults, trainer = _hardware_refusals(config.compute), _trainers(config.compute).get(method)
    if config.scoring.environment.name and (config.compute.engine.sampler == "vllm" or config.compute.engine.vllm.url):
        faults.append(
            "Episodes are evaluated by ADE's own sampler. Set compute.engine.sampler to local, and no vllm.url."
        )
    if config.scoring.environment.name and method == "sft" and trainer:
        faults.append("Only ADE's own engine learns from recorded episodes. Give --engine local.")
    if method == "sft" and config.sft.lora_rank and config.sft.added_tokens:
        faults.append("LoRA leaves the embeddings as they are, so it cannot learn sft.added_tokens. Unset either.")
    return [*faults, *(trainer.refusals(config) if trainer else ())]


def cluster_refusals(compute: Compute) -> list[str]:
    if compute.nodes > 1 and (compute.executor != "ray" or compute.shared_folder is None):
        return [
            f"A job on {compute.nodes} nodes needs a cluster, and a folder that they all see. Give --executor ray, "
            "and set compute.shared_folder."
        ]
    return []


def _hardware_refusals(compute: Compute) -> list[str]:
    settings, faults = compute.engine, cluster_refusals(compute)
    if settings.sampler == "vllm" and compute.device == "cpu":
        faults.append("vLLM needs a GPU. Set compute.device to cuda, or compute.engine.sampler to local.")
    if not gpus.on_gpu(compute):
        return faults
    if _trainers(compute) and settings.scoring_gpus >= compute.gpus_per_node:
        faults.append(
            f"compute.engine.scoring_gpus is {settings.scoring_gpus}, which leaves none of a machine's "
            f"{compute.gpus_per_node} GPUs to train on. Lower it, or raise compute.gpus."
        )
    if settings.sampler == "vllm" and settings.vllm.tensor_parallel > (fewest := len(gpus.for_scoring(compute))):
        faults.append(
            f"compute.engine.vllm.tensor_parallel is {settings.vllm.tensor_parallel}, and an evaluation may have "
            f"only {fewest} GPUs. Lower it, or raise compute.engine.scoring_gpus or compute.gpus."
        )
    return faults


def lacks(compute: Compute) -> list[str]:
    """What this machine is missing in order to run the jobs, each with its cure."""
    return [lack for each in environments_of(compute) for lack in each.lacks(gpus.on_gpu(compute))]


def merging_lacks() -> list[str]:
    """None if this machine can run a `MergeJob`."""
    return MERGEKIT.lacks(on_gpu=False)


def require_ready(config: RunConfig, method: MethodName | Literal["script"]) -> None:
    """Before a Run starts. A cluster's nodes are asked what they lack when it is joined."""
    faults = refusals(config, method) or (lacks(config.compute) if config.compute.executor == "local" else [])
    if faults:
        raise InputError("\n".join(faults))


def launches(compute: Compute, job: Job, folder: Path) -> list[Launch]:
    """Every process that the job would start, with its configs. Nothing is run, read or written."""
    match job:
        case MergeJob():
            return [merge_launch(job, folder)]
        case EvalJob():
            return _serving(compute, job, job.model, job.evaluation, gpus.held(compute), folder)
        case GrpoJob() | SftJob() if trainer := _trainers(compute).get(job.kind):
            launch = trainer.launch(job, folder)
            found = [launch.model_copy(update={"companions": ()}), *launch.companions]
            if job.selection and job.selection.scores:
                checkpoint, scoring = workdir_of(folder) / CANDIDATES / "STEP", workdir_of(folder) / SCORING
                held = gpus.for_scoring(compute)
                rank = job.recipe.lora_rank
                model, adapter = (job.model, (str(checkpoint), rank)) if rank else (str(checkpoint), None)
                found += _serving(compute, job, model, job.selection.evaluation, held, scoring, adapter)
            return found
    return []


def _serving(
    compute: Compute,
    job: BaseJob[Any],
    model: str,
    evaluation: Evaluation,
    held: gpus.Gpus,
    folder: Path,
    adapter: tuple[str, int] | None = None,
) -> list[Launch]:
    """With no tokenizer at hand, the longest prompt is taken to be as long as a training prompt may be."""
    context = job.prompting.max_tokens + evaluation.decoding.max_tokens
    if compute.engine.sampler != "vllm":
        return []
    return [serve_launch(model, compute.engine.vllm, held, folder, context, adapter=adapter)]


def _trainers(compute: Compute) -> dict[MethodName, Trainer]:
    return {each.method: each(compute) for name, each in TRAINERS.items() if compute.engine.of(each.method) == name}
