"""The real hub client against a loopback server. It reads its address at import, so it runs in a child process."""

import hashlib
import json
import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

REVISION = "a" * 40
CARD = {
    "configs": [
        {
            "config_name": name,
            "data_files": [{"split": split, "path": f"{name}/{split}-*"} for split in splits],
        }
        for name, splits in {"main": ["train", "test"], "socratic": ["test"]}.items()
    ]
}
REPOS = {
    "lab/carded": (CARD, ["main/train-0.jsonl", "main/train-1.jsonl", "main/test-0.jsonl", "socratic/test-0.jsonl"]),
    "lab/plain": (None, ["README.md", "test.jsonl"]),
    "lab/mixed": (None, ["easy.jsonl", "hard.jsonl"]),
    "lab/script": (None, ["load.py"]),
}
READS = {
    "hf:lab/carded:main:train": ["main/train-0.jsonl", "main/train-1.jsonl"],
    "hf:lab/carded:socratic": ["socratic/test-0.jsonl"],
    "hf:lab/plain": ["test.jsonl"],
    "hf:lab/plain:test": ["test.jsonl"],
    "hf:lab/mixed/hard.jsonl": ["hard.jsonl"],
}
REFUSALS = {
    "hf:lab/carded": "name a config. There are: 'main', 'socratic'",
    "hf:lab/carded:main": "name a split. There are: 'train', 'test'",
    "hf:lab/plain:train": "no split is called 'train'",
    "hf:lab/mixed": "does not say which of these files",
    "hf:lab/script": "found no such data file",
    "hf:lab/absent": "no such data set",
    "hf:lab/gated": "is gated",
    "hf:lab/down": "the download failed",
    "hf:nameless": "does not name a data set",
    "lab/mistyped": "no such file",
}
FAILURES = {"lab/gated": (403, "GatedRepo"), "lab/down": (500, "")}
CLIENT = """
import json, sys
from ade.errors import InputError
from ade import read_problems
results = {}
for source in sys.argv[1:]:
    try:
        results[source] = [row.text for row in read_problems(source).rows]
    except InputError as error:
        results[source] = str(error)
print(json.dumps(results))
"""


def answer(path, recursive):
    repo, verb, rest = re.fullmatch(r"(?:/api)?/datasets/(\w+/\w+)/?([\w-]*)/?\w*/?(.*)", path).groups()
    if repo not in REPOS:
        return *FAILURES.get(repo, (404, "RepoNotFound")), b"{}"
    card, paths = REPOS[repo]
    if verb == "resolve" and rest == "README.md" and card:
        return 200, "", f"---\n{json.dumps(card)}\n---\n".encode()
    if verb == "resolve":
        body = {"question": rest, "answer": "1"} if rest in paths and rest != "README.md" else None
    elif verb in ("tree", "paths-info"):
        entries = {str(Path(each).parent): "directory" for each in paths if "/" in each} | dict.fromkeys(paths, "file")
        inside = (name for name in entries if Path(rest) in list(Path(name).parents)[: None if recursive else 1])
        body = [{"type": entries[name], "path": name, "size": 1, "oid": REVISION} for name in inside] or None
    else:
        body = {"id": repo, "sha": REVISION, "cardData": card}
    return (200, "", json.dumps(body).encode()) if body else (404, "EntryNotFound", b"{}")


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requested.append(self.path)
        status, code, content = answer(unquote(urlsplit(self.path).path), "recursive=true" in self.path.lower())
        self.send_response(status)
        self.send_header("X-Error-Code", code)
        self.send_header("X-Repo-Commit", REVISION)
        self.send_header("ETag", f'"{hashlib.sha256(content).hexdigest()}"')
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    def do_HEAD(self):
        self.do_GET()


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.requested = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("HF_", "HUGGING", "TRANSFORMERS_")) and not name.lower().endswith("_proxy")
        }
        settings = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path_factory.mktemp("hub")),
            "HF_HUB_DISABLE_TELEMETRY": "1",
        }
        command = [sys.executable, "-c", CLIENT, *READS, *REFUSALS]
        try:
            done = subprocess.run(command, env=inherited | settings, capture_output=True, text=True, timeout=120)
        finally:
            server.shutdown()
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), server.requested


@pytest.mark.parametrize("source", READS)
def test_a_source_reads_exactly_its_files_in_order(hub, source):
    assert hub[0][source] == READS[source]


@pytest.mark.parametrize("source", REFUSALS)
def test_an_unclear_or_missing_data_set_is_refused_with_the_cause(hub, source):
    assert REFUSALS[source] in hub[0][source]


def test_a_mistyped_file_name_never_reaches_the_hub(hub):
    assert "/api/datasets/lab/plain" in hub[1]
    assert not [path for path in hub[1] if "mistyped" in path]
