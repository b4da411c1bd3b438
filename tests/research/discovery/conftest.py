"""A stand-in for the internet. Lookups and connections are stubbed, so no test here can reach a real address."""

import asyncio
import json
import os
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import pytest

from ade.records.research.settings import DiscoverySettings
from ade.research.discovery import fetching
from ade.research.discovery.fetching import DiscoveryFailed, Fetcher


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        parts = urlsplit(self.path)
        query = {name: each[0] if len(each) == 1 else each for name, each in parse_qs(parts.query).items()}
        self.server.requests.append(SimpleNamespace(path=parts.path, query=query, headers=self.headers))
        answers = self.server.answers.get(parts.path, [(404, {}, b"")])
        status, headers, body = answers.pop(0) if answers[1:] else answers[0]
        if status is None:
            self.rfile.read()
            return
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.answers, self.requests = {}, []

    def serve(self, path, body=b"", status=200, **headers):
        """A path gives its answers in turn, and repeats the last. With no status it never answers."""
        body = body if isinstance(body, bytes) else (body if isinstance(body, str) else json.dumps(body)).encode()
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        self.answers.setdefault(path, []).append((status, named, body))

    def handle_error(self, *_):
        """Clients hang up on purpose."""


class Internet:
    """Connections to the address of site.example end at the loopback server, and all others are refused."""

    public = "93.184.216.34"

    def __init__(self, server):
        self.names = {"site.example": [self.public], "localhost": ["127.0.0.1"]}
        self.lookups, self.connections = [], []
        self._own = ("127.0.0.1", server.server_port)

    def resolve(self, host, port, *_, **__):
        self.lookups.append(host)
        if host not in self.names:
            raise socket.gaierror(socket.EAI_NONAME, "unknown")
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (each, port or 0)) for each in self.names[host]]

    def route(self, address):
        self.connections.append(address[:2])
        if address != self._own and address[0] != self.public:
            raise ConnectionRefusedError
        return self._own


@pytest.fixture
def server():
    with Server() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(autouse=True)
def internet(server, monkeypatch):
    internet, connect = Internet(server), socket.socket.connect
    monkeypatch.setattr(socket, "getaddrinfo", internet.resolve)
    monkeypatch.setattr(
        socket.socket, "connect", lambda own, to: connect(own, internet.route(to) if isinstance(to, tuple) else to)
    )
    keys = [value for name, value in DiscoverySettings() if name.endswith("_key_env")]
    slow_to_load = ["SSL_CERT_FILE", "SSL_CERT_DIR"]
    for name in [*keys, *slow_to_load, *(name for name in os.environ if name.lower().endswith("_proxy"))]:
        monkeypatch.delenv(name, raising=False)
    return internet


@pytest.fixture
def waits(monkeypatch):
    """The waits for a rate limit, which pass on a clock of their own."""
    waits, began = [], time.time()

    async def sleep(seconds):
        waits.append(round(seconds, 3))
        clock.now += seconds + 1e-9
        await asyncio.sleep(0)

    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(fetching, "sleep", sleep)
    monkeypatch.setattr(fetching, "monotonic", lambda: clock.now)
    monkeypatch.setattr(fetching, "time", lambda: began + clock.now)
    return waits


@pytest.fixture
def addresses(server):
    return {name: server.url for name in DiscoverySettings.model_fields if name.endswith("_url")}


@pytest.fixture
def fetcher(addresses, waits):
    return lambda **settings: Fetcher(DiscoverySettings(**addresses | settings), fetching.Pace(), lambda: None)


@pytest.fixture
def failure():
    def of(function, *arguments):
        with pytest.raises(DiscoveryFailed) as raised:
            function(*arguments)
        return raised.value

    return of
