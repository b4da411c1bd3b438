"""One client for every provider: it limits, retries and normalises requests, and outwaits no halt or deadline."""

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import replace
from functools import partial
from typing import Self, TypeVar

import tenacity
from pydantic import ValidationError

from ade.errors import InputError
from ade.llm.diagnosis import (
    LONGEST_WAIT_S,
    asked_wait_s,
    failure_in,
    lasting_fault,
    outage,
    refused_extra,
    wants_responses,
)
from ade.llm.endpoint import HOSTED, Api, Endpoint, find_endpoint
from ade.llm.wire import (
    Attempt,
    Extra,
    Failure,
    Misconfigured,
    RequestHalted,
    RequestRefused,
    ToolsUnsupported,
    Wire,
    whole_characters,
)
from ade.records.llm import ChatReply, ChatRequest, JsonObject, LlmSettings, ModelSettings, ToolSpec, Usage, UserMessage

POLL_S = 0.1
GRACE_S = 2.0
"""A request in flight is paid for, so one that is about to end is let end."""

T = TypeVar("T")


def unless_halted(send: Callable[[], T], halted: threading.Event, timeout_s: float = math.inf) -> T:
    """No SDK can interrupt a blocked read, so it happens on a thread that is left behind, and ends with its client."""
    reply: Future[T] = Future()

    def work() -> None:
        try:
            reply.set_result(send())
        except BaseException as error:
            reply.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    # An SDK's own timeout is for one read, which a server that drips its reply never lets run out.
    deadline = time.monotonic() + timeout_s
    while not reply.done() and not halted.is_set():
        if time.monotonic() > deadline:
            raise Failure(None, f"no whole reply came within {timeout_s:g} s")
        wait([reply], POLL_S)
    if not wait([reply], GRACE_S).done:
        raise RequestHalted("A request to a model was given up before its reply came.")
    return reply.result()


CHARACTERS_PER_TOKEN = 3
CHECK_TIMEOUT_S = 60.0
CHECK_QUESTION = "This is a test of the connection. Reply in as few words as you can."
CHECK_RETRIES = 1
CHECK_OUTPUT_TOKENS = 16
BACKOFF = tenacity.wait_exponential(max=LONGEST_WAIT_S) + tenacity.wait_random(0, 0.5)
# Whether a server takes these depends on the request. The other extras depend only on the model.
_PER_REQUEST: frozenset[Extra] = frozenset({"schema", "output_limit"})


def is_model(spec: str) -> bool:
    return spec.partition(":")[0] in HOSTED


def estimate_tokens(text: str) -> int:
    """On the high side for prose, and about right for numbers and code."""
    return math.ceil(len(text) / CHARACTERS_PER_TOKEN)


class ModelClient:
    """Any number of threads may share one. Nothing is imported or sent before the first request."""

    def __init__(self, endpoint: Endpoint, settings: ModelSettings, halted: threading.Event) -> None:
        self.spec = endpoint.spec
        self.url = endpoint.url
        self.hosted = endpoint.hosted
        self.settings = settings
        self._endpoint = endpoint
        self._halted = halted
        self._slots = threading.Semaphore(settings.concurrency)
        self._lock = threading.Lock()
        self._wires: dict[Api, Wire] = {}
        self._refused: frozenset[Extra] = frozenset()

    def complete(self, request: ChatRequest) -> ChatReply:
        """Raises `ModelUnavailable`, or `RequestRefused` or one of its kinds."""
        return self._complete(request, self.settings.timeout_s, self.settings.retries)

    def check(self, tools: tuple[ToolSpec, ...] = (), schema: JsonObject | None = None) -> Usage:
        """One small question, with the tools or the schema that the Run will send.

        What the user must put right is an `InputError`. An outage is `ModelUnavailable`.
        """
        # A provider checks the output limit, while a small local model would only ramble up to it.
        limit = CHECK_OUTPUT_TOKENS if self._endpoint.is_on_this_machine else None
        asked = (UserMessage(text=CHECK_QUESTION),)
        request = ChatRequest(system="", messages=asked, tools=tools, json_schema=schema, max_output_tokens=limit)
        timeout_s, retries = min(self.settings.timeout_s, CHECK_TIMEOUT_S), min(self.settings.retries, CHECK_RETRIES)
        try:
            return self._complete(request, timeout_s, retries).usage
        except ToolsUnsupported:
            raise
        except (Misconfigured, RequestRefused) as fault:
            raise InputError(str(fault)) from None

    def close(self) -> None:
        with self._lock:
            while self._wires:
                self._wires.popitem()[1].close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _complete(self, request: ChatRequest, timeout_s: float, retries: int) -> ChatReply:
        limit = request.max_output_tokens or self.settings.max_output_tokens
        attempt = Attempt(request, limit, self.settings.reasoning_effort, timeout_s, self._refused)
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(Failure),
            stop=tenacity.stop_after_attempt(retries + 1),
            wait=_wait_s,
            sleep=self._sleep,
            reraise=True,
        )
        try:
            return _completed(retrying(self._try, attempt), request)
        except Failure as failure:
            raise outage(failure, retries + 1, self._endpoint) from None

    def _try(self, attempt: Attempt) -> ChatReply:
        """Raises a `Failure` only if it may pass."""
        while True:
            endpoint = self._endpoint
            try:
                reply = self._exchange(attempt)
            except Failure as failure:
                if self.settings.openai_api == "auto" and wants_responses(failure, endpoint):
                    with self._lock:
                        self._endpoint = replace(endpoint, api="responses")
                elif extra := refused_extra(failure, attempt):
                    attempt = replace(attempt, left_out=attempt.left_out | {extra})
                elif fault := lasting_fault(failure, attempt, endpoint):
                    raise fault from None
                else:
                    raise
            else:
                with self._lock:
                    self._refused |= attempt.left_out - _PER_REQUEST
                return reply

    def _exchange(self, attempt: Attempt) -> ChatReply:
        with self._slots:
            if self._halted.is_set():
                raise RequestHalted(f"The request to {self.spec} was halted.")
            wire = self._connect()
            body = self._endpoint.without_key(
                unless_halted(partial(wire.send, attempt), self._halted, attempt.timeout_s)
            )
        if failure := failure_in(body):
            raise failure
        try:
            return wire.read(whole_characters(body))
        except ValidationError as error:
            raise Failure(None, f"the reply has the wrong shape: {error.errors()[0]['msg']}") from None

    def _connect(self) -> Wire:
        with self._lock:
            if self._endpoint.api not in self._wires:
                self._wires[self._endpoint.api] = _open_wire(self._endpoint)
            return self._wires[self._endpoint.api]

    def _sleep(self, seconds: float) -> None:
        self._halted.wait(seconds)


def open_client(spec: str, settings: LlmSettings, halted: threading.Event | None = None) -> ModelClient:
    """Once `halted` is set, waits end and requests raise `RequestHalted`. One in flight is soon given up."""
    return ModelClient(find_endpoint(spec, settings), settings.for_model(spec), halted or threading.Event())


def _open_wire(endpoint: Endpoint) -> Wire:
    endpoint.credential()  # A missing key is reported before the seconds that an SDK takes to import.
    if endpoint.api == "messages":
        from ade.llm.anthropic_messages import MessagesWire

        return MessagesWire(endpoint)
    if endpoint.api == "responses":
        from ade.llm.openai_responses import ResponsesWire

        return ResponsesWire(endpoint)
    from ade.llm.openai_chat import ChatWire

    return ChatWire(endpoint)


def _wait_s(state: tenacity.RetryCallState) -> float:
    failure = state.outcome.exception() if state.outcome else None
    asked = asked_wait_s(failure) if isinstance(failure, Failure) else None
    return BACKOFF(state) if asked is None else asked


def _completed(reply: ChatReply, request: ChatRequest) -> ChatReply:
    """Fills in what a server left out: the ids of calls, and counts, without which no budget would ever run out."""
    calls = tuple(
        call if call.id else call.model_copy(update={"id": f"call_{len(request.messages)}_{place}"})
        for place, call in enumerate(reply.message.tool_calls)
    )
    usage = reply.usage
    if not usage.total:
        written = reply.message.text + "".join(call.arguments for call in calls)
        usage = Usage(input=estimate_tokens(request.model_dump_json()), output=estimate_tokens(written))
    return ChatReply(message=reply.message.model_copy(update={"tool_calls": calls}), stop=reply.stop, usage=usage)
