"""An OpenEnv server. Each episode is one session on its WebSocket, in a thread of its own.

A server with MCP tools offers those. Any other gets one tool, `step`, whose arguments are its action. The reward is the
sum of the steps' rewards.
"""

import json
import queue
import threading
import time
from collections.abc import Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from typing import Any
from urllib.parse import urlsplit

import httpx2
from websockets.exceptions import ConnectionClosed, WebSocketException
from websockets.sync.client import connect

from ade.episodes.environment import MOST_AT_ONCE, Description, Environment, Reply, Request, Result, seed_of, storable
from ade.errors import InputError
from ade.records.episodes import EnvironmentSettings, Tool, ToolCall
from ade.records.problems import Problem

STEP = "step"
LARGEST_MESSAGE = 1 << 26
QUEUE_S, RETRY_S = 600.0, 0.05
"""How long a full server may give no episode a session, and how often it is asked."""
LOOPBACK = ("localhost", "127.0.0.1", "::1")


class Refusal(Exception):
    def __init__(self, data: dict[str, Any]) -> None:
        details = [f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in data.get("errors", ())]
        super().__init__("; ".join(details) or data.get("message", "no reason was given"))
        self.code = data.get("code")


FAULTS = (OSError, WebSocketException, Refusal, ValueError, LookupError, TypeError, AttributeError)
"""Of the connection, or of a reply that has another shape."""


class Session:
    def __init__(self, address: str, is_local: bool, timeout_s: float) -> None:
        self._open = ExitStack()
        self._connection = self._open.enter_context(
            connect(
                address,
                open_timeout=timeout_s,
                max_size=LARGEST_MESSAGE,
                proxy=None if is_local else True,
                ping_interval=None,
            )
        )
        self.reward = 0.0
        self._timeout_s = timeout_s

    def send(self, kind: str, data: object) -> dict[str, Any]:
        with suppress(ConnectionClosed):  # A full server has said so, and hung up.
            self._connection.send(json.dumps({"type": kind, "data": data}))
        reply = json.loads(self._connection.recv(self._timeout_s))
        if reply["type"] == "error":
            raise Refusal(reply["data"])
        return dict(reply["data"])

    def close(self) -> None:
        self._open.close()


class ServedEnvironment(Environment):
    def __init__(self, settings: EnvironmentSettings) -> None:
        self._settings = settings
        scheme, _, rest = (settings.name or "").rstrip("/").removesuffix("/ws").partition("://")
        secure = "s" * (scheme in ("https", "wss"))
        self._socket, self._schema = f"ws{secure}://{rest}/ws", f"http{secure}://{rest}/schema"
        self._is_local = urlsplit(self._socket).hostname in LOOPBACK
        self._threads = ThreadPoolExecutor(MOST_AT_ONCE, thread_name_prefix="ade-episode")
        self._replies: queue.SimpleQueue[tuple[Hashable, Future[Reply]]] = queue.SimpleQueue()
        self._sessions: dict[Hashable, Session] = {}
        self._listing: Future[tuple[Tool, ...]] | None = None
        self._queue, self._has_room, self._joined_at = threading.Lock(), threading.Event(), 0.0
        self._is_closed = False

    def describe(self) -> Description:
        try:
            if tools := self._listed().result():
                return Description(tools, gives_reward=True)
            reply = httpx2.get(self._schema, timeout=self._settings.timeout_s, trust_env=not self._is_local)
            action = reply.raise_for_status().json()["action"]
            action["properties"].pop("metadata", None)
        except (*FAULTS, httpx2.HTTPError) as error:
            raise InputError(
                f"No OpenEnv server answers at {self._settings.name} ({error}). Start it, or check the address."
            ) from error
        parameters = {key: action[key] for key in ("type", "properties", "required", "$defs") if key in action}
        tool = Tool(name=STEP, description=action.get("description") or "Take an action.", parameters=parameters)
        return Description((tool,), gives_reward=True)

    def ask(self, episode: Hashable, request: Request) -> None:
        future = self._threads.submit(self._answer, episode, request, self._listed())
        future.add_done_callback(lambda done: self._replies.put((episode, done)))

    def replies(self, patience_s: float | None) -> list[tuple[Hashable, Reply]]:
        found = []
        with suppress(queue.Empty):
            found.append(self._replies.get(timeout=patience_s))
            while True:
                found.append(self._replies.get_nowait())
        return [(episode, future.result()) for episode, future in found]

    def close(self) -> None:
        self._is_closed = True
        self._threads.shutdown(cancel_futures=True)
        for episode in list(self._sessions):
            self._leave(episode)

    def _listed(self) -> Future[tuple[Tool, ...]]:
        """Episodes share one attempt, so that a server that hangs costs one time limit and not one for each."""
        if not self._listing or (self._listing.done() and self._listing.exception()):
            self._listing = self._threads.submit(self._mcp_tools)
        return self._listing

    def _mcp_tools(self) -> tuple[Tool, ...]:
        session, _ = self._join({})
        with closing(session):
            try:
                listed = session.send(STEP, {"type": "list_tools"})["observation"].get("tools", ())
            except Refusal:
                return ()
        return tuple(
            Tool(name=each["name"], description=each["description"], parameters=each["input_schema"]) for each in listed
        )

    def _answer(self, episode: Hashable, request: Request, listing: Future[tuple[Tool, ...]]) -> Reply:
        try:
            is_mcp = bool(listing.result())  # Before this episode holds what may be the server's only session.
            opening = self._begin(episode, request.begins) if request.begins else None
            session, results, is_over = self._sessions[episode], [], False
            for call in request.calls:
                result, is_over = self._step(session, call, is_mcp)
                results.append(result)
                if is_over:
                    break
        except FAULTS as error:
            self._leave(episode)
            cause = f"no answer came in {self._settings.timeout_s:g} s" if isinstance(error, TimeoutError) else error
            return Reply(lost=storable(f"The server at {self._settings.name} failed: {cause}."))
        if request.answer is not None:
            self._leave(episode)
        return Reply(opening, tuple(results), is_over, None if request.answer is None else session.reward)

    def _begin(self, episode: Hashable, problem: Problem) -> str:
        self._sessions[episode], first = self._join({"seed": seed_of(problem), **problem.columns})
        return _as_text(first["observation"])

    def _join(self, row: dict[str, Any]) -> tuple[Session, dict[str, Any]]:
        started = time.monotonic()
        while not self._is_closed:
            session = Session(self._socket, self._is_local, self._settings.timeout_s)
            try:
                first = session.send("reset", self._settings.options | row)
            except BaseException as error:
                session.close()
                is_full = isinstance(error, Refusal) and error.code == "CAPACITY_REACHED"
                if not is_full or time.monotonic() > max(started, self._joined_at) + QUEUE_S:
                    raise
            else:
                self._joined_at = time.monotonic()
                return session, first
            # Only the waiting goes by turns, so that a full server is not flooded and a slow `reset` holds up no other.
            with self._queue:
                self._has_room.wait(0 if self._is_closed else RETRY_S)
                self._has_room.clear()
        raise ConnectionAbortedError("the job has ended")

    def _step(self, session: Session, call: ToolCall, is_mcp: bool) -> tuple[Result, bool]:
        action = (
            {"type": "call_tool", "tool_name": call.name, "arguments": call.arguments} if is_mcp else call.arguments
        )
        try:
            stepped = session.send(STEP, action)
        except Refusal as error:
            if error.code not in ("VALIDATION_ERROR", "EXECUTION_ERROR"):
                raise
            return Result(storable(str(error)), len(str(error)), failed=True), False
        session.reward += float(stepped.get("reward") or 0)
        seen = stepped["observation"]
        failure = seen.get("error") if is_mcp else None
        if failure and failure["error_type"] in ("timeout", "transport_error"):
            raise Refusal(failure)
        text = storable(failure["message"]) if failure else _tool_text(seen["result"]) if is_mcp else _as_text(seen)
        return Result(text, len(text), failed=bool(failure)), bool(stepped.get("done"))

    def _leave(self, episode: Hashable) -> None:
        if session := self._sessions.pop(episode, None):
            session.close()
            self._has_room.set()


def _as_text(observation: dict[str, Any]) -> str:
    """Its metadata is for the trainer, and may hold the answer."""
    shown = {key: value for key, value in observation.items() if key != "metadata" and value not in (None, "")}
    match list(shown.values()):
        case []:
            return ""
        case [str(text)]:
            return storable(text)
    return storable(json.dumps(shown, ensure_ascii=False))


def _tool_text(result: object) -> str:
    match result:
        case {"content": list(parts)}:
            return storable("\n".join(part.get("text", "") for part in parts))
    return _as_text({"result": result})
