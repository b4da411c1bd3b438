"""Anthropic's Messages API. It has no temperature, and caches a prefix only where the request marks one."""

from collections.abc import Sequence
from typing import Literal, cast

import anthropic
from anthropic import omit
from anthropic.types import MessageParam, OutputConfigParam, TextBlockParam, ToolParam
from pydantic import JsonValue

from ade.llm.endpoint import Endpoint
from ade.llm.schemas import is_closed, portable
from ade.llm.wire import CONNECT_TIMEOUT_S, Attempt, Failure, Received, arguments_of, is_well_formed, stop_of, tool_call
from ade.records.llm import AssistantMessage, ChatReply, JsonObject, Message, ToolResult, ToolSpec, Usage, UserMessage

Effort = Literal["low", "medium", "high", "xhigh", "max"]

# The API refuses blank text.
BLANK = "(empty)"
_CUT_OFF = ("max_tokens", "model_context_window_exceeded")
_THINKING = ("thinking", "redacted_thinking")


class _Block(Received):
    type: str = ""
    text: str = ""
    id: str = ""
    name: str = ""
    input: JsonValue = ""


class _Counts(Received):
    input_tokens: int = 0
    cache_read_input_tokens: int = 0
    cache_creation_input_tokens: int = 0
    output_tokens: int = 0


class _Details(Received):
    category: str = ""
    explanation: str = ""


class _Message(Received):
    content: tuple[JsonObject, ...] = ()
    stop_reason: str = ""
    stop_details: _Details = _Details()
    usage: _Counts = _Counts()


class MessagesWire:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._sdk = anthropic.Anthropic(
            api_key=endpoint.credential(),
            base_url=endpoint.url,
            max_retries=0,
            # A redirect would carry the key's header to another host.
            http_client=anthropic.DefaultHttpxClient(follow_redirects=False),
        )

    def send(self, attempt: Attempt) -> str:
        request = attempt.request
        output: OutputConfigParam = {}
        if attempt.schema is not None and is_closed(attempt.schema):
            output["format"] = {"type": "json_schema", "schema": anthropic.transform_schema(portable(attempt.schema))}
        if attempt.reasoning_effort:
            output["effort"] = cast(Effort, attempt.reasoning_effort)
        system = attempt.system(self._endpoint.hosted and "format" in output)
        prefix: TextBlockParam = {"type": "text", "text": system, "cache_control": {"type": "ephemeral"}}
        thinks = attempt.reasoning_effort and "thinking" not in attempt.left_out
        # A cache write costs more than plain input, and nothing would read that of a single question.
        goes_on = bool(request.tools) or len(request.messages) > 1
        try:
            return self._sdk.messages.with_raw_response.create(
                model=self._endpoint.model,
                system=[prefix] if system.strip() else omit,
                messages=_turns(request.messages, cache_end=goes_on),
                tools=[_tool(tool) for tool in request.tools] or omit,
                output_config=output or omit,
                thinking={"type": "adaptive"} if thinks else omit,
                max_tokens=attempt.max_output_tokens,
                # Without a timeout of ours, the SDK refuses a high `max_tokens` unless the reply is streamed.
                timeout=anthropic.Timeout(attempt.timeout_s, connect=min(attempt.timeout_s, CONNECT_TIMEOUT_S)),
            ).http_response.text
        except anthropic.APIStatusError as error:
            raise Failure(error.status_code, error.response.text, error.response.headers.get("retry-after")) from None
        except anthropic.APIConnectionError as error:
            raise Failure(None, str(error.__cause__ or "") or error.message) from None

    def read(self, body: str) -> ChatReply:
        said = _Message.model_validate_json(body)
        blocks = [_Block.model_validate(block) for block in said.content]
        calls = tuple(tool_call(block.id, block.name, block.input) for block in blocks if block.type == "tool_use")
        stop = stop_of(
            refused=said.stop_reason == "refusal",
            cut_off=said.stop_reason in _CUT_OFF,
            called=bool(calls),
            malformed=said.stop_reason == "schema_enforcement_failed",
        )
        items: tuple[JsonObject, ...] = ()
        is_whole = all(call.id and is_well_formed(call.arguments) for call in calls)
        if is_whole and stop in ("done", "tool_calls"):
            pairs = zip(said.content, blocks, strict=True)
            items = tuple(item for item, block in pairs if block.type != "text" or block.text.strip())
        if items and items[-1].get("type") in _THINKING:  # A turn may not end in thinking.
            items = ()
        text = "".join(block.text for block in blocks if block.type == "text")
        if stop == "refusal":
            text = ": ".join(filter(None, (said.stop_details.category, said.stop_details.explanation))) or text
        return ChatReply(
            message=AssistantMessage(text=text, tool_calls=calls, provider_items=items),
            stop=stop,
            usage=Usage(
                input=said.usage.input_tokens,
                cached_input=said.usage.cache_read_input_tokens,
                cache_write=said.usage.cache_creation_input_tokens,
                output=said.usage.output_tokens,
            ),
        )

    def close(self) -> None:
        self._sdk.close()


def _turns(messages: Sequence[Message], cache_end: bool) -> list[MessageParam]:
    """The results of one turn's calls must all arrive in the next turn, ahead of any text."""
    turns: list[tuple[Literal["user", "assistant"], list[JsonObject]]] = []
    for message in messages:
        role: Literal["user", "assistant"] = "assistant" if isinstance(message, AssistantMessage) else "user"
        if not turns or turns[-1][0] != role:
            turns.append((role, []))
        blocks = turns[-1][1]
        blocks.extend(_blocks(message))
        blocks.sort(key=lambda block: block.get("type") != "tool_result")
    if cache_end and turns:
        last = turns[-1][1]
        last[-1] = last[-1] | {"cache_control": {"type": "ephemeral"}}
    return [cast(MessageParam, {"role": role, "content": blocks}) for role, blocks in turns]


def _blocks(message: Message) -> list[JsonObject]:
    text = message.text if message.text.strip() else BLANK
    if isinstance(message, UserMessage):
        return [{"type": "text", "text": text}]
    if isinstance(message, ToolResult):
        return [{"type": "tool_result", "tool_use_id": message.call_id, "content": text, "is_error": message.is_error}]
    if message.provider_items:
        return list(message.provider_items)
    calls: list[JsonObject] = [
        {"type": "tool_use", "id": call.id, "name": call.name, "input": arguments_of(call)}
        for call in message.tool_calls
    ]
    return calls if calls and not message.text.strip() else [{"type": "text", "text": text}, *calls]


def _tool(tool: ToolSpec) -> ToolParam:
    return {"name": tool.name, "description": tool.description, "input_schema": {**portable(tool.parameters)}}
