"""The `vllm serve` command for a model."""

import json
from pathlib import Path

from ade.engine.external.environment import Environment
from ade.engine.external.gpus import Gpus
from ade.engine.external.workdir import model_argument, workdir_of
from ade.records.compute import Launch, VllmSettings

VLLM = Environment("vllm", "0.24.0", Path(__file__).with_name("requirements"))
KEY_VARIABLE = "VLLM_API_KEY"
HOST = "127.0.0.1"
VARIABLES = {
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_USE_FLASHINFER_SAMPLER": "0",  # That sampler is compiled on the spot, which fails without nvcc.
}
LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
"""Those for which vLLM makes room."""


def copies(settings: VllmSettings, gpus: Gpus) -> int:
    return max(1, len(gpus) // settings.tensor_parallel)


def serve_launch(
    model: str,
    settings: VllmSettings,
    gpus: Gpus,
    folder: Path,
    context: int,
    port: int = 8000,
    name: str = "ade",
    adapter: tuple[str, int] | None = None,
) -> Launch:
    """`context` is the longest prompt with its response. `name` is what the server answers to.

    `adapter` is a folder and its rank. Merged into a bfloat16 model, much of it would be rounded away.
    """
    options = {
        "--host": HOST,
        "--port": port,
        "--served-model-name": f"{name}-base" if adapter else name,
        "--max-model-len": context,
        "--dtype": "auto",  # bfloat16, unless the GPU lacks it, as a T4 does.
        "--seed": 0,
        # Otherwise the model's own top-k and repetition penalty would shape what is sampled.
        "--generation-config": "vllm",
        "--gpu-memory-utilization": settings.gpu_memory,
        "--tensor-parallel-size": settings.tensor_parallel,
        "--data-parallel-size": copies(settings, gpus),
    }
    words = [str(word) for option in options.items() for word in option]
    if adapter:
        rank = next((each for each in LORA_RANKS if each >= adapter[1]), adapter[1])
        words += ["--max-lora-rank", str(rank), "--lora-modules", json.dumps({"name": name, "path": adapter[0]})]
        words.append("--enable-lora")
    return Launch(
        name="vLLM",
        command=(VLLM.program("vllm"), "serve", model_argument(model), *words, *settings.arguments),
        variables=VLLM.variables() | gpus.variables() | VARIABLES,
        log=workdir_of(folder) / "vllm.log",
        memory_advice=(
            f"ADE never shortens responses to fit. Move compute.engine.vllm.gpu_memory from {settings.gpu_memory:g}: "
            "down if another process shares the GPU, up if the log says that the KV cache has no room. Or raise "
            "compute.engine.vllm.tensor_parallel."
        ),
    )
