"""What the three APIs have in common: one try of a request, and the ways in which it goes wrong."""

import json
from dataclasses import dataclass
from typing import Literal, Protocol

from pydantic import BaseModel, JsonValue, model_validator

from ade.errors import AdeError, Paused
from ade.records.llm import ChatReply, ChatRequest, JsonObject, Stop, ToolCall


class ModelUnavailable(Paused):
    """An outage, a spent quota or a revoked key. Nothing is wrong with the request, so the Run can go on later."""


class RequestRefused(AdeError):
    """The server will not take this request."""


class ContextOverflow(RequestRefused):
    """The request is longer than the model's context."""


class ToolsUnsupported(RequestRefused):
    """The server takes no tools."""


class Misconfigured(ModelUnavailable):
    """The key, the address or the model's name is wrong."""


class RequestHalted(ModelUnavailable):
    """The caller halted before the request had an answer."""


class AllowanceSpent(AdeError):
    """Another request could spend more tokens than are allowed."""


# Parts of a request that some models refuse, and that it can do without.
Extra = Literal["temperature", "schema", "thinking", "encrypted_reasoning", "max_tokens", "output_limit"]

CONNECT_TIMEOUT_S = 10.0
SCHEMA_NAME = "reply"


@dataclass(frozen=True)
class Attempt:
    request: ChatRequest
    max_output_tokens: int
    reasoning_effort: str | None
    timeout_s: float
    left_out: frozenset[Extra]

    @property
    def temperature(self) -> float | None:
        return None if "temperature" in self.left_out else self.request.temperature

    @property
    def schema(self) -> JsonObject | None:
        return None if "schema" in self.left_out else self.request.json_schema

    def system(self, schema_is_shown: bool) -> str:
        """The hosted APIs show the model the schema that they enforce. Other servers do not, or ignore it."""
        if self.request.json_schema is None or schema_is_shown:
            return self.request.system
        schema = json.dumps(self.request.json_schema, ensure_ascii=False, separators=(",", ":"))
        return f"{self.request.system}\n\nReply with one JSON object and nothing else. Its schema: {schema}".lstrip()


class Failure(Exception):
    """One try that failed. With no status, no usable answer came. The text may hold the key."""

    def __init__(self, status: int | None, text: str, retry_after: str | None = None) -> None:
        super().__init__(status)
        self.status = status
        self.text = text
        self.retry_after = retry_after


class Wire(Protocol):
    def send(self, attempt: Attempt) -> str:
        """The body of the reply, or a `Failure`."""

    def read(self, body: str) -> ChatReply: ...

    def close(self) -> None: ...


class Received(BaseModel):
    """Part of a reply. The SDKs' own types promise fields that compatible servers leave out or set to null."""

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, fields: object) -> object:
        if isinstance(fields, dict):
            return {name: value for name, value in fields.items() if value is not None}
        return fields


def tool_call(call_id: str, name: str, arguments: JsonValue) -> ToolCall:
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    return ToolCall(id=call_id, name=name, arguments=text if text.strip() else "{}")


def arguments_of(call: ToolCall) -> JsonObject:
    """Servers parse the calls of earlier turns, and refuse a whole conversation over one that is not an object."""
    try:
        arguments = json.loads(call.arguments)
        json.dumps(arguments, allow_nan=False, ensure_ascii=False).encode()
    except (ValueError, RecursionError):
        return {}
    return arguments if isinstance(arguments, dict) else {}


def is_well_formed(arguments: JsonValue) -> bool:
    """Whether a call's arguments can go back to the server as they came."""
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return text.strip() == "{}" or bool(arguments_of(tool_call("", "", text)))


def whole_characters(body: str) -> str:
    """A reply that is cut inside an emoji holds half of a surrogate pair, which is JSON but not Unicode."""
    written = json.dumps(json.loads(body), ensure_ascii=False)
    return written.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def stop_of(*, refused: bool, cut_off: bool, called: bool, malformed: bool = False) -> Stop:
    if refused:
        return "refusal"
    if malformed:
        return "malformed"
    if cut_off:
        return "cut_off"
    return "tool_calls" if called else "done"
