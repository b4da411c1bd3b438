"""A loopback server that speaks all three model APIs, and replies as a Python callback says.

    with ScriptedServer(in_turn(calling("read", page=1), "Done.")) as server:
        client = open_client(spec_for("chat"), server.settings("chat"))

The callback gets a `Seen`. It returns a text, an `AssistantMessage`, a `ChatReply`, or one of the faults below.
"""

import itertools
import json
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from ade.llm.client import CHECK_QUESTION
from ade.records.llm import AssistantMessage, ChatReply, ChatRequest, LlmSettings, ToolCall, Usage
from tests.servers.formats import FORMATS, check_calls_are_answered

APIS = ("chat", "responses", "messages")
USAGE = Usage(input=100, output=10)
_call_numbers = itertools.count(1)


@dataclass(frozen=True)
class Seen:
    api: str
    request: ChatRequest
    body: dict
    headers: dict

    @property
    def is_check(self):
        return self.request.messages[0].text == CHECK_QUESTION


@dataclass(frozen=True)
class HttpError:
    status: int
    message: str = "Something went wrong."
    code: str | None = None
    headers: dict = field(default_factory=dict)


@dataclass(frozen=True)
class Raw:
    """A body that is sent as it is, with status 200."""

    body: dict | str


class Drop:
    """The connection closes with no reply."""


class Stall:
    """Nothing comes until the server stops."""


class Drip:
    """A reply that never ends: one space at a time, until the server stops."""


def spec_for(api, model="scripted"):
    return f"{'anthropic' if api == 'messages' else 'openai'}:{model}"


def calling(tool, /, **arguments):
    call = ToolCall(id=f"call_{next(_call_numbers)}", name=tool, arguments=json.dumps(arguments))
    return AssistantMessage(tool_calls=(call,))


def in_turn(*answers):
    """A callback that gives these answers in order, and then the last one for ever."""
    remaining = itertools.chain(answers, itertools.repeat(answers[-1]))
    return lambda seen: next(remaining)


class ScriptedServer:
    def __init__(self, respond, dialect=None):
        self.dialect = dialect
        self.respond = respond
        self.requests = []
        self.errors = []
        self.refusals = []
        self.stopping = threading.Event()
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.scripted = self
        self.url = f"http://127.0.0.1:{self._http.server_port}/v1"
        self._thread = threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True)

    def settings(self, api="chat", **changes):
        return LlmSettings(base_url=self.url, openai_api="responses" if api == "responses" else "auto", **changes)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *exception):
        """A callback that raised, or a request that a real API would refuse, fails the test."""
        self.stopping.set()
        self._http.shutdown()
        self._http.server_close()
        if self.errors:
            raise self.errors[0]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server.scripted
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if self.path not in FORMATS:
            self._send(404, "Not Found")
            return
        api, read, write = FORMATS[self.path]
        if server.dialect and (broken := server.dialect.broken_rule(api, body)):
            server.refusals.append(broken)
            self._send(400, server.dialect.error(broken))
            return
        try:
            seen = Seen(api, read(body), body, {name.lower(): value for name, value in self.headers.items()})
            check_calls_are_answered(seen.request)
            server.requests.append(seen)
            answer = server.respond(seen)
        except Exception as error:
            server.errors.append(error)
            answer = HttpError(400, "The scripted server failed.")

        if isinstance(answer, HttpError):
            error = {"type": "error", "message": answer.message, "code": answer.code}
            self._send(answer.status, {"type": "error", "error": error}, answer.headers)
        elif isinstance(answer, Raw):
            self._send(200, answer.body)
        elif isinstance(answer, Stall):
            server.stopping.wait()
        elif isinstance(answer, Drip):
            with suppress(OSError):
                self.send_response(200)
                self.end_headers()
                while not server.stopping.wait(0.05):
                    self.wfile.write(b" ")
        elif not isinstance(answer, Drop):
            written = write(_as_reply(answer))
            self._send(200, server.dialect.embellished(body, written) if server.dialect else written)

    def _send(self, status, body, headers=None):
        content = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        for name, value in {
            "content-type": "application/json",
            "content-length": len(content),
            **(headers or {}),
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass


def _as_reply(answer):
    if isinstance(answer, ChatReply):
        return answer
    message = AssistantMessage(text=answer) if isinstance(answer, str) else answer
    return ChatReply(message=message, stop="tool_calls" if message.tool_calls else "done", usage=USAGE)
