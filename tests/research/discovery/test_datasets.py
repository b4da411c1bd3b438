"""Finding data on the Hub, and what a download may be."""

import gzip
import io

import pyarrow.parquet
import pytest
from huggingface_hub import HfApi, hf_hub_url
from pydantic import ValidationError

from ade.records.research.actions import Category
from ade.records.research.discovery import DownloadDataset
from ade.research.discovery.hub import Hub

COMMIT = "c0" * 20


def parquet(rows):
    stream = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table({"text": rows}), stream)
    return stream.getvalue()


def offer(server, name, content, **listed):
    file = {"rfilename": name, "size": len(content), **listed}
    server.serve("/api/datasets/o/d/revision/main", {"id": "o/d", "sha": COMMIT, "siblings": [file]})
    server.serve(f"/datasets/o/d/resolve/{COMMIT}/{name}", content)


def test_it_asks_the_hub_what_the_official_client_asks(fetcher, server, internet):
    internet.names["127.0.0.1"] = ["127.0.0.1"]
    revision, name, content = "refs/convert/parquet", "a b/#0.parquet", parquet(["x"])
    server.serve("/api/datasets", [{"id": f"o/{number}"} for number in range(21)])
    listing = {"id": "o/d", "sha": COMMIT, "siblings": [{"rfilename": name}]}
    server.serve("/api/datasets/o/d/revision/refs%2Fconvert%2Fparquet", listing)
    server.serve(hf_hub_url("o/d", name, repo_type="dataset", revision=COMMIT, endpoint=""), content)
    hub, official = Hub(fetcher()), HfApi(server.url, token=False)

    found, download = hub.search("a&b", 2), hub.download("o/d", revision, name)
    assert ([each.title for each in found.hits], found.more) == ([f"o/{number}" for number in range(10, 20)], True)
    assert (download.origin, download.content) == (f"hf:o/d/{name}@{COMMIT}", content)

    expand = ["description", "downloads", "likes", "gated", "tags"]
    list(official.list_datasets(search="a&b", sort="downloads", limit=21, expand=expand))
    official.dataset_info("o/d", revision=revision, files_metadata=True)
    asked = [(each.path, each.query) for each in server.requests if each.path.startswith("/api/datasets")]
    assert asked[:2] == asked[2:]


@pytest.mark.parametrize(
    ("name", "content", "listed", "says"),
    [
        ("a.jsonl", lambda: b"x" * 100_001, {}, "0.1 MB"),
        ("a.jsonl", lambda: b"x" * 100_001, {"size": 5}, "0.1 MB"),
        ("a.jsonl", lambda: gzip.compress(bytes(100_001)), {}, "0.1 MB"),
        ("a.parquet", lambda: parquet(["x" * 1000] * 1000), {}, "0.1 MB"),
        ("a.csv.gz", lambda: gzip.compress(parquet(["x" * 1000] * 1000)), {}, "0.1 MB"),
        ("a.csv.gz", lambda: gzip.compress(b"a,b")[:-4], {}, "damaged"),
        ("a.parquet", lambda: b"PAR1 cut", {}, "damaged"),
        ("a.jsonl", lambda: b"{}", {"size": 3}, "not the file"),
        ("a.jsonl", lambda: b"{}", {"lfs": {"sha256": "0" * 64}}, "not the file"),
        ("a.jsonl", lambda: b"{}", {"rfilename": "b.jsonl"}, "no such file"),
    ],
)
def test_a_download_is_whole_and_bounded_once_unpacked(fetcher, failure, server, name, content, listed, says):
    offer(server, name, content(), **listed)
    assert says in str(failure(Hub(fetcher(download_mb=0.1)).download, "o/d", "main", name))


def test_weights_code_and_paths_to_other_repositories_are_never_asked_for(fetcher, failure, server):
    download = Hub(fetcher()).download
    assert failure(download, "o/d", "main", "model.safetensors").category == Category.FOREIGN_WEIGHTS
    for name in ("load.py", "a.zip", "../../../../o/model/resolve/main/config.json", "/a.json", "a.json\n"):
        assert failure(download, "o/d", "main", name).kind == "forbidden"
    assert not server.requests
    for wrong in ({"dataset": "../models"}, {"dataset": "o/d?x"}, {"dataset": "o/d/e"}, {"revision": ".."}):
        with pytest.raises(ValidationError):
            DownloadDataset(**{"dataset": "o/d", "file": "a.json"} | wrong)
