"""Taking the model that a command saved."""

import hashlib
import shutil
from collections.abc import Iterable
from pathlib import Path

import torch
from safetensors.torch import load_file

from ade.engine.common.adapters import base_of, is_adapter
from ade.engine.common.language import naming_model, read_language
from ade.engine.local.models import merge_in_place
from ade.errors import JobFailed
from ade.records.arms import NO_MODEL
from ade.records.base import digest_of_json
from ade.records.jobs import ScriptJob

WEIGHTS = ("*.safetensors", "pytorch_model*.bin")
DESCRIPTIONS = ("*.json", "*.jinja", "*.txt", "*.model")
SAVE = "End it with `trainer.save_model(OUT)`, where OUT is the folder that `{out}` names."


def take_model(job: ScriptJob, out: Path, folder: Path) -> tuple[str, str]:
    """Returns digests of its weights, and of how it reads and writes text."""
    if job.confined and (out.is_symlink() or any(path.is_symlink() for path in out.glob("*"))):
        raise JobFailed("strategy", "It left a link in place of a file. Save the files themselves.")
    if not _matching(out, WEIGHTS):
        below = next((path.parent.relative_to(out) for each in WEIGHTS for path in out.glob(f"*/{each}")), None)
        raise JobFailed("strategy", f"It wrote no model{f', only one under {below}/' if below else ''}. {SAVE}")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for path in _matching(out, (*WEIGHTS, *DESCRIPTIONS)):
        shutil.copyfile(path, folder / path.name)
    if is_adapter(folder):
        named = base_of(folder)
        merge_in_place(job.model if job.confined else named, folder)
    elif not (folder / "tokenizer_config.json").exists():
        if job.model == NO_MODEL:
            raise JobFailed("strategy", "It saved no tokenizer. Save that beside the model, or give --model.")
        read_language(job.model).dress(folder)
    weights = hashlib.sha256()
    for path in _matching(folder, WEIGHTS):
        _require_finite(path)
        with path.open("rb") as stream:
            weights.update(hashlib.file_digest(stream, "sha256").digest())
    tokenizer = read_language(str(folder)).tokenizer
    return weights.hexdigest(), digest_of_json([tokenizer.chat_template, tokenizer.get_vocab()])


def _require_finite(path: Path) -> None:
    with naming_model(path.name):
        saved = load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
        is_finite = all(each.float().isfinite().all() for each in saved.values())
    if not is_finite:
        raise JobFailed("strategy", "It saved weights that are not finite, so its training diverged.")


def _matching(folder: Path, patterns: Iterable[str]) -> list[Path]:
    return sorted({path for pattern in patterns for path in folder.glob(pattern) if path.is_file()})
