import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from ade.records.llm import (
    AssistantMessage,
    ChatReply,
    ChatRequest,
    Price,
    ToolCall,
    ToolResult,
    ToolSpec,
    Usage,
    UserMessage,
)
from tests.servers.scripted import USAGE, HttpError, Raw, calling

READ = ToolSpec(
    name="read", description="Reads a page.", parameters={"type": "object", "properties": {"page": {"type": "integer"}}}
)
QUESTION = UserMessage(text="What is on page 1? ∑")
ASK = ChatRequest(system="Be brief.", messages=(QUESTION,))
WITH_TOOLS = ChatRequest(system="Be brief.", messages=(QUESTION,), tools=(READ,), max_output_tokens=50)
SCHEMA = {"type": "object", "properties": {"page": {"type": "integer"}}, "required": ["page"]}


def followed(request, *messages):
    return request.model_copy(update={"messages": (*request.messages, *messages)})


def as_read(reply):
    """Without the provider's own form of the message."""
    return reply.model_copy(update={"message": reply.message.model_copy(update={"provider_items": ()})})


def test_a_conversation_with_tools_crosses_the_wire_unchanged(api, serve):
    calls = (*calling("read", page=1).tool_calls, *calling("read", page=2).tool_calls)
    said = AssistantMessage(text="I will look.", tool_calls=calls)
    server, client = serve(api, said, "A sum.")

    first = client.complete(WITH_TOOLS)
    results = [ToolResult(call_id=call.id, text=f"Result of {call.id}") for call in calls]
    second = followed(WITH_TOOLS, first.message, *results, UserMessage(text="Go on."))

    assert as_read(first) == ChatReply(message=said, stop="tool_calls", usage=USAGE)
    assert as_read(client.complete(second)) == ChatReply(
        message=AssistantMessage(text="A sum."), stop="done", usage=USAGE
    )
    sent = followed(WITH_TOOLS, said, *second.messages[2:])
    assert [(seen.api, seen.request) for seen in server.requests] == [(api, WITH_TOOLS), (api, sent)]
    assert ChatRequest.model_validate_json(second.model_dump_json()) == second


@pytest.mark.parametrize("stop", ["done", "cut_off", "refusal"])
def test_every_api_reports_the_same_stop_and_counts_each_token_once(api, stop, serve):
    usage = Usage(input=7, cached_input=900, cache_write=50, output=3)
    reply = ChatReply(message=AssistantMessage(text="So"), stop=stop, usage=usage)
    _, client = serve(api, reply)
    assert as_read(client.complete(ASK)) == reply


def test_cached_tokens_have_their_own_prices_or_else_that_of_input():
    usage = Usage(input=1_000_000, cached_input=2_000_000) + Usage(cache_write=3_000_000, output=500_000)
    assert usage.total == 6_500_000
    assert Price(input=4, output=20, cached_input=0.5, cache_write=5).cost(usage) == 4 + 1 + 15 + 10
    assert Price(input=4, output=20, cached_input=0).cost(usage) == 4 + 0 + 12 + 10


@pytest.mark.parametrize(
    ("api", "body"),
    [
        ("chat", {"choices": None, "usage": None}),
        ("chat", {"choices": [{"message": {"content": None, "tool_calls": None}, "finish_reason": None}]}),
        ("responses", {"output": None, "usage": None}),
        ("responses", {"output": [{"type": "message", "content": None}]}),
        ("messages", {"content": None, "usage": {"input_tokens": None}}),
    ],
)
def test_nulls_are_an_empty_reply_with_estimated_usage_and_the_conversation_goes_on(api, body, serve):
    _, client = serve(api, Raw(body), "Here.")
    reply = client.complete(ASK)
    assert (as_read(reply).message, reply.stop) == (AssistantMessage(), "done")
    assert reply.usage.input > 0
    assert client.complete(followed(ASK, reply.message, UserMessage(text="Again."))).message.text == "Here."


@pytest.mark.parametrize(
    ("api", "body"),
    [
        (
            "chat",
            {"choices": [{"message": {"tool_calls": [{"function": {"name": "read", "arguments": {"a": None}}}]}}]},
        ),
        ("responses", {"output": [{"type": "function_call", "name": "read", "arguments": {"a": None}}]}),
        ("messages", {"content": [{"type": "tool_use", "name": "read", "input": {"a": None}}]}),
    ],
)
def test_a_call_with_object_arguments_and_no_id_is_normalised(api, body, serve):
    _, client = serve(api, Raw(body))
    reply = client.complete(WITH_TOOLS)
    assert reply.stop == "tool_calls"
    assert reply.message.tool_calls == (ToolCall(id="call_1_0", name="read", arguments='{"a": null}'),)


@pytest.mark.parametrize("arguments", ['{"page": ', '{"page": NaN}', "[1]"])
def test_bad_arguments_reach_the_caller_but_do_not_spoil_the_next_request(api, arguments, serve):
    server, client = serve(api, AssistantMessage(tool_calls=(ToolCall(id="a", name="read", arguments=arguments),)))
    said = client.complete(WITH_TOOLS).message
    client.complete(followed(WITH_TOOLS, said, ToolResult(call_id="a", text="", is_error=True)))
    assert said.tool_calls[0].arguments == arguments
    assert server.requests[1].request.messages[1].tool_calls[0].arguments == "{}"


def test_responses_are_stateless_and_reasoning_is_sent_back(serve):
    output = [
        {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"},
        {"type": "function_call", "id": "fc_1", "call_id": "a", "name": "read", "arguments": "{}"},
    ]
    server, client = serve("responses", Raw({"output": output}), reasoning_effort="high")
    stored = ChatReply.model_validate_json(client.complete(WITH_TOOLS).model_dump_json())
    client.complete(followed(WITH_TOOLS, stored.message, ToolResult(call_id="a", text="A sum.")))
    body = server.requests[1].body
    assert body["input"][1:3] == output
    assert (body["store"], body["include"]) == (False, ["reasoning.encrypted_content"])
    assert (body["reasoning"], body["tools"][0]["strict"]) == ({"effort": "high"}, False)


@pytest.mark.parametrize(
    ("api", "body"),
    [
        ("responses", {"status": "incomplete", "output": [{"type": "reasoning", "encrypted_content": "sealed"}]}),
        ("messages", {"stop_reason": "max_tokens", "content": [{"type": "thinking", "thinking": "Hm"}]}),
    ],
)
def test_reasoning_that_led_to_nothing_is_not_sent_back(api, body, serve):
    _, client = serve(api, Raw(body))
    reply = client.complete(ASK)
    assert (reply.stop, reply.message) == ("cut_off", AssistantMessage())


def test_thinking_is_sent_back_and_the_prefix_and_the_end_are_cached(serve):
    content = [
        {"type": "thinking", "thinking": "Hm.", "signature": "signed"},
        {"type": "tool_use", "id": "a", "name": "read", "input": {}},
    ]
    server, client = serve("messages", Raw({"content": content}), reasoning_effort="low")
    said = client.complete(WITH_TOOLS).message
    client.complete(followed(WITH_TOOLS, said, ToolResult(call_id="a", text="A sum.")))
    client.complete(ASK)
    body = server.requests[1].body
    assert body["messages"][1]["content"] == content
    assert (body["output_config"], body["thinking"]) == ({"effort": "low"}, {"type": "adaptive"})
    assert "cache_control" in body["system"][0]
    assert "cache_control" in body["messages"][-1]["content"][-1]
    assert [json.dumps(seen.body).count("cache_control") for seen in server.requests] == [2, 2, 1]


def test_chat_reasoning_is_sent_back_with_its_call(serve):
    said = {"reasoning_content": "Hm.", "tool_calls": [{"id": "a", "function": {"name": "read", "arguments": ""}}]}
    server, client = serve("chat", Raw({"choices": [{"message": said}]}))
    client.complete(followed(WITH_TOOLS, client.complete(WITH_TOOLS).message, ToolResult(call_id="a", text="A sum.")))
    assert server.requests[1].body["messages"][2]["reasoning_content"] == "Hm."


def test_a_high_output_limit_needs_no_streaming(serve):
    server, client = serve("messages", "OK", max_output_tokens=64_000)
    client.complete(ASK)
    assert server.requests[0].body["max_tokens"] == 64_000


def test_temperature_is_sent_only_where_the_api_has_it(api, serve):
    server, client = serve(api, "OK")
    client.complete(ASK.model_copy(update={"temperature": 0}))
    assert server.requests[0].body.get("temperature") == (None if api == "messages" else 0)


@pytest.mark.parametrize(
    ("api", "parameter", "complaint"),
    [
        ("responses", "temperature", "Unsupported parameter: 'temperature' is not supported with this model."),
        ("responses", "include", "Encrypted content is not supported with this model."),
        ("chat", "max_tokens", "'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead."),
        ("messages", "thinking", "adaptive thinking is not supported on this model"),
    ],
)
def test_what_a_model_does_not_take_is_left_out_from_then_on(api, parameter, complaint, serve):
    server, client = serve(api, HttpError(400, complaint), "OK", retries=0, reasoning_effort="low")
    for _ in range(2):
        client.complete(ASK.model_copy(update={"temperature": 0, "max_output_tokens": 99}))
    assert [parameter in seen.body for seen in server.requests] == [True, False, False]
    assert server.requests[-1].request.max_output_tokens == 99


def test_an_output_limit_beyond_a_small_context_is_left_to_the_server(serve):
    complaint = "'max_tokens' or 'max_completion_tokens' is too large: 16000. The maximum context length is 4096 tokens"
    server, client = serve("chat", HttpError(400, complaint), "OK")
    client.complete(ASK)
    client.complete(ASK)
    assert [seen.request.max_output_tokens for seen in server.requests] == [16_000, None, 16_000]


def test_a_schema_that_the_server_refuses_is_still_in_the_prompt(api, serve):
    server, client = serve(api, HttpError(400, "json_schema is not available"), "{}")
    client.complete(ASK.model_copy(update={"json_schema": SCHEMA}))
    first, second = (seen.request for seen in server.requests)
    assert first.json_schema["properties"] == SCHEMA["properties"]
    assert second.json_schema is None
    assert second.system.startswith(ASK.system)
    assert json.loads(second.system[second.system.index("{") :]) == SCHEMA


def test_threads_share_a_client_up_to_its_limit(api, serve):
    server, client = serve(api, "", concurrency=2)
    pair, slots = threading.Barrier(2, timeout=60), threading.Semaphore(2)

    def echo(seen):
        assert slots.acquire(blocking=False)
        pair.wait()
        slots.release()
        return seen.request.messages[0].text

    server.respond = echo
    texts = [str(number) for number in range(8)]
    with ThreadPoolExecutor(8) as pool:
        replies = pool.map(client.complete, [ChatRequest(system="", messages=(UserMessage(text=t),)) for t in texts])
    assert [reply.message.text for reply in replies] == texts


def test_opening_a_client_imports_no_sdk():
    program = (
        "import sys; from ade.llm.client import LlmSettings, open_client\n"
        "open_client('openai:m', LlmSettings(base_url='http://127.0.0.1:9/v1'))\n"
        "assert not {'openai', 'anthropic'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
