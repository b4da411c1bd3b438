"""Chat completions, which every OpenAI-compatible server speaks."""

import json
from itertools import zip_longest
from typing import cast

from openai import omit
from openai.types.chat import (
    ChatCompletionAssistantMessageParam,
    ChatCompletionFunctionToolParam,
    ChatCompletionMessageParam,
)
from openai.types.shared import ReasoningEffort
from openai.types.shared_params import ResponseFormatJSONSchema
from pydantic import Field, JsonValue

from ade.llm.endpoint import Endpoint
from ade.llm.openai_sdk import CacheCounts, as_failures, open_sdk, timeout_of
from ade.llm.schemas import portable
from ade.llm.wire import SCHEMA_NAME, Attempt, Failure, Received, arguments_of, is_well_formed, stop_of, tool_call
from ade.records.llm import (
    AssistantMessage,
    ChatReply,
    JsonObject,
    Message,
    ToolCall,
    ToolResult,
    ToolSpec,
    UserMessage,
)

_BROKEN_OFF = ("error", "abort", "insufficient_system_resource")


class _Function(Received):
    name: str = ""
    arguments: JsonValue = ""


class _Call(Received):
    id: str = ""
    function: _Function = _Function()


class _Part(Received):
    text: str = ""


class _Message(Received):
    content: str | list[_Part] = ""
    refusal: str = ""
    tool_calls: tuple[_Call, ...] = ()


class _Choice(Received):
    message: JsonObject = Field(default={})
    finish_reason: str = ""


class _Counts(Received):
    prompt_tokens: int = 0
    completion_tokens: int = 0
    total_tokens: int = 0
    prompt_tokens_details: CacheCounts = CacheCounts()


class _Completion(Received):
    choices: tuple[_Choice, ...] = ()
    usage: _Counts = _Counts()


class ChatWire:
    def __init__(self, endpoint: Endpoint) -> None:
        self._model = endpoint.model
        self._sdk = open_sdk(endpoint)

    def send(self, attempt: Attempt) -> str:
        messages = [_message(message) for message in attempt.request.messages]
        if system := attempt.system(schema_is_shown=False):
            messages.insert(0, {"role": "system", "content": system})
        limit = omit if "output_limit" in attempt.left_out else attempt.max_output_tokens
        # Some servers know only the limit's old name, and OpenAI's reasoning models only the new.
        renamed = "max_tokens" in attempt.left_out
        with as_failures():
            return self._sdk.chat.completions.with_raw_response.create(
                model=self._model,
                messages=messages,
                tools=[_tool(tool) for tool in attempt.request.tools] or omit,
                response_format=omit if attempt.schema is None else _format(attempt.schema),
                temperature=omit if attempt.temperature is None else attempt.temperature,
                reasoning_effort=cast(ReasoningEffort, attempt.reasoning_effort) or omit,
                max_tokens=omit if renamed else limit,
                max_completion_tokens=limit if renamed else omit,
                timeout=timeout_of(attempt),
            ).http_response.text

    def read(self, body: str) -> ChatReply:
        completion = _Completion.model_validate_json(body)
        choice = completion.choices[0] if completion.choices else _Choice()
        if choice.finish_reason in _BROKEN_OFF:
            raise Failure(None, f"the server broke off its reply: {choice.finish_reason}")
        said, counts = _Message.model_validate(choice.message), completion.usage
        text = said.content if isinstance(said.content, str) else "".join(part.text for part in said.content)
        calls = tuple(tool_call(call.id, call.function.name, call.function.arguments) for call in said.tool_calls)
        # Gemini bills its thinking as output, and counts it only in the total.
        output = max(counts.completion_tokens, counts.total_tokens - counts.prompt_tokens)
        return ChatReply(
            message=AssistantMessage(text=text or said.refusal, tool_calls=calls, provider_items=(choice.message,)),
            stop=stop_of(
                refused=bool(said.refusal) or choice.finish_reason == "content_filter",
                cut_off=choice.finish_reason == "length",
                called=bool(calls),
            ),
            usage=counts.prompt_tokens_details.usage(counts.prompt_tokens, output),
        )

    def close(self) -> None:
        self._sdk.close()


def _message(message: Message) -> ChatCompletionMessageParam:
    if isinstance(message, UserMessage):
        return {"role": "user", "content": message.text}
    if isinstance(message, ToolResult):
        return {"role": "tool", "tool_call_id": message.call_id, "content": message.text}
    return cast(ChatCompletionAssistantMessageParam, _as_it_came(message))


def _as_it_came(message: AssistantMessage) -> JsonObject:
    """With every field of the server's own. Only what the server itself would refuse is mended."""
    said: JsonObject = {name: value for item in message.provider_items for name, value in item.items()}
    content, calls = said.get("content"), said.get("tool_calls")
    if not isinstance(content, list) and ((content or "") != message.text or not (content or calls)):
        said["content"] = message.text
    if message.tool_calls:
        came = calls if isinstance(calls, list) else []
        said["tool_calls"] = [_call(call, raw) for call, raw in zip_longest(message.tool_calls, came)]
    elif calls:  # Those of a reply that was cut off, which get no results.
        del said["tool_calls"]
    return said | {"role": "assistant"}


def _call(call: ToolCall, came: JsonValue) -> JsonObject:
    said = came if isinstance(came, dict) else {}
    function = said.get("function")
    if not (isinstance(function, dict) and is_well_formed(function.get("arguments"))):
        function = {"name": call.name, "arguments": json.dumps(arguments_of(call), ensure_ascii=False)}
    return {"type": "function", **said, "id": call.id, "function": function}


def _tool(tool: ToolSpec) -> ChatCompletionFunctionToolParam:
    return {
        "type": "function",
        "function": {"name": tool.name, "description": tool.description, "parameters": {**portable(tool.parameters)}},
    }


def _format(schema: JsonObject) -> ResponseFormatJSONSchema:
    """Not strict: vLLM and llama.cpp enforce the whole schema anyway, limits and dict-valued fields included."""
    return {"type": "json_schema", "json_schema": {"name": SCHEMA_NAME, "schema": {**portable(schema)}}}
