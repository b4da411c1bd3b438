"""Which engine trains and which samples, the settings of the heavy ones, and their commands."""

from pathlib import Path
from typing import Literal

from pydantic import Field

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
    sampler: Literal["local", "vllm"] = Field(default="local", description="What samples in an evaluation.")
    scoring_gpus: int = Field(
        default=0, ge=0, description="Of a job's GPUs, those that score checkpoints while a heavy engine trains."
    )
    vllm: VllmSettings = VllmSettings()
    verl: VerlSettings = VerlSettings()
    llamafactory: LlamaFactorySettings = LlamaFactorySettings()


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
