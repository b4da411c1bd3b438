"""A model's files and its size, whether it is named by a folder or by a Hugging Face id."""

import json
import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

TEXT_FILES = ["*.json", "*.jinja", "*.txt", "*.model"]
WEIGHTS = "*.safetensors"


def model_folder(model: str, weights: bool = True) -> Path:
    """What the Hub's cache already holds comes first: it needs no network, and cannot change during a Run."""
    if Path(model).is_dir():
        return Path(model)
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import LocalEntryNotFoundError

    complete_cached(model)
    patterns = [*TEXT_FILES, WEIGHTS] if weights else TEXT_FILES
    try:
        folder = Path(snapshot_download(model, allow_patterns=patterns, ignore_patterns="*/*", local_files_only=True))
        if not weights or any(folder.glob(WEIGHTS)):
            return folder
    except LocalEntryNotFoundError:
        pass
    return Path(snapshot_download(model, allow_patterns=patterns, ignore_patterns="*/*"))


TOKENIZER_CONFIG = "tokenizer_config.json"
OPTIONAL_FILES = (TOKENIZER_CONFIG, "chat_template.jinja", "generation_config.json")


@cache
def complete_cached(model: str) -> None:
    """Another program may have cached only some files. The model would then load, but with no chat template.

    Raises `ValueError` if that cannot be ruled out.
    """
    import huggingface_hub as hub
    from huggingface_hub.errors import RemoteEntryNotFoundError

    if not isinstance(config := hub.try_to_load_from_cache(model, "config.json"), str):
        return
    for name in OPTIONAL_FILES:
        if hub.try_to_load_from_cache(model, name) is not None:  # It is there, or known not to exist.
            continue
        revision = Path(config).parent.name
        try:
            # First a request with no retry, because a download takes minutes to give up.
            hub.get_hf_file_metadata(hub.hf_hub_url(model, name, revision=revision), timeout=HUB_TIMEOUT_S)
            hub.hf_hub_download(model, name, revision=revision)
        except RemoteEntryNotFoundError:
            continue
        except Exception as error:  # The Hub's client and its HTTP library share no base class.
            if name == TOKENIZER_CONFIG:
                raise ValueError(f"the cache lacks its {name}, and the Hub cannot be reached") from error
            return


WEIGHTS_FILE = "model.safetensors"
HUB_TIMEOUT_S = 10
FEWEST_BYTES_A_PARAMETER = 2


def most_parameters(model: str) -> int | None:
    """From the size of its weights. None for a model in shards, which is a large one, or one that cannot be found."""
    size = _weight_bytes(model)
    return size // FEWEST_BYTES_A_PARAMETER if size else None


def _weight_bytes(model: str) -> int | None:
    if Path(model).exists():
        file = Path(model) / WEIGHTS_FILE
        return file.stat().st_size if file.is_file() else None
    import huggingface_hub as hub

    try:
        if isinstance(cached := hub.try_to_load_from_cache(model, WEIGHTS_FILE), str):
            return Path(cached).stat().st_size
        return hub.get_hf_file_metadata(hub.hf_hub_url(model, WEIGHTS_FILE), timeout=HUB_TIMEOUT_S).size
    except Exception:  # Loading it will fail too, and say why.
        return None


def config_at_hand(model: str) -> dict[str, Any] | None:
    """Its `config.json`, if that needs no download."""
    import huggingface_hub as hub

    with suppress(OSError, ValueError):
        found = (
            Path(model) / "config.json" if Path(model).is_dir() else hub.try_to_load_from_cache(model, "config.json")
        )
        if isinstance(found, str | Path):
            return dict(json.loads(Path(found).read_bytes()))
    return None


def parameters_in_name(model: str) -> int | None:
    """As in `Qwen3-4B-Base` or `SmolLM2-360M`."""
    size = re.search(r"(?<![\w.])(\d+(?:\.\d+)?)([BM])(?![a-z])", Path(model).name, re.IGNORECASE)
    return round(float(size[1]) * {"B": 1e9, "M": 1e6}[size[2].upper()]) if size else None
