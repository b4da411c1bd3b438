"""A LoRA adapter's folder, in PEFT's format. Nothing here imports torch."""

import json
from collections.abc import Iterable
from pathlib import Path

from ade.errors import JobFailed
from ade.records.recipe import LORA_SCALE

CONFIG_FILE = "adapter_config.json"
WEIGHTS_FILE = "adapter_model.safetensors"
BEYOND_PLAIN_LORA = ("use_dora", "use_rslora", "rank_pattern", "alpha_pattern", "modules_to_save", "lora_bias")
PREFIX = "base_model.model."
"""Of each tensor's name, before the module's."""


def is_adapter(folder: str | Path) -> bool:
    return (Path(folder) / CONFIG_FILE).is_file()


def rank_and_scale(folder: str | Path) -> tuple[int, float]:
    config = json.loads((Path(folder) / CONFIG_FILE).read_bytes())
    return config["r"], config["lora_alpha"] / config["r"]


def base_of(folder: str | Path) -> str:
    """Of an adapter that PEFT saved. One that plain LoRA's arithmetic would misread is refused."""
    config = json.loads((Path(folder) / CONFIG_FILE).read_bytes())
    if other := [name for name in BEYOND_PLAIN_LORA if config.get(name)]:
        cure = "Merge it first, with `model.merge_and_unload().save_pretrained(FOLDER)`."
        raise JobFailed("model", f"The adapter uses {other[0]}, and ADE reads plain LoRA alone. {cure}")
    return str(config.get("base_model_name_or_path") or "")


def write_config(folder: Path, rank: int, modules: Iterable[str]) -> None:
    """It names no base model, so that a checkpoint's digest does not depend on where that lay."""
    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": None,
        "r": rank,
        "lora_alpha": LORA_SCALE * rank,
        "target_modules": sorted({module.rpartition(".")[2] for module in modules}),
    }
    (folder / CONFIG_FILE).write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")


def name_base(folder: Path, model: str) -> None:
    config = json.loads((folder / CONFIG_FILE).read_bytes()) | {"base_model_name_or_path": model}
    (folder / CONFIG_FILE).write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")
