"""OpenAI's Responses API, without state: nothing is stored there, and reasoning travels back encrypted."""

import json
from typing import cast

from openai import omit
from openai.types.responses import FunctionToolParam, ResponseInputItemParam, ResponseTextConfigParam
from openai.types.shared import ReasoningEffort
from pydantic import JsonValue

from ade.llm.endpoint import Endpoint
from ade.llm.openai_sdk import CacheCounts, as_failures, open_sdk, timeout_of
from ade.llm.schemas import is_closed, portable, strict
from ade.llm.wire import SCHEMA_NAME, Attempt, Received, arguments_of, is_well_formed, stop_of, tool_call
from ade.records.llm import AssistantMessage, ChatReply, JsonObject, Message, ToolResult, ToolSpec, UserMessage

SMALLEST_OUTPUT_LIMIT = 16


class _Part(Received):
    text: str = ""
    refusal: str = ""


class _Item(Received):
    type: str = ""
    content: tuple[_Part, ...] = ()
    encrypted_content: str = ""
    call_id: str = ""
    name: str = ""
    arguments: JsonValue = ""


class _Counts(Received):
    input_tokens: int = 0
    output_tokens: int = 0
    input_tokens_details: CacheCounts = CacheCounts()


class _Incomplete(Received):
    reason: str = ""


class _Response(Received):
    output: tuple[JsonObject, ...] = ()
    status: str = ""
    incomplete_details: _Incomplete = _Incomplete()
    usage: _Counts = _Counts()


class ResponsesWire:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._sdk = open_sdk(endpoint)

    def send(self, attempt: Attempt) -> str:
        effort = cast(ReasoningEffort, attempt.reasoning_effort)
        with as_failures():
            return self._sdk.responses.with_raw_response.create(
                model=self._endpoint.model,
                instructions=attempt.system(self._endpoint.hosted and attempt.schema is not None) or omit,
                input=[item for message in attempt.request.messages for item in _items(message)],
                tools=[_tool(tool) for tool in attempt.request.tools] or omit,
                text=omit if attempt.schema is None else _format(attempt.schema),
                temperature=omit if attempt.temperature is None else attempt.temperature,
                reasoning={"effort": effort} if effort else omit,
                include=omit if "encrypted_reasoning" in attempt.left_out else ["reasoning.encrypted_content"],
                max_output_tokens=max(attempt.max_output_tokens, SMALLEST_OUTPUT_LIMIT),
                store=False,
                timeout=timeout_of(attempt),
            ).http_response.text

    def read(self, body: str) -> ChatReply:
        response = _Response.model_validate_json(body)
        items = [_Item.model_validate(item) for item in response.output]
        parts = [part for item in items if item.type == "message" for part in item.content]
        calls = tuple(
            tool_call(item.call_id, item.name, item.arguments) for item in items if item.type == "function_call"
        )
        stop = stop_of(
            refused=any(part.refusal for part in parts) or response.incomplete_details.reason == "content_filter",
            cut_off=response.status == "incomplete",
            called=bool(calls),
        )
        # The API refuses reasoning that comes back without its content, or without the finished item that it led to.
        thoughts = [item for item in items if item.type == "reasoning"]
        is_whole = all(item.encrypted_content or item.content for item in thoughts) and items[-1:] != thoughts[-1:]
        is_whole &= all(call.id and (bool(thoughts) or is_well_formed(call.arguments)) for call in calls)
        text = "".join(part.text or part.refusal for part in parts)
        message = AssistantMessage(
            text=text,
            tool_calls=calls,
            provider_items=response.output if is_whole and (text or calls) and stop in ("done", "tool_calls") else (),
        )
        counts = response.usage
        return ChatReply(
            message=message,
            stop=stop,
            usage=counts.input_tokens_details.usage(counts.input_tokens, counts.output_tokens),
        )

    def close(self) -> None:
        self._sdk.close()


def _items(message: Message) -> list[ResponseInputItemParam]:
    if isinstance(message, UserMessage):
        return [{"type": "message", "role": "user", "content": message.text}]
    if isinstance(message, ToolResult):
        return [{"type": "function_call_output", "call_id": message.call_id, "output": message.text}]
    if message.provider_items:
        return [cast(ResponseInputItemParam, item) for item in message.provider_items]
    items: list[ResponseInputItemParam] = []
    if message.text:
        items.append({"type": "message", "role": "assistant", "content": message.text})
    for call in message.tool_calls:
        arguments = json.dumps(arguments_of(call), ensure_ascii=False)
        items.append({"type": "function_call", "call_id": call.id, "name": call.name, "arguments": arguments})
    return items


def _tool(tool: ToolSpec) -> FunctionToolParam:
    """Strict is this API's default, and would make every optional argument a required one."""
    return {
        "type": "function",
        "name": tool.name,
        "description": tool.description,
        "parameters": {**portable(tool.parameters)},
        "strict": False,
    }


def _format(schema: JsonObject) -> ResponseTextConfigParam:
    closed = is_closed(schema)
    sent = strict(schema) if closed else portable(schema)
    return {"format": {"type": "json_schema", "name": SCHEMA_NAME, "schema": {**sent}, "strict": closed}}
