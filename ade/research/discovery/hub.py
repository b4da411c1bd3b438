"""Hugging Face data sets, by the Hub's and the dataset viewer's APIs. Only tables of a bounded size are fetched.

`huggingface_hub` calls the same endpoints, but it has no size cap, and its waits cannot be ended.
"""

import gzip
import io
import re
import zlib
from dataclasses import dataclass
from typing import Annotated
from urllib.parse import quote

from pydantic import BaseModel, Field, JsonValue

from ade.records.base import digest_of
from ade.records.research.actions import Category
from ade.records.research.settings import MB
from ade.research.discovery.fetching import (
    PAGE_HITS,
    DiscoveryFailed,
    Document,
    Fetcher,
    Hit,
    Hits,
    Params,
    Service,
    parsed,
    skipped,
)

TABLE = re.compile(r"\.(parquet|(jsonl?|ndjson|csv|tsv)(\.gz)?)\Z", re.IGNORECASE)
WEIGHTS = re.compile(r"\.(safetensors|bin|pth?|ckpt|gguf|onnx|h5|msgpack|np[yz])\Z", re.IGNORECASE)
ALLOWED = "Only JSON, JSON Lines, CSV, TSV (each also as .gz) and Parquet files can be downloaded."
BATCH_ROWS = 1024


def check_name(name: str) -> None:
    if WEIGHTS.search(name):
        message = f"Weights must descend from the base model. {ALLOWED}"
        raise DiscoveryFailed("forbidden", message, category=Category.FOREIGN_WEIGHTS)
    if not TABLE.search(name) or {"", ".", ".."} & set(name.split("/")):
        raise DiscoveryFailed("forbidden", f"{ALLOWED} Name one as `inspect_dataset` lists it.")


def check_size(size: int, megabytes: float) -> None:
    if size > megabytes * MB:
        raise DiscoveryFailed("over_quota", f"Unpacked, the file is over this Run's {megabytes:g} MB. Take another.")


def check_unpacked_size(content: bytes, megabytes: float) -> None:
    """By content and not by name, as the data reader goes."""
    try:
        if content.startswith(b"\x1f\x8b"):
            with gzip.GzipFile(fileobj=io.BytesIO(content)) as stream:
                content = stream.read(int(megabytes * MB) + 1)
            check_size(len(content), megabytes)
    except (OSError, EOFError, zlib.error) as error:
        raise DiscoveryFailed("failed", "The file's gzip data is damaged. Take another.") from error
    if content.startswith(b"PAR1"):
        _check_parquet(content, megabytes)


def _check_parquet(content: bytes, megabytes: float) -> None:
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(io.BytesIO(content)) as file:
            groups = [file.metadata.row_group(at).total_byte_size for at in range(file.num_row_groups)]
            check_size(sum(groups), megabytes)
            # Those sizes count a repeated value once. One row can be as large as its group, which bounds a batch.
            rows = min(BATCH_ROWS, int(4 * megabytes * MB / max([1, *groups])))
            size = 0
            for batch in file.iter_batches(max(rows, 1), use_threads=False):
                size += batch.nbytes
                check_size(size, megabytes)
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise DiscoveryFailed("failed", "The file's Parquet data is damaged. Take another.") from error


INTERVAL_S = 0.6
"""500 requests in five minutes."""
TELLING_TAGS = ("license:", "size_categories:", "task_categories:", "format:")


class _Dataset(BaseModel):
    id: str
    description: str | None = None
    downloads: int | None = None
    likes: int | None = None
    gated: bool | str | None = None
    tags: list[str] = []


class _Stored(BaseModel):
    sha256: str


class File(BaseModel):
    name: str = Field(alias="rfilename")
    size: int | None = None
    lfs: _Stored | None = None


class Listing(_Dataset):
    sha: Annotated[str, Field(pattern=r"^[0-9a-f]{40,64}$")]
    siblings: list[File] = []


class Split(BaseModel):
    config: str
    split: str


class _Splits(BaseModel):
    splits: list[Split]


class _Row(BaseModel):
    row: dict[str, JsonValue]


class Sample(BaseModel):
    rows: list[_Row]
    num_rows_total: int | None = None


@dataclass(frozen=True)
class Download:
    origin: str
    content: bytes


class Hub:
    def __init__(self, fetcher: Fetcher) -> None:
        settings = fetcher.settings
        self._fetcher = fetcher
        self._hub = Service("The Hub", settings.hub_url, INTERVAL_S, settings.hub_key_env)
        self._viewer = Service("The dataset viewer", settings.viewer_url, INTERVAL_S, settings.hub_key_env)

    def search(self, query: str, page: int) -> Hits:
        # The Hub pages by a cursor that an agent would have to carry, so the earlier pages are fetched again.
        params: Params = {
            "search": query,
            "sort": "downloads",
            "limit": page * PAGE_HITS + 1,
            "expand": ["description", "downloads", "likes", "gated", "tags"],
        }
        body = self._fetcher.get(self._hub, "/api/datasets", params)
        found = parsed(list[_Dataset], body, self._hub.name)[skipped(page) :]
        return Hits([self._hit(each) for each in found[:PAGE_HITS]], more=len(found) > PAGE_HITS)

    def listing(self, dataset: str, revision: str) -> Listing:
        path = f"/api/datasets/{dataset}/revision/{quote(revision, safe='')}"
        return parsed(Listing, self._fetcher.get(self._hub, path, {"blobs": "true"}), self._hub.name)

    def splits(self, dataset: str) -> list[Split]:
        body = self._fetcher.get(self._viewer, "/splits", {"dataset": dataset})
        return parsed(_Splits, body, self._viewer.name).splits

    def card(self, dataset: str, revision: str) -> Document:
        body = self._fetcher.get(self._hub, _path_of(dataset, revision, "README.md"))
        return Document(f"hf:{dataset}/README.md@{revision}", body.decode(errors="replace"))

    def sample(self, dataset: str, split: Split, start: int, count: int) -> Sample:
        params: Params = {"dataset": dataset, **split.model_dump(), "offset": start, "length": count}
        return parsed(Sample, self._fetcher.get(self._viewer, "/rows", params), self._viewer.name)

    def download(self, dataset: str, revision: str, name: str) -> Download:
        """From the commit that `revision` is at now, so that the origin names these very bytes."""
        check_name(name)
        megabytes, listing = self._fetcher.settings.download_mb, self.listing(dataset, revision)
        file = next((each for each in listing.siblings if each.name == name), None)
        if not file:
            raise DiscoveryFailed("not_found", f"{dataset} has no such file. `inspect_dataset` lists its files.")
        check_size(file.size or 0, megabytes)
        content = self._fetcher.download(self._hub, _path_of(dataset, listing.sha, name))
        if file.size not in (None, len(content)) or (file.lfs and file.lfs.sha256 != digest_of(content)):
            raise DiscoveryFailed("failed", "What arrived is not the file that the Hub lists. Try again.")
        check_unpacked_size(content, megabytes)
        return Download(f"hf:{dataset}/{name}@{listing.sha}", content)

    def _hit(self, dataset: _Dataset) -> Hit:
        facts = dataset.model_dump(include={"downloads", "likes", "gated"})
        tags = ", ".join(each for each in dataset.tags if each.startswith(TELLING_TAGS))
        return Hit(dataset.id, f"{self._hub.url}/datasets/{dataset.id}", dataset.description, facts | {"tags": tags})


def _path_of(dataset: str, revision: str, file: str) -> str:
    return f"/datasets/{dataset}/resolve/{quote(revision, safe='')}/{quote(file)}"
