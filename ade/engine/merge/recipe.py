"""A merge job as mergekit's config and command."""

from pathlib import Path

import yaml
from pydantic import JsonValue

from ade.engine.external.environment import Environment
from ade.engine.external.gpus import Gpus
from ade.engine.external.workdir import model_argument, workdir_of
from ade.records.compute import Launch
from ade.records.jobs import MergeJob

MERGEKIT = Environment("mergekit", "0.1.5", Path(__file__).with_name("requirements"))
OUTPUT_FOLDER = "merged"


def merge_launch(job: MergeJob, folder: Path) -> Launch:
    """On the CPU, a tensor at a time, so a merge holds no GPU and gives the same weights anywhere."""
    workdir = workdir_of(folder)
    config = workdir / "merge.yaml"
    options = ["--random-seed", str(job.lineage.seed), "--no-write-model-card", "--no-copy-tokenizer"]
    return Launch(
        name="mergekit",
        command=(MERGEKIT.program("mergekit-yaml"), str(config), str(workdir / OUTPUT_FOLDER), *options),
        variables=MERGEKIT.variables() | Gpus(()).variables(),
        files={config: yaml.safe_dump(_config(job), sort_keys=False)},
        log=workdir / "mergekit.log",
        memory_advice="Merge fewer models, or on a machine with more memory.",
    )


def _config(job: MergeJob) -> dict[str, JsonValue]:
    lineage = job.lineage
    total = sum(parent.weight for parent in lineage.parents)
    shares = [parent.weight / total for parent in lineage.parents]
    parents = [_reference(folder) for folder in job.folders]
    # In bfloat16 the small changes that post-training makes would be rounded away.
    config: dict[str, JsonValue] = {"merge_method": lineage.method, "dtype": "float32"}
    if lineage.method == "slerp":
        models: list[JsonValue] = [{"model": parent} for parent in parents]
        return config | {"base_model": parents[0], "models": models, "parameters": {"t": shares[1]}}
    config["models"] = [
        {"model": parent, "parameters": {"weight": share}} for parent, share in zip(parents, shares, strict=True)
    ]
    if lineage.method == "linear":
        return config
    return config | {
        "merge_method": {"ties": "ties", "dare": "dare_ties"}[lineage.method],
        "base_model": _reference(job.model),
        "parameters": {"density": lineage.density, "normalize": True},
    }


def _reference(model: str) -> JsonValue:
    """Spelled out, because in a plain string mergekit takes `+` for an adapter and `@` for a revision."""
    return {"model": {"path": model_argument(model)}}
