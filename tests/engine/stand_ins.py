"""Programs in place of a heavy engine's, for what the real one cannot be made to do here."""

import json
import sys
import threading
import venv
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import torch

from ade.engine.common.prompts import Prompt
from ade.engine.engines import ENVIRONMENTS
from ade.engine.local.models import load
from ade.engine.local.sampler import Sampler
from ade.records.recipe import Decoding

RELAY = """
import json, os, sys, urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
model, options = sys.argv[2], dict(zip(sys.argv[3::2], sys.argv[4::2]))
class Relay(BaseHTTPRequestHandler):
    def answer(self, body):
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(body)
    def do_GET(self):
        self.answer(json.dumps({"data": [{"id": options["--served-model-name"], "root": model}]}).encode())
    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        assert len(asked["prompt"]) + asked["max_tokens"] <= int(options["--max-model-len"])
        self.answer(urllib.request.urlopen(URL + "/completions", json.dumps(asked | {"model": model}).encode()).read())
ThreadingHTTPServer((options["--host"], int(options["--port"])), Relay).serve_forever()
"""


def stand_in(patch, folder, engine, program, source, versions=None):
    """Makes `folder` the user's own environment of `engine`, in which `program` runs `source`."""
    environment = ENVIRONMENTS[engine]
    venv.create(folder, symlinks=True)
    [packages] = folder.glob("lib/*/site-packages")
    for name, version in (versions or {engine: environment.version, "torch": "2.13.0+cpu"}).items():
        (packages / f"{name}-{version}.dist-info").mkdir()
        (packages / f"{name}-{version}.dist-info" / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
    (folder / "bin" / program).write_text(f"#!{sys.executable}\n{source}")
    (folder / "bin" / program).chmod(0o755)
    patch.setenv(environment.variable, str(folder / "bin" / "python"))


class Sampling(ThreadingHTTPServer):
    """Answers completions as vLLM does, with the local sampler. A request names its model by its folder."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.program = f"URL = {self.url!r}\n{RELAY}"
        self.serves, self.requests, self.lock = [], [], threading.Lock()
        self.model = cache(lambda name: load(name, torch.device("cpu")))
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        super().__exit__(*exception)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._answer({"data": [{"id": name, "root": name} for name in self.server.serves]})

    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with self.server.lock:
            self.server.requests.append(asked)
            model = self.server.model(asked["model"])
            sampler = Sampler(model, model.policy, Decoding(**{key: asked.get(key) for key in Decoding.model_fields}))
            [[sample]] = sampler.sample([Prompt(tuple(asked["prompt"]))], 1, asked["seed"])
        tokens, reason = sample.exchange.response, "length" if sample.truncated else "stop"
        choice = {"text": sample.text, "token_ids": tokens, "finish_reason": reason}
        self._answer({"choices": [choice], "usage": {"completion_tokens": len(tokens)}})

    def _answer(self, body):
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass
