"""A real llama.cpp server with SmolLM2-135M on loopback. The fixture `llama` starts it once for all the tests."""

import http.client
import os
import socket
import subprocess
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

import pytest

from ade.records.llm import LlmSettings
from scripts.install_llama import SERVER, WEIGHTS

TEMPLATE = Path(__file__).with_name("tools_template.jinja")
CONTEXT_TOKENS = 4096
START_TIMEOUT_S = 120


@dataclass(frozen=True)
class LlamaServer:
    url: str

    def settings(self, api="chat", **changes):
        """It answers one request at a time, under any model's name, and enforces a schema on `chat` alone."""
        fields = {"base_url": self.url, "concurrency": 1, "max_output_tokens": 512, "retries": 1}
        return LlmSettings(openai_api="responses" if api == "responses" else "auto", **fields | changes)


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _is_ready(port):
    with suppress(OSError), closing(http.client.HTTPConnection("127.0.0.1", port, timeout=5)) as connection:
        connection.request("GET", "/health")
        return connection.getresponse().status == http.HTTPStatus.OK
    return False


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    if not (SERVER.exists() and WEIGHTS.exists()):
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("llama.cpp is not installed: run scripts/install_llama.py")
    port, log = _free_port(), tmp_path_factory.mktemp("llama") / "server.log"
    options = {
        "--model": WEIGHTS,
        "--chat-template-file": TEMPLATE,
        "--host": "127.0.0.1",
        "--port": port,
        "--ctx-size": CONTEXT_TOKENS,
        "--parallel": 1,
        "--threads": 1,
        # This build converts half floats in software, which makes the default attention several times slower.
        "--flash-attn": "off",
        "--cache-type-k": "f32",
        "--cache-type-v": "f32",
        "--temp": 0,  # Also for requests that carry no temperature, so that the tests repeat.
    }
    command = [SERVER, "--jinja", "--offline", *(str(word) for option in options.items() for word in option)]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
    with log.open("wb") as output, subprocess.Popen(command, stdout=output, stderr=output, env=environment) as process:
        try:
            deadline = time.monotonic() + START_TIMEOUT_S
            while not _is_ready(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    pytest.fail(f"llama.cpp did not start:\n{log.read_text()[-3000:]}")
                time.sleep(0.1)
            yield LlamaServer(f"http://127.0.0.1:{port}/v1")
        finally:
            process.kill()
