"""The `vllm serve` command for a model."""

from pathlib import Path

from ade.engine.external.environment import Environment
from ade.engine.external.gpus import Gpus
from ade.engine.external.workdir import model_argument, workdir_of
from ade.records.compute import Launch, VllmSettings

VLLM = Environment("vllm", "0.24.0", Path(__file__).with_name("requirements"))
KEY_VARIABLE = "VLLM_API_KEY"
HOST = "127.0.0.1"


def copies(settings: VllmSettings, gpus: Gpus) -> int:
    return max(1, len(gpus) // settings.tensor_parallel)


def serve_launch(
    model: str, settings: VllmSettings, gpus: Gpus, folder: Path, context: int, port: int = 8000, name: str = "ade"
) -> Launch:
    """`context` is the longest prompt with its response. `name` is what the server answers to."""
    options = {
        "--host": HOST,
        "--port": port,
        "--served-model-name": name,
        "--max-model-len": context,
        "--dtype": "bfloat16",
        "--seed": 0,
        # Otherwise the model's own top-k and repetition penalty would shape what is sampled.
        "--generation-config": "vllm",
        "--gpu-memory-utilization": settings.gpu_memory,
        "--tensor-parallel-size": settings.tensor_parallel,
        "--data-parallel-size": copies(settings, gpus),
    }
    words = [str(word) for option in options.items() for word in option]
    return Launch(
        name="vLLM",
        command=(VLLM.program("vllm"), "serve", model_argument(model), *words, *settings.arguments),
        variables=VLLM.variables() | gpus.variables() | {"VLLM_NO_USAGE_STATS": "1"},
        log=workdir_of(folder) / "vllm.log",
        memory_advice=(
            f"ADE never shortens responses to fit. Move compute.engine.vllm.gpu_memory from {settings.gpu_memory:g}: "
            "down if another process shares the GPU, up if the log says that the KV cache has no room. Or raise "
            "compute.engine.vllm.tensor_parallel."
        ),
    )
