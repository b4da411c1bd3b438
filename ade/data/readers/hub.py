"""The files of one split of a Hugging Face data set. Nothing from the data set is ever run."""

import re
from collections.abc import Collection
from fnmatch import fnmatchcase
from pathlib import Path

from huggingface_hub import DatasetInfo, HfApi, hf_hub_download
from huggingface_hub.errors import (  # type: ignore[attr-defined]  # HTTPError is its HTTP client's.
    GatedRepoError,
    HFValidationError,
    HTTPError,
    RepositoryNotFoundError,
)
from pydantic import BaseModel, TypeAdapter, ValidationError

from ade.data.readers.dataset import Notes
from ade.data.readers.files import DataFile
from ade.data.readers.rows import excerpt
from ade.errors import InputError

TIMEOUT_S = 30
USAGE = "Write hf:OWNER/NAME[:CONFIG][:SPLIT], or hf:OWNER/NAME/PATH for one file."
SPLIT_WORDS = {"train": "train|training", "validation": "validation|valid|val|dev", "test": "test|testing|eval"}
METADATA_FILES = {"dataset_info.json", "dataset_infos.json", "dataset_dict.json", "config.json", "state.json"}

_SOURCE = re.compile(r"hf:(?://datasets/)?(?P<repo>[\w.-]+/[\w.-]+)(?:/(?P<path>.+)|(?P<parts>(?::[^:]+){0,2}))")
_DATA_FILE = re.compile(r"\.(?:parquet|jsonl|ndjson|json|csv|tsv)(?:\.gz)?$")


class _SplitFiles(BaseModel):
    split: str
    path: str | list[str]


class _Config(BaseModel):
    """An entry under `configs` in a data set's card."""

    config_name: str
    default: bool = False
    data_dir: str = ""
    data_files: str | list[str] | list[_SplitFiles] | None = None


def download(source: str, notes: Notes) -> list[DataFile]:
    match = _SOURCE.fullmatch(source)
    if match is None:
        raise InputError(f"{source} does not name a data set. {USAGE}")
    repo = match["repo"]
    files = []
    try:
        info = HfApi().dataset_info(repo, timeout=TIMEOUT_S)
        paths = sorted(sibling.rfilename for sibling in info.siblings or [])
        if match["path"]:
            paths = [_pick(source, "file", match["path"], paths)]
        else:
            paths = _split_paths(source, info, paths, match["parts"].split(":")[1:], notes)
        for path in paths:
            saved = hf_hub_download(repo, path, repo_type="dataset", revision=info.sha)
            files.append(DataFile(f"hf:{repo}/{path}", Path(saved)))
    except GatedRepoError as error:
        raise InputError(f"{source} is gated. Accept its terms on the hub, and set HF_TOKEN.") from error
    except (RepositoryNotFoundError, HFValidationError) as error:
        raise InputError(f"{source}: no such data set. Check the name; for a private one, set HF_TOKEN.") from error
    except (HTTPError, OSError, ValueError) as error:
        cause = excerpt(str(error))
        raise InputError(f"{source}: the download failed ({cause}). Check the connection, or use a file.") from error
    notes.add(f"Read revision {info.sha} of {repo}")
    return files


def _split_paths(source: str, info: DatasetInfo, paths: list[str], parts: list[str], notes: Notes) -> list[str]:
    configs = _configs(source, info)
    wanted: str | None
    if len(parts) == 2 or (parts and parts[0] in configs):
        wanted = parts.pop(0)
    else:
        wanted = next((name for name, config in configs.items() if config.default or name == "default"), None)
    config = configs[_pick(source, "config", wanted, configs)]
    splits = _splits(config, [path for path in paths if _is_data(path)])
    if not splits:
        raise InputError(f"{source} has no JSON, CSV, TSV or Parquet files. Export it to one of those.")
    split = _pick(source, "split", parts[0] if parts else None, splits)
    chosen = splits[split]
    # Without a list in the card, only numbered shards are surely parts of one whole.
    if config.data_files is None and len({re.sub(r"(?<=[-_])\d+(?=[-.])|^\d+", "", path) for path in chosen}) > 1:
        listed = ", ".join(map(excerpt, chosen))
        raise InputError(f"{source}: the data set does not say which of these files to read: {listed}. {USAGE}")
    notes.add(f"Read config {excerpt(config.config_name)}, split {excerpt(split)}")
    return chosen


def _configs(source: str, info: DatasetInfo) -> dict[str, _Config]:
    listed = info.card_data.get("configs") if info.card_data else None
    try:
        configs = TypeAdapter(list[_Config]).validate_python(listed or [{"config_name": "default"}])
    except ValidationError as error:
        raise InputError(f"{source}: cannot make sense of `configs` in the data set's card. {USAGE}") from error
    return {config.config_name: config for config in configs}


def _is_data(path: str) -> bool:
    return _DATA_FILE.search(path) is not None and not path.startswith(".") and Path(path).name not in METADATA_FILES


def _splits(config: _Config, paths: list[str]) -> dict[str, list[str]]:
    folder = Path(config.data_dir)
    paths = [path for path in paths if Path(path).is_relative_to(folder)]
    if config.data_files is None:
        named = {
            split: [path for path in paths if re.search(rf"(?<![a-z])(?:{words})(?![a-z])", path.lower())]
            for split, words in SPLIT_WORDS.items()
        }
        splits = named if any(named.values()) else {"train": paths}
    else:
        splits = {}
        for entry in [config.data_files] if isinstance(config.data_files, str) else config.data_files:
            listed = _SplitFiles(split="train", path=entry) if isinstance(entry, str) else entry
            patterns = [listed.path] if isinstance(listed.path, str) else listed.path
            matched = [path for path in paths if any(_matches(path, folder / pattern) for pattern in patterns)]
            splits.setdefault(listed.split, []).extend(matched)
    return {split: found for split, found in splits.items() if found}


def _matches(path: str, pattern: Path) -> bool:
    """As a glob: `*` stays within one folder, and `**` crosses any number of them."""
    glob = pattern.as_posix()
    if "**" in glob:
        return fnmatchcase(path, glob.replace("**/", "*"))
    return fnmatchcase(path, glob) and path.count("/") == glob.count("/")


def _pick(source: str, kind: str, wanted: str | None, names: Collection[str]) -> str:
    if wanted is None and len(names) == 1:
        return next(iter(names))
    if wanted is not None and wanted in names:
        return wanted
    cause = f"name a {kind}" if wanted is None else f"no {kind} is called {excerpt(wanted)}"
    raise InputError(f"{source}: {cause}. There are: {', '.join(map(excerpt, names))}. {USAGE}")
