"""The files that a source names: a file, a sheet, a glob, a folder, or a data set on the Hub.

`datasets` says which files make up a config and a split. ADE reads each itself, to keep every digit and line number.
"""

import difflib
import glob
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from yaml import YAMLError

from ade.data.readers.dataset import Notes
from ade.data.readers.files import DataFile
from ade.data.readers.rows import excerpt
from ade.errors import InputError

HUB_PREFIX = "hf:"
HUB_USAGE = "Write hf:OWNER/NAME[:CONFIG][:SPLIT], or hf:OWNER/NAME/PATH for one file."
FOLDER_USAGE = "Write FOLDER[:CONFIG][:SPLIT], or a glob in quotes, such as 'data/train-*.parquet'."
_ON_THE_HUB = re.compile(r"hf:(?://datasets/)?(?P<repo>[\w.-]+/[\w.-]+)(?:/(?P<path>.+)|(?P<parts>(?::[^:]+){0,2}))")
_DATA_FILE = re.compile(r"(?!\.).*\.(?:parquet|arrow|jsonl|ndjson|json|csv|tsv|xlsx)(?:\.(?:gz|zstd?|xz|bz2))?")
_SHARD_COUNT = re.compile(r"\d-of-(\d+)")
_SHARD_NUMBER = re.compile(r"\d+|(?<=-)[\da-f]{16}")


def files_of(source: str, notes: Notes) -> list[DataFile]:
    if source.startswith(HUB_PREFIX):
        return _from_the_hub(source, notes)
    path, parts = _path_and_parts(source)
    if path.is_dir():
        return [DataFile(str(each), each) for each in _in_folder(source, path, parts, notes)]
    if path.is_file():
        return [DataFile(source, path, sheet=":".join(parts) or None)]
    if path.exists():
        raise InputError(f"{source} is a pipe or a device. Save its content to a file, and name that.")
    if matches := _matches(path):
        notes.add(f"Read the {len(matches):,} files that match")
        return [DataFile(str(each), each) for each in matches]
    if nearest := _nearest_path(path):
        raise InputError(f"{source}: no such file. Did you mean {nearest}?")
    raise InputError(f"{source}: no such file. Check the path; a Hugging Face data set is written hf:OWNER/NAME.")


def places_of(source: str) -> list[Path]:
    """Wherever on this machine the source's rows lie."""
    if match := _ON_THE_HUB.fullmatch(source):
        from huggingface_hub.constants import HF_HUB_CACHE

        return [Path(HF_HUB_CACHE, f"datasets--{match['repo'].replace('/', '--')}")]
    path = _path_and_parts(source)[0]
    linked = [each for each in path.rglob("*") if each.is_symlink()] if path.is_dir() else []
    return [path, *linked] if path.exists() else _matches(path)


def from_anywhere(source: str) -> str:
    """The same source, whatever the working folder. A link is not followed: its name gives the format."""
    path, parts = _path_and_parts(source)
    if source.startswith(HUB_PREFIX) or not (path.exists() or _matches(path)):
        return source
    return ":".join([str(path.resolve() if path.name in ("", "..") else path.parent.resolve() / path.name), *parts])


def set_name(source: str) -> str:
    path = Path(source)
    stem = re.split(r"[.*?\[]", path.name)[0]
    return (stem.rstrip("-_") or path.parent.name if glob.has_magic(path.name) else stem) or "test"


def _path_and_parts(source: str) -> tuple[Path, list[str]]:
    for count in range(3):
        name, *parts = source.rsplit(":", count)
        if (path := Path(name).expanduser()).exists() and (not parts or path.is_dir() or path.suffix == ".xlsx"):
            return path, parts
    return Path(source).expanduser(), []


def _matches(pattern: Path) -> list[Path]:
    found = glob.glob(str(pattern), recursive=True) if glob.has_magic(str(pattern)) else []  # noqa: PTH207
    return sorted(path for path in map(Path, found) if path.is_file())


def _nearest_path(path: Path) -> Path | None:
    if path.exists():
        return path
    folder = _nearest_path(path.parent)
    if folder is None or not folder.is_dir():
        return None
    entries = {entry.name.casefold(): entry for entry in sorted(folder.iterdir())}
    close = difflib.get_close_matches(path.name.casefold(), entries, n=1)
    return entries[close[0]] if close else None


def _library() -> Any:
    """Slow to import. It would also count each load, and ask a second service for a data set's summary."""
    import datasets

    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = datasets.config.USE_PARQUET_EXPORT = False
    datasets.disable_progress_bars()
    return datasets


def _in_folder(source: str, folder: Path, parts: list[str], notes: Notes) -> list[Path]:
    datasets = _library()
    try:
        if (folder / "state.json").exists() or (folder / "dataset_dict.json").exists():
            saved = datasets.load_from_disk(str(folder), keep_in_memory=False)
            splits = saved if isinstance(saved, dict) else {"train": saved}
            split = _pick(source, "split", ":".join(parts) or None, splits, FOLDER_USAGE)
            return [Path(each["filename"]) for each in splits[split].cache_files]
        chosen, others = _split_files(source, str(folder.resolve()), parts, notes, FOLDER_USAGE)
    except FileNotFoundError as error:
        raise InputError(f"{source} is a folder without the data files that it should have. {FOLDER_USAGE}") from error
    except (OSError, ValueError, KeyError, RuntimeError, YAMLError) as error:
        raise InputError(f"{source} cannot be read as a data set ({excerpt(str(error))}). {FOLDER_USAGE}") from error
    known = {Path(each).resolve() for each in (*chosen, *others)}
    for each in sorted(folder.iterdir()):
        if _DATA_FILE.fullmatch(each.name) and each.resolve() not in known:
            notes.add("Did not read files that are no part of a split; should they be? A glob takes them", each.name)
    return list(map(Path, chosen))


def _from_the_hub(source: str, notes: Notes) -> list[DataFile]:
    from huggingface_hub import HfApi, hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError, GatedRepoError, HFValidationError, RepositoryNotFoundError
    from huggingface_hub.utils import httpx  # type: ignore[attr-defined]

    if not (match := _ON_THE_HUB.fullmatch(source)):
        raise InputError(f"{source} does not name a data set. {HUB_USAGE}")
    repo, paths = match["repo"], [match["path"]]
    try:
        revision = HfApi().dataset_info(repo, timeout=30).sha
        if not match["path"]:
            parts = match["parts"].split(":")[1:]
            urls = _split_files(source, f"hf://datasets/{repo}", parts, notes, HUB_USAGE, revision)[0]
            paths = [url.partition(f"@{revision}/")[2] for url in urls]
        saved = {path: hf_hub_download(repo, path, repo_type="dataset", revision=revision) for path in paths}
    except GatedRepoError as error:
        raise InputError(f"{source} is gated. Accept its terms on the hub, and set HF_TOKEN.") from error
    except (RepositoryNotFoundError, HFValidationError) as error:
        raise InputError(f"{source}: no such data set. Check the name; for a private one, set HF_TOKEN.") from error
    except (EntryNotFoundError, FileNotFoundError, RuntimeError) as error:
        raise InputError(f"{source}: found no such data file, and a script is never run. {HUB_USAGE}") from error
    except (httpx.HTTPError, OSError, ValueError, YAMLError) as error:
        cause = excerpt(str(error))
        raise InputError(f"{source}: the download failed ({cause}). Check the connection, or use a file.") from error
    notes.add(f"Read revision {revision} of {repo}")
    return [DataFile(f"hf:{repo}/{path}", Path(file)) for path, file in saved.items()]


def _split_files(
    source: str, address: str, parts: list[str], notes: Notes, usage: str, revision: str | None = None
) -> tuple[Sequence[str], list[str]]:
    """The files of the split that is meant, and those of the others."""
    datasets = _library()
    module = datasets.load.dataset_module_factory(address, revision=revision).builder_configs_parameters
    configs = [each.name for each in module.builder_configs]
    named = parts.pop(0) if len(parts) == 2 or (parts and parts[0] in configs) else module.default_config_name
    config = _pick(source, "config", named, configs, usage)
    splits = datasets.load_dataset_builder(address, config, revision=revision).config.data_files
    split = _pick(source, "split", parts[0] if parts else None, list(map(str, splits)), usage)
    names = [Path(file).name for file in splits[split]]
    # Without a list in the card, only numbered shards are surely parts of one whole.
    if not module.metadata_configs and len({_SHARD_NUMBER.sub("", name) for name in names}) > 1:
        listed = ", ".join(map(excerpt, names[:10]))
        raise InputError(f"{source}: the data set does not say which of these files to read: {listed}. {usage}")
    stated = {int(found[1]) for name in names if (found := _SHARD_COUNT.search(name))}
    if len(stated) == 1 and len(names) < min(stated):
        raise InputError(
            f"{source}: only {len(names)} of {min(stated)} shards are there. Copy the rest, or use a glob."
        )
    notes.add(f"Read config {excerpt(config)}, split {excerpt(split)}")
    return splits[split], [file for name, files in splits.items() if name != split for file in files]


def _pick(source: str, kind: str, wanted: str | None, names: Collection[str], usage: str) -> str:
    if wanted is None and len(names) == 1:
        return next(iter(names))
    if wanted is not None and wanted in names:
        return wanted
    cause = f"name a {kind}" if wanted is None else f"no {kind} is called {excerpt(wanted)}"
    raise InputError(f"{source}: {cause}. There are: {', '.join(map(excerpt, names))}. {usage}")
