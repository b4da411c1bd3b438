"""Conversations and Runs under each provider's own rules."""

import json
import os
import signal
import subprocess
import sys
from contextlib import closing, contextmanager

import pytest

from ade.errors import InputError, Paused
from ade.llm.client import open_client
from ade.llm.endpoint import find_endpoint
from ade.orchestrator.runs import Run
from ade.records.llm import AssistantMessage, ChatReply, LlmSettings, Usage
from ade.records.recipe import SandboxSettings
from ade.roles.model.agent import ModelAgent
from ade.roles.prompting.schemas import find_object
from tests.orchestrator.test_model_runs import played, researcher, run_with
from tests.roles.assignments import FINDINGS, PROMPTS, Meter, Research, deliveries
from tests.servers.dialects import DIALECTS, THINKING_TOKENS
from tests.servers.scripted import USAGE, Drop, HttpError, Raw, ScriptedServer, calling, in_turn, spec_for
from tests.support.runs import in_process

READ, DELIVER = calling("read_records", table="L1-P1-T1/responses", limit=30), calling("deliver", **FINDINGS)
CUT_OFF = ChatReply(message=AssistantMessage(text="I", tool_calls=DELIVER.tool_calls), stop="cut_off", usage=USAGE)
OBJECT = {"source": "def f(): return {'a': 1}  # </think>", "changes": "b"}
every_dialect = pytest.mark.parametrize("name", DIALECTS)


@contextmanager
def talking(name, *answers):
    dialect = DIALECTS[name]
    with ScriptedServer(in_turn(*answers), dialect) as server:
        settings, spec = server.settings(dialect.api, retries=0), spec_for(dialect.api)
        with closing(open_client(spec, settings)) as client:
            yield ModelAgent(spec, client, PROMPTS, settings, SandboxSettings(), 12), server


@pytest.fixture
def findings(tmp_path):
    return lambda meter=None: Research(tmp_path).assignment("findings", meter or Meter())


@every_dialect
def test_a_conversation_with_slips_a_rejection_and_an_overflow_keeps_the_rules(name, findings):
    overflow = HttpError(400, "prompt is too long")
    with talking(name, READ, "Let me think.", READ, CUT_OFF, READ, overflow, READ, DELIVER) as (agent, server):
        assert deliveries(agent, findings(), ["Say more."]) == [FINDINGS, FINDINGS]
    assert len(server.refusals) == (name == "Gateway")


@every_dialect
def test_a_resume_with_another_budget_leaves_the_history_as_the_provider_saw_it(name, findings):
    first = Meter()
    with talking(name, READ, READ, HttpError(503), DELIVER) as (agent, server):
        with pytest.raises(Paused):
            deliveries(agent, findings(first))
        later = Meter(first.finished)
        later.left = lambda: "$1.00 left."
        assert deliveries(agent, findings(later)) == [FINDINGS]
    assert server.requests[-1].request.messages[:3] == server.requests[1].request.messages


def test_thinking_that_only_the_total_counts_is_billed(findings):
    meter = Meter()
    with talking("Gemini", DELIVER) as (agent, _):
        deliveries(agent, findings(meter))
    assert meter.finished[0].reply.usage == USAGE + Usage(output=THINKING_TOKENS)


def anthropic_reply(stop_reason, content=(), **more):
    return Raw({"content": list(content), "stop_reason": stop_reason, "usage": {"input_tokens": 7}, **more})


def test_the_calls_of_a_reply_that_missed_its_schema_are_not_run(findings):
    call = {"type": "tool_use", "id": "a", "name": "deliver", "input": {"findings": "wrong"}}
    with talking("Anthropic", anthropic_reply("schema_enforcement_failed", [call]), DELIVER) as (agent, server):
        assert deliveries(agent, findings()) == [FINDINGS]
    assert "did not match its schema" in server.requests[-1].request.messages[-1].text


@pytest.mark.parametrize("name", ["Anthropic", "Vllm"])
def test_half_of_a_surrogate_pair_is_no_outage(name, findings):
    text = AssistantMessage.model_construct(text="Hm \ud83d", tool_calls=(), provider_items=())
    with talking(name, ChatReply.model_construct(message=text, stop="done", usage=USAGE), DELIVER) as (agent, server):
        assert deliveries(agent, findings()) == [FINDINGS]
    assert server.requests[-1].request.messages[1].text == "Hm \ufffd"


@pytest.mark.parametrize(
    "before", ["", "It rewards \\boxed{} and {x}.\n", 'Maybe {"a": 1}\n</think>\n', 'As in {"a": 1}: ']
)
@pytest.mark.parametrize("after", ["", "\nA final \\boxed{}.", "\n" + json.dumps(OBJECT), ' Not {"b": 2}.'])
def test_a_delivery_is_found_beside_prose_with_braces(before, after):
    assert find_object(before + json.dumps(OBJECT) + after) == OBJECT


def test_a_part_of_a_broken_delivery_is_not_taken_for_it():
    with pytest.raises(ValueError, match="not valid JSON"):
        find_object('{"plan": {"title": "a"}, "more": [')


def test_the_reported_replies_are_read(shared_data):
    for case in map(json.loads, (shared_data / "cases" / "agent_replies.jsonl").read_text().splitlines()):
        assert find_object(case["reply"]) == case["object"], case["id"]


def test_a_regional_host_is_the_providers_own(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-made-up")
    ours, other = (
        find_endpoint("openai:m", LlmSettings(base_url=f"https://{host}/v1"))
        for host in ("eu.api.openai.com", "notapi.openai.com.example")
    )
    assert (ours.api, ours.key, other.api, other.key) == ("responses", "sk-made-up", "chat", "")


def test_a_server_that_refuses_the_runs_tools_stops_it_before_any_training(quick):
    def respond(seen):
        return HttpError(400, "Invalid function parameters.") if seen.request.tools else "OK"

    out = quick.new_folder()
    with ScriptedServer(respond) as server, pytest.raises(InputError, match="Invalid function parameters"):
        run_with(quick, out, around=lambda job, run: pytest.fail("A job ran."), **played(server))


def test_a_refusal_is_shown_billed_and_asked_again_on_resume_and_costs_no_plan(quick):
    out, refusing = quick.new_folder(), [True]
    details = {"type": "refusal", "category": "frontier_llm", "explanation": "This may speed up AI research."}

    def respond(seen):
        if "# Your role: Builder" in seen.request.system and refusing and refusing.pop():
            return anthropic_reply("refusal", stop_details=details)
        return researcher(out)(seen)

    with ScriptedServer(respond) as server:
        with pytest.raises(Paused, match="frontier_llm: This may speed up AI research"):
            run_with(quick, out, **played(server, "messages"))
        with in_process():
            Run(out).resume()
    summary = Run(out).summary
    assert [trial.status for trial in summary.trials] == ["scored"]
    assert summary.cost.tokens == USAGE.total * (len(server.requests) - 1) + 7
    assert Run(out).audit() == []


@pytest.mark.integration
def test_a_run_that_is_killed_amid_thinking_blocks_resumes_and_loses_no_plan(quick, tmp_path):
    out, started = tmp_path / "run", []

    def respond(seen):
        if "# Your role: Builder" in seen.request.system:
            if len(seen.request.messages) < 5:
                return calling("run_python", code="def analyze(tables): return 1")
            if started[0].poll() is None:
                os.kill(started[0].pid, signal.SIGKILL)
                return Drop()
        return researcher(out)(seen)

    with ScriptedServer(respond, DIALECTS["Anthropic"]) as server:
        (tmp_path / "model.yaml").write_text(json.dumps(quick.settings | played(server, "messages")))
        words = ["run", "--task", "reward-math", "--config", tmp_path / "model.yaml", "--out", out, "--max-cost", "20"]
        started.append(subprocess.Popen([sys.executable, "-m", "ade", *words]))
        assert started[0].wait(300) == -signal.SIGKILL
        with in_process():
            Run(out).resume()
    assert server.refusals == []
    assert [trial.status for trial in Run(out).summary.trials] == ["scored"]


def test_a_known_model_has_its_list_price_and_the_users_price_wins(quick, ade_command, tmp_path):
    known, own = "anthropic:claude-sonnet-4-5", {"input": 1, "output": 2}
    assert quick.config(agents={"default": known}).llm.prices[known].model_dump() == {
        "input": 3.0,
        "output": 15.0,
        "cached_input": 0.3,
        "cache_write": 3.75,
    }
    assert quick.config(agents={"default": known}, llm={"prices": {known: own}}).llm.prices[known].output == 2
    at = {url: {"agents": {"default": "openai:deepseek-chat"}, "llm": {"base_url": url}} for url in URLS}
    assert [bool(quick.config(**settings).llm.prices) for settings in at.values()] == [True, False]
    words = ["--agent", known, "--max-cost", 5, "--out", tmp_path / "run", "--json"]
    code, printed, _ = ade_command("run", "--dry-run", *quick.flags, *words)
    assert (code, json.loads(printed)["estimate"]["usd"] > 0) == (0, True)


URLS = ("https://api.deepseek.com/v1", "http://localhost:8000/v1")


def test_a_reply_that_the_server_broke_off_is_no_reply(findings):
    broken = Raw({"choices": [{"message": {"content": "Half a"}, "finish_reason": "insufficient_system_resource"}]})
    with talking("DeepSeek", broken) as (agent, _), pytest.raises(Paused, match="broke off"):
        deliveries(agent, findings())
