"""Where jobs run and on what: the executor, the engines and their settings, and the commands of the heavy ones."""

from pathlib import Path, PurePosixPath
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from ade.records.base import Record
from ade.records.llm import BaseUrl


class VerlSettings(Record):
    gpu_memory: float = Field(default=0.5, gt=0, lt=1, description="Share of each GPU that vLLM takes to sample.")
    tensor_parallel: int = Field(default=1, gt=0, description="GPUs that hold one copy of the model to sample from.")
    offload: bool = Field(default=False, description="Keep weights and optimizer in main memory between uses.")
    attention: Literal["sdpa", "flash_attention_2"] = Field(
        default="sdpa", description="The trainer's. `flash_attention_2` needs flash-attn in verl's environment."
    )


EngineName = Literal["local", "verl", "llamafactory"]
Precision = Literal["float32", "bfloat16"]


class VllmSettings(Record):
    url: BaseUrl | None = Field(
        default=None, description="A server of yours that serves the Run's model; it scores that model alone."
    )
    gpu_memory: float = Field(default=0.9, gt=0, le=1, description="Share of each GPU's memory that vLLM takes.")
    tensor_parallel: int = Field(default=1, gt=0, description="GPUs for one copy of the model; the rest hold more.")
    concurrency: int = Field(default=256, gt=0, description="Requests in flight, for each copy of the model.")
    start_timeout_s: float = Field(default=1200.0, gt=0, description="For the server to load the model.")
    arguments: tuple[str, ...] = Field(default=(), description="More words for `vllm serve`.")


class LlamaFactorySettings(Record):
    zero_stage: Literal[0, 1, 2, 3] = Field(default=3, description="DeepSpeed's, on two or more GPUs; 0 is plain DDP.")
    offload: bool = Field(default=False, description="DeepSpeed keeps the optimizer in the CPU's memory.")
    gradient_checkpointing: bool = Field(default=True, description="On a GPU: slower, in far less memory.")


class EngineSettings(Record):
    name: EngineName = Field(default="local", description="What trains; `--engine` sets it.")
    grpo: Literal["local", "verl"] | None = Field(default=None, description="In place of `name`, for GRPO alone.")
    sft: Literal["local", "llamafactory"] | None = Field(default=None, description="In place of `name`, for SFT alone.")
    sampler: Literal["local", "vllm"] = Field(default="local", description="What samples in an evaluation.")
    scoring_gpus: int = Field(
        default=0, ge=0, description="Of a job's GPUs, those that score checkpoints while a heavy engine trains."
    )
    vllm: VllmSettings = VllmSettings()
    verl: VerlSettings = VerlSettings()
    llamafactory: LlamaFactorySettings = LlamaFactorySettings()

    def of(self, method: Literal["grpo", "sft"]) -> EngineName:
        return (self.grpo if method == "grpo" else self.sft) or self.name

    @property
    def names(self) -> set[EngineName]:
        return {self.of("grpo"), self.of("sft")}


class Launch(Record):
    """One process of a heavy engine, whole, so that a dry run shows the very thing that a Run starts."""

    name: str = Field(description="What a message calls the process.")
    command: tuple[str, ...]
    variables: dict[str, str] = Field(description="Added to the environment.")
    files: dict[Path, str] = Field(default={}, description="Configs that are written first, with their text.")
    inputs: dict[Path, str] = Field(default={}, description="What each file holds that is made from the job's data.")
    log: Path = Field(description="The process runs in this file's folder.")
    memory_advice: str = Field(description="What to change if it runs out of memory. Never a part of the recipe.")
    companions: tuple["Launch", ...] = Field(default=(), description="What a dry run lists with it.")


class Compute(Record):
    device: Literal["auto", "cpu", "cuda"] = Field(default="auto", description="`auto` takes a GPU if there is one.")
    precision: Precision | Literal["auto"] = Field(
        default="auto",
        description="Of the local engine's products. `auto` takes bfloat16 where the device has it and the model has "
        "10M weights or more.",
    )
    workers: int = Field(default=1, gt=0, description="Jobs that run at once.")
    threads: int | None = Field(default=None, gt=0, description="CPU threads for each worker; all cores if unset.")
    gpus: int = Field(default=1, gt=0, description="GPUs that each job holds in all, where the device is a GPU.")
    nodes: int = Field(default=1, gt=0, description="Machines over which one job's GPUs are spread evenly.")
    jobs_per_gpu: int = Field(default=1, gt=0, le=64, description="Above 1, that many one-GPU jobs share each GPU.")
    silence_s: float = Field(
        default=3600.0, gt=0, description="A job that reports no progress for this long is ended and tried again."
    )
    executor: Literal["local", "ray"] = Field(default="local", description="Where jobs run; `--executor` sets it.")
    shared_folder: str | None = Field(
        default=None, description="A folder that every Ray node mounts at this path. What lies in it is never copied."
    )
    pass_env: tuple[Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")], ...] = Field(
        default=(), description="Environment variables to send to Ray workers, besides the keys that a job needs."
    )
    lease_timeout_s: float = Field(
        default=3600.0, gt=0, description="The Run pauses when a Ray cluster has had no room for any job this long."
    )
    engine: EngineSettings = EngineSettings()

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.gpus % self.nodes:
            raise ValueError(f"gpus is a job's total, and {self.gpus} cannot be spread evenly over {self.nodes} nodes")
        if self.jobs_per_gpu > 1 and self.gpus > 1:
            raise ValueError("only jobs that hold one GPU can share it: set gpus or jobs_per_gpu to 1")
        if self.shared_folder is not None and not PurePosixPath(self.shared_folder).is_absolute():
            raise ValueError("shared_folder must be an absolute path, the same on every node")
        return self

    @property
    def gpus_per_node(self) -> int:
        return self.gpus // self.nodes

    def for_measuring(self) -> "Compute":
        """One worker on this machine's CPU, which can count tokens while a Run holds every GPU."""
        return Compute(device="cpu", threads=self.threads, precision="float32")


class Device(Record):
    """What one job may use."""

    is_gpu: bool
    memory_bytes: int


class Shape(Record):
    """The sizes of a model that decide how much memory it needs."""

    parameters: int
    layers: int
    width: int
    mlp_width: int
    query_width: int
    key_width: int
    vocabulary: int


class MemoryPlan(Record):
    """How one training is fitted to its device."""

    peak_bytes: int
    device: Device
    micro_batch_tokens: int
    checkpointing: bool = Field(description="Whether the backward pass computes each layer's activations again.")
