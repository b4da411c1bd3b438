"""The server's side of the three wire formats: a body to a `ChatRequest`, and a `ChatReply` to a body."""

import json

from ade.records.llm import AssistantMessage, ChatRequest, ToolCall, ToolResult, ToolSpec, UserMessage


def read_chat(body):
    system, messages = "", []
    for said in body["messages"]:
        if said["role"] == "system":
            system = said["content"]
        elif said["role"] == "user":
            messages.append(UserMessage(text=said["content"]))
        elif said["role"] == "tool":
            messages.append(ToolResult(call_id=said["tool_call_id"], text=said["content"]))
        else:
            calls = [ToolCall(id=call["id"], **call["function"]) for call in said.get("tool_calls") or []]
            messages.append(AssistantMessage(text=said.get("content") or "", tool_calls=calls))
    return ChatRequest(
        system=system,
        messages=messages,
        tools=[ToolSpec(**tool["function"]) for tool in body.get("tools", [])],
        json_schema=body.get("response_format", {}).get("json_schema", {}).get("schema"),
        temperature=body.get("temperature"),
        max_output_tokens=body.get("max_tokens") or body.get("max_completion_tokens"),
    )


def write_chat(reply):
    message, usage = reply.message, reply.usage
    said = {"role": "assistant", "content": message.text or None}
    if reply.stop == "refusal":
        said |= {"content": None, "refusal": message.text or "No."}
    if message.tool_calls:
        said["tool_calls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in message.tool_calls
        ]
    finish = {"tool_calls": "tool_calls", "cut_off": "length"}.get(reply.stop, "stop")
    return {
        "object": "chat.completion",
        "choices": [{"index": 0, "message": said, "finish_reason": finish}],
        "usage": {
            "prompt_tokens": usage.total - usage.output,
            "completion_tokens": usage.output,
            "prompt_tokens_details": {"cached_tokens": usage.cached_input, "cache_write_tokens": usage.cache_write},
        },
    }


def read_responses(body):
    messages = []
    for item in body["input"]:
        if item["type"] == "function_call_output":
            messages.append(ToolResult(call_id=item["call_id"], text=item["output"]))
        elif item["type"] == "function_call":
            said = messages.pop() if isinstance(messages[-1], AssistantMessage) else AssistantMessage()
            call = ToolCall(id=item["call_id"], name=item["name"], arguments=item["arguments"])
            messages.append(AssistantMessage(text=said.text, tool_calls=(*said.tool_calls, call)))
        elif item["type"] == "message":
            content = item["content"]
            text = content if isinstance(content, str) else "".join(part["text"] for part in content)
            messages.append(UserMessage(text=text) if item["role"] == "user" else AssistantMessage(text=text))
    return ChatRequest(
        system=body.get("instructions", ""),
        messages=messages,
        tools=[
            ToolSpec(name=tool["name"], description=tool["description"], parameters=tool["parameters"])
            for tool in body.get("tools", [])
        ],
        json_schema=body.get("text", {}).get("format", {}).get("schema"),
        temperature=body.get("temperature"),
        max_output_tokens=body["max_output_tokens"],
    )


def write_responses(reply):
    message, usage = reply.message, reply.usage
    output = []
    if reply.stop == "refusal":
        part = {"type": "refusal", "refusal": message.text or "No."}
        output.append({"type": "message", "role": "assistant", "content": [part]})
    elif message.text:
        part = {"type": "output_text", "text": message.text}
        output.append({"type": "message", "role": "assistant", "content": [part]})
    for call in message.tool_calls:
        output.append({"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments})
    return {
        "object": "response",
        "status": "incomplete" if reply.stop == "cut_off" else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if reply.stop == "cut_off" else None,
        "error": None,
        "output": output,
        "usage": {
            "input_tokens": usage.total - usage.output,
            "output_tokens": usage.output,
            "input_tokens_details": {"cached_tokens": usage.cached_input, "cache_write_tokens": usage.cache_write},
        },
    }


def read_messages(body):
    messages = []
    for turn in body["messages"]:
        blocks = turn["content"]
        if not blocks or any(block["type"] == "text" and not block["text"].strip() for block in blocks):
            raise ValueError("text content blocks must be non-empty")
        if turn["role"] == "assistant":
            calls = [
                ToolCall(id=block["id"], name=block["name"], arguments=json.dumps(block["input"]))
                for block in blocks
                if block["type"] == "tool_use"
            ]
            messages.append(AssistantMessage(text="".join(block.get("text", "") for block in blocks), tool_calls=calls))
            continue
        for block in blocks:
            if block["type"] == "text":
                messages.append(UserMessage(text=block["text"]))
            else:
                result = ToolResult(call_id=block["tool_use_id"], text=block["content"], is_error=block["is_error"])
                messages.append(result)
    return ChatRequest(
        system="".join(block["text"] for block in body.get("system", [])),
        messages=messages,
        tools=[
            ToolSpec(name=tool["name"], description=tool["description"], parameters=tool["input_schema"])
            for tool in body.get("tools", [])
        ],
        json_schema=body.get("output_config", {}).get("format", {}).get("schema"),
        max_output_tokens=body["max_tokens"],
    )


def write_messages(reply):
    message, usage = reply.message, reply.usage
    content = [{"type": "text", "text": message.text}] if message.text else []
    for call in message.tool_calls:
        try:
            arguments = json.loads(call.arguments)
        except ValueError:
            arguments = call.arguments
        content.append({"type": "tool_use", "id": call.id, "name": call.name, "input": arguments})
    stops = {"done": "end_turn", "tool_calls": "tool_use", "cut_off": "max_tokens", "refusal": "refusal"}
    return {
        "type": "message",
        "role": "assistant",
        "content": content,
        "stop_reason": stops[reply.stop],
        "usage": {
            "input_tokens": usage.input,
            "cache_read_input_tokens": usage.cached_input,
            "cache_creation_input_tokens": usage.cache_write,
            "output_tokens": usage.output,
        },
    }


def check_calls_are_answered(request):
    """As the hosted APIs do: each call has its result straight after it, and each result has a call."""
    waiting = set()
    for message in request.messages:
        if isinstance(message, ToolResult):
            if message.call_id not in waiting:
                raise ValueError(f"the result {message.call_id} answers no call")
            waiting.remove(message.call_id)
        elif waiting:
            break
        elif isinstance(message, AssistantMessage):
            waiting = {call.id for call in message.tool_calls}
    if waiting:
        raise ValueError(f"the calls {sorted(waiting)} have no result")


FORMATS = {
    "/v1/chat/completions": ("chat", read_chat, write_chat),
    "/v1/responses": ("responses", read_responses, write_responses),
    "/v1/messages": ("messages", read_messages, write_messages),
}
