"""A model this small tests the wire, so nothing here asks it to be wise."""

from typing import Literal

import pytest

from ade.llm.client import open_client
from ade.llm.wire import ContextOverflow
from ade.records.base import Record
from ade.records.llm import ChatRequest, ToolResult, ToolSpec, UserMessage
from ade.records.recipe import JudgeSettings
from ade.scoring.judge.judges import open_judge, process_scores
from tests.servers.llama import CONTEXT_TOKENS
from tests.servers.scripted import spec_for

pytestmark = pytest.mark.integration


class Label(Record):
    mood: Literal["happy", "sad"]


class Labels(Record):
    first: Label
    second: Label


def ask(text, **fields):
    return ChatRequest(system="You label texts.", messages=(UserMessage(text=text),), **fields)


@pytest.fixture
def client(llama, api):
    with open_client(spec_for(api, "smollm2"), llama.settings(api, max_output_tokens=64)) as client:
        yield client


def test_the_converted_model_makes_sense_and_its_tokens_are_counted(client):
    assert client.check().output > 0
    reply = client.complete(ask("What is the capital of France?", max_output_tokens=16))
    assert "Paris" in reply.message.text
    assert reply.usage.input + reply.usage.cached_input == 25  # As the model's own tokenizer counts them.


def test_a_tool_call_conforms_to_its_schema_and_its_result_goes_back(client):
    tool = ToolSpec(name="label", description="Labels a mood.", parameters=Label.model_json_schema())
    request = ask("Use the label tool for the mood happy.", tools=(tool,))
    reply = client.complete(request)
    (call,) = reply.message.tool_calls
    assert (reply.stop, call.name) == ("tool_calls", "label")
    Label.model_validate_json(call.arguments)

    messages = (*request.messages, reply.message, ToolResult(call_id=call.id, text="Accepted."))
    after = client.complete(request.model_copy(update={"messages": messages})).usage
    assert after.total - after.output > reply.usage.total
    assert after.cached_input > 0


def test_a_real_overflow_is_recognised(client):
    with pytest.raises(ContextOverflow):
        client.complete(ask("word " * CONTEXT_TOKENS * 2))


@pytest.mark.parametrize("api", ["chat"])
def test_a_reply_conforms_to_a_nested_schema(client):
    reply = client.complete(ask("First: I won. Second: I lost.", json_schema=Labels.model_json_schema()))
    assert reply.stop == "done"
    Labels.model_validate_json(reply.message.text)


def test_a_model_judge_scores_a_batch(llama, tmp_path, monkeypatch):
    monkeypatch.setenv("ADE_CACHE", str(tmp_path))
    pairs = [("What is 2 + 3?", "2 + 3 = 5. \\boxed{5}"), ("What is 2 + 3?", "\\boxed{7}")]
    with open_judge(JudgeSettings(model="openai:smollm2", llm=llama.settings())) as judge:
        assert None not in process_scores(judge, pairs)
    assert judge.spent.output > 0
