"""Whole Runs whose roles are played through the real SDKs, against a server on loopback."""

import gzip
import json
import sys

import pytest

from ade.errors import InputError, Paused
from ade.memory.contents import Evidence
from ade.orchestrator.runs import Run, start
from ade.records import events as ev
from ade.records import views
from ade.records.llm import Usage
from ade.roles.agent import Assignment
from ade.tasks.registry import find_task
from tests.servers.judging import scoring
from tests.servers.scripted import APIS, USAGE, HttpError, ScriptedServer, calling, spec_for
from tests.support.agents import honest, proposal, shaped, strategy
from tests.support.faults import unlucky_baseline
from tests.support.runs import TASK, history_of, in_process

KEY = "sk-test-0123456789abcdefghij"
PRICE = {"input": 10.0, "output": 100.0}
VIEWS = {
    "design": views.DesignView,
    "findings": views.FindingsView,
    "audit": views.ReviewerView,
    "summarize-plan": views.PlanSummaryView,
    "summarize-run": views.RunSummaryView,
}


@pytest.fixture(autouse=True)
def keys(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)


def researcher(folder):
    """A model that looks at the view that the one-lane Run in `folder` showed last, and answers it soundly."""

    def respond(seen):
        if seen.is_check:
            return "OK"
        schema = seen.request.json_schema
        if schema and "$defs" in schema:
            return scoring(lambda response: 1.0 if "=" in response else 0.0)(seen)
        if schema:
            rows = schema["properties"]["labels"]["properties"]
            return json.dumps({"labels": {id_: dict.fromkeys(row["properties"], "no") for id_, row in rows.items()}})
        return calling("deliver", **delivery(folder))

    return respond


def delivery(folder):
    store = history_of(folder).store
    shown = store.all(ev.ViewShown)[-1]
    stage, plans = shown.key.rpartition("/")[2], len(store.all(ev.PlanAdmitted))
    if stage == "plan":
        return proposal(moves=(), intervention=f"Idea {plans}.").model_dump(mode="json")
    if stage == "build":
        return strategy(shaped(0.005 * plans)).model_dump(mode="json")
    if stage.startswith("revise"):
        return {"strategy": None}
    view = VIEWS[stage].model_validate_json(store.files.get(shown.blob))
    return honest(Assignment(view, Evidence(view.tables, store.files), None, None))


def run_with(quick, out=None, around=None, **settings):
    """As `quick.run`, where `agents` is the configuration key."""
    with in_process(around):
        return start(find_task(TASK), quick.config(**settings), out or quick.new_folder())


def played(server, api="chat", **llm):
    spec = spec_for(api)
    settings = server.settings(api, retries=0, max_output_tokens=100, prices={spec: PRICE}, **llm)
    settings = settings.model_copy(update={"api_key_env": "OPENAI_API_KEY"})
    return {"agents": {"default": spec}, "llm": settings.model_dump(mode="json")}


@pytest.mark.parametrize("api", APIS)
def test_a_model_plays_every_role_and_each_token_is_billed_and_shown(quick, ade_command, api):
    out = quick.new_folder()
    with ScriptedServer(researcher(out)) as server:
        run = run_with(quick, out, scoring={"judge": {"model": spec_for(api)}}, **played(server, api))
    summary, history = run.summary, history_of(out)
    assert [trial.status for trial in summary.trials] == ["scored"]
    assert summary.trials[0].realization == "verified"
    assert summary.cost.tokens == USAGE.total * len(server.requests)
    assert summary.cost.usd == pytest.approx(len(server.requests) * (100 * 10 + 10 * 100) / 1e6)
    assert set(summary.cost.by_role) == {*summary.agents, "key_check"}
    assert sum((each.usage for each in summary.cost.by_subject.values()), Usage()).total == summary.cost.tokens
    assert sum(table.count for table in history.tables("L1-P1-T1") if table.name == "labels") <= 32
    assert "a sample, model-labelled by" in (out / "trials" / "L1-P1-T1" / "report.md").read_text()
    assert history.started.prompts[0].blob[:8] in (out / "report.md").read_text()
    assert run.audit() == []

    code, shown, _ = ade_command("show", out, "L1-P1-T1", "--calls")
    assert code == 0
    assert "Idea 0." in shown
    assert "# Your role: Coordinator" in shown
    stored = json.loads(ade_command("show", out, "--calls", "--json")[1])
    assert len(stored) == sum(not seen.is_check for seen in server.requests)

    for path in filter(lambda path: path.is_file(), out.rglob("*")):
        assert KEY.encode() not in (gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes())


@pytest.mark.parametrize("struck", ["Builder", "judge"])
def test_an_outage_pauses_the_run_and_its_resume_pays_for_no_finished_turn_and_loses_no_plan(quick, struck):
    out, state = quick.new_folder(), {"down": True, "listed": False}
    sound = researcher(out)

    def respond(seen):
        building = "# Your role: Builder" in seen.request.system
        if building and not state["listed"]:
            state["listed"] = True
            return calling("no_such_tool")
        training = history_of(out).strategy("L1-P1-T1") is not None
        if state["down"] and (building if struck == "Builder" else training):
            return HttpError(503)
        state["answered"] = state.get("answered", 0) + 1
        return sound(seen)

    with ScriptedServer(respond) as server:
        with pytest.raises(Paused, match="ade resume"):
            run_with(quick, out, scoring={"judge": {"model": spec_for("chat")}}, **played(server))
        assert Run(out).summary.state == "paused"
        state["down"], paused_at = False, len(server.requests)
        with in_process():
            Run(out).resume()
    summary = Run(out).summary
    assert [(trial.id, trial.status) for trial in summary.trials] == [("L1-P1-T1", "scored")]
    assert summary.cost.tokens == USAGE.total * (state["answered"] + 1)
    resumed = [seen.request for seen in server.requests[paused_at:]]
    assert not any("# Your role: Coordinator" in request.system for request in resumed)
    if struck == "Builder":
        assert len(next(each for each in resumed if "# Your role: Builder" in each.system).messages) == 3
    assert Run(out).audit() == []


def test_a_wrong_key_is_refused_before_any_job_and_leaves_nothing(quick):
    out = quick.new_folder()
    refusing = ScriptedServer(lambda seen: HttpError(401, f"Incorrect API key provided: {KEY}"))
    with refusing as server, pytest.raises(InputError, match="OPENAI_API_KEY") as refusal:
        run_with(quick, out, around=lambda job, run: pytest.fail("a job ran"), **played(server))
    assert KEY not in str(refusal.value)
    assert not out.exists()


@pytest.mark.parametrize("limit", [0.001, 0.11, 0.14])
def test_the_cost_limit_ends_the_run_in_order_and_is_never_passed(quick, limit):
    out = quick.new_folder()
    with ScriptedServer(researcher(out)) as server:
        run = run_with(quick, out, plans=20, limits={"max_cost": limit}, **played(server))
    summary = run.summary
    assert (summary.state, summary.limit_reached) == ("finished", True)
    assert summary.cost.usd - summary.cost.by_role["key_check"].usd <= limit
    assert summary.run_memory_version == len(summary.trials) < 20
    assert "ended early" in summary.verdict
    assert run.audit() == []


def test_the_cost_limit_holds_a_judge_inside_a_training(quick):
    out, spec = quick.new_folder(), spec_for("chat")
    with ScriptedServer(researcher(out)) as server:
        llm = played(server, concurrency=1)["llm"]
        spent = run_with(quick, out, scoring={"judge": {"model": spec}}, llm=llm, grpo={"steps": 4}).summary.cost
        assert spent.by_role["judge"].usd > 0
        limited = run_with(
            quick,
            scoring={"judge": {"model": spec}},
            llm=llm,
            seed=1,
            grpo={"steps": 4},
            limits={"max_cost": spent.usd / 2},
        )
    assert [trial.status for trial in limited.summary.trials] == ["cancelled"]
    assert limited.summary.cost.usd <= spent.usd / 2


def test_the_time_limit_starts_no_trial_and_leaves_the_held_out_sets_shut(quick):
    summary = run_with(quick, limits={"max_time_s": 0.01}, confirm={"enabled": True}).summary
    assert (summary.state, summary.trials, summary.held_out, summary.limit_reached) == ("finished", (), (), True)


def test_a_second_run_pays_for_no_label_again(quick):
    with ScriptedServer(researcher(None)) as server:
        settings = {"agents": {"review_worker": spec_for("chat")}, "llm": played(server)["llm"]}
        first, second = run_with(quick, **settings), run_with(quick, **settings)
    assert "review_worker" in first.summary.cost.by_role
    assert "review_worker" not in second.summary.cost.by_role
    assert history_of(first.folder).tables("L1-P1-T1") == history_of(second.folder).tables("L1-P1-T1")


def test_a_users_prompt_is_frozen_with_the_run(quick, tmp_path):
    (tmp_path / "labelling.jinja").write_text("Label with care, MARKER.")
    with ScriptedServer(researcher(None)) as server:
        agents = {"review_worker": spec_for("chat"), "prompts": str(tmp_path)}
        history = history_of(run_with(quick, agents=agents, llm=played(server)["llm"]).folder)
    frozen = next(prompt for prompt in history.started.prompts if prompt.name == "labelling.jinja")
    assert history.store.files.get(frozen.blob) == b"Label with care, MARKER."
    assert "MARKER" in server.requests[-1].request.system


def test_a_command_plays_a_role_and_cannot_read_the_run_or_the_held_out_file(quick, tmp_path):
    out, script = quick.new_folder(), tmp_path / "agent.py"
    script.write_text(
        "import json, sys\n"
        "def reads(path):\n"
        "    try:\n"
        "        return bool(open(path, 'rb').read(1))\n"
        "    except OSError:\n"
        "        return False\n"
        "overview = str([reads(path) for path in ['schema.json', *sys.argv[1:]]])\n"
        "json.dump({'overview': overview, 'add': []}, open('delivery.json', 'w'))\n"
    )
    command = f"command:{sys.executable} {script} {out / 'run.db'} {quick.settings['data']['test'][0]}"
    run_with(quick, out, agents={"run_summarizer": command})
    assert history_of(out).run_memory().overview == "[True, False, False]"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--agent", "gpt-5"], "names no agent"),
        (["--agent", "openai:"], "names no agent"),
        (["--judge", "command:x"], "names no model"),
        (["--agent", "openai:m", "--max-cost", "5"], "needs a price for openai:m"),
        (["--agent", "command:x", "--max-cost", "5"], "cannot see"),
        (["--agent", f"command:x --key {KEY}"], "holds the value of"),
        (["--agent", "command:no-such-program"], "was not found"),
    ],
)
def test_a_bad_agent_is_refused_with_its_cure(quick, ade_command, flags, cause):
    out = quick.new_folder()
    with in_process() as jobs:
        code, _, error = ade_command("run", *quick.flags, "--out", out, *flags)
    assert (code, jobs, out.exists()) == (2, [], False)
    assert cause in error
    assert KEY not in error


def test_a_dry_run_prices_each_role_and_calls_and_writes_nothing(quick, ade_command):
    out, prices = quick.new_folder(), ["llm.prices.openai:m-4.1.input=2", "llm.prices.openai:m-4.1.output=8"]
    with ScriptedServer(lambda seen: "OK") as server:
        sets = [word for each in (*prices, f"llm.base_url={server.url}") for word in ("--set", each)]
        flags = ["run", *quick.flags, "--out", out, "--dry-run", "--agent", "openai:m-4.1", *sets]
        one, three = (json.loads(ade_command(*flags, "--json", "--plans", plans)[1])["estimate"] for plans in (1, 3))
        assert f"About ${one['usd']:.2f}" in ade_command(*flags)[1]
    assert (server.requests, out.exists()) == ([], False)
    assert 0 < one["usd"] < three["usd"] < 3 * one["usd"]
    usage = one["lines"][0]["usage"]
    assert one["lines"][0]["usd"] == pytest.approx(
        (2 * (usage["input"] + usage["cached_input"]) + 8 * usage["output"]) / 1e6
    )


def test_doctor_checks_the_machine_and_names_the_model_that_fails(quick, ade_command):
    with ScriptedServer(lambda seen: HttpError(401) if seen.api == "messages" else "OK") as server:
        flags = ["--agent", "openai:m", "--judge", "anthropic:m", "--set", f"llm.base_url={server.url}"]
        code, printed, _ = ade_command("doctor", *flags, "--json")
    checks = {check["name"]: check["ok"] for check in json.loads(printed)}
    assert code == 1
    assert checks == {
        **dict.fromkeys(["Python", "torch", "sandbox", "compute", "engine settings", "local engine", "openai:m"], True),
        "anthropic:m": False,
    }


def test_confirming_needs_no_agent_and_an_unpriced_one_is_not_free(quick, ade_command):
    out = quick.new_folder()
    with ScriptedServer(researcher(out)) as server:
        settings = played(server)
        settings["llm"]["prices"] = {}
        run = run_with(quick, out, around=unlucky_baseline(), **settings)
    with in_process():
        run.confirm()
    assert run.summary.confirmation
    rows = json.loads(ade_command("report", out, "--table", "cost", "--json")[1])
    assert {row["usd"] for row in rows} == {None}
