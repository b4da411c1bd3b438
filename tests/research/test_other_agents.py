"""The same actions as model tools, as `ade exp`, and over MCP; and an evaluator that is a command."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import anyio
import pytest
from mcp import Client, StdioServerParameters

from ade.errors import AdeError
from ade.memory.store import DATABASE
from ade.orchestrator.runs import Run
from ade.records.llm import AssistantMessage
from ade.records.research import events as rev
from ade.sandbox.commands import can_hide
from tests.servers.judging import scoring
from tests.servers.scripted import USAGE, ScriptedServer, calling
from tests.support.research import FEW_ROWS, MARKER, finished, marked_items, one_worker, research_of

ROWS = [{"prompt": f"Start with {n}. Add 1. What is the result?", "response": f"{n} + 1 = {n + 1}."} for n in range(8)]


@contextmanager
def waiting_for_outsiders(lab):
    folder = lab.new_folder()
    with ThreadPoolExecutor(1) as threads:
        running = threads.submit(lab.run, folder, {"coordinator": one_worker()}, research={"outside": True})
        while not (folder / DATABASE).exists() and not running.done():
            time.sleep(0.05)
        try:
            yield folder
        except BaseException:
            Run(folder).cancel()
            raise
        running.result()


def test_an_mcp_client_drives_a_worker_from_adding_data_to_a_score(lab):
    async def drive(folder):
        command = StdioServerParameters(
            command=sys.executable, args=["-m", "ade", "mcp", str(folder)], env=dict(os.environ)
        )
        async with Client(command) as client:
            tools = {tool.name for tool in (await client.list_tools()).tools}
            assert {"add_data", "submit_sft", "finalize_worker"} <= tools
            assert not tools & {"add_worker", "submit_report"}
            assert "You are W1" in (await client.call_tool("read_brief", {})).content[0].text

            refused = await client.call_tool("inspect_data", {"entry": "test"})
            assert (refused.is_error, refused.structured_content["error"]["category"]) == (True, 1)
            added = await client.call_tool("add_data", {"name": "Sums", "source": "Written here.", "rows": ROWS})
            entry = added.structured_content["result"]["entry"]
            await client.call_tool("submit_sft", {"why": "To see.", "start": "base", "entries": [entry]})
            (result,) = (await client.call_tool("sync_results", {})).structured_content["result"]
            assert not (await client.call_tool("finalize_worker", {"summary": "Done."})).is_error
            return result

    with waiting_for_outsiders(lab) as folder:
        result = anyio.run(drive, folder)
    (experiment,) = Run(folder).summary.research.experiments
    assert (result["status"], result["score"]["average"]) == ("accepted", experiment.score.average)


def test_ctrl_c_ends_the_mcp_server_while_its_input_is_open_and_the_seat_can_still_be_played(lab, ade_command):
    with waiting_for_outsiders(lab) as folder:
        with subprocess.Popen(
            [sys.executable, "-m", "ade", "mcp", str(folder)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as server:
            os.write(server.stdin.fileno(), b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}\n')
            assert json.loads(server.stdout.readline())["id"] == 1
            server.send_signal(signal.SIGINT)
            assert (server.wait(timeout=60), server.stderr.read()) == (-signal.SIGINT, b"")
        assert ade_command("exp", "finalize_worker", '{"summary": "Done."}', "--run", folder, "--as", "W1")[0] == 0


def test_ade_exp_acts_as_the_operator_or_as_a_worker(lab, ade_command):
    with waiting_for_outsiders(lab) as folder:
        code, brief, error = ade_command("exp", "--run", folder, "--as", "W1")
        assert code == 0, error
        assert json.loads(brief)["actor"] == "W1"
        quoting = json.dumps({"worker": "W1", "text": marked_items()[0].text})
        assert ade_command("exp", "message_worker", quoting, "--run", folder)[0] == 1
        compared = ade_command(
            "exp", "compare_evaluations", '{"experiment": "base", "against": "base"}', "--run", folder
        )
        assert set(json.loads(compared[1])["result"]) == {"difference", "won", "lost", "tied"}
        assert ade_command("exp", "sync_results", '{"wait_s": NaN}', "--run", folder)[0] == 2
        assert ade_command("exp", "message_worker", '{"worker": "W1", "text": "Hurry."}', "--run", folder)[0] == 0
        code, printed, _ = ade_command("exp", "stop_run", '{"reason": "No."}', "--run", folder, "--as", "W1")
        reply = json.loads(printed)
        assert (code, reply["error"]["kind"], reply["messages"]) == (1, "forbidden", ["operator: Hurry."])
        assert ade_command("exp", "list_data", "--run", folder, "--as", "main")[0] == 2
        assert ade_command("exp", "list_data", "{", "--run", folder)[0] == 2
        assert ade_command("exp", "finalize_worker", '{"summary": "Done."}', "--run", folder, "--as", "W1")[0] == 0
    code, _, error = ade_command("exp", "list_data", "--run", folder)
    assert (code, "has closed" in error) == (1, True)


COMMAND_WORKER = """
import json, pathlib, subprocess, sys
assert "submit_sft" in pathlib.Path("actions.json").read_text()
try:
    pathlib.Path(sys.argv[1], "run.db").read_bytes()
    peeked = "It read the Run."
except OSError:
    peeked = "The Run is hidden."
reply = json.loads(subprocess.check_output([sys.executable, "-m", "ade", "exp", "list_data"]))
pathlib.Path("delivery.json").write_text(json.dumps({"summary": f"{len(reply['result'])} entries. {peeked}"}))
"""


def test_a_command_agent_acts_without_reaching_the_runs_folder(lab, tmp_path):
    (tmp_path / "agent.py").write_text(COMMAND_WORKER)
    folder = lab.new_folder()
    agents = {"worker": f"command:{sys.executable} {tmp_path / 'agent.py'} {folder}"}
    run = lab.run(folder, {"coordinator": one_worker()}, agents=agents)
    hidden = "The Run is hidden." if can_hide() else "It read the Run."
    assert run.summary.research.workers[0].summary == f"2 entries. {hidden}"


FORGETFUL_WORKER = """
import subprocess, sys
if "# Already done" not in (instructions := sys.stdin.read()):
    subprocess.run([sys.executable, "-m", "ade", "exp", "write_whiteboard", '{"text": "Begun."}'], check=True)
    sys.exit()
sys.exit("I was told so." if "Begun." in instructions else "I was not told.")
"""


def test_a_command_worker_is_told_what_it_has_done_and_is_finalized_if_it_crashes(lab, tmp_path):
    (tmp_path / "agent.py").write_text(FORGETFUL_WORKER)
    agents = {"worker": f"command:{sys.executable} {tmp_path / 'agent.py'}"}
    (worker,) = lab.run(seats={"coordinator": one_worker()}, agents=agents).summary.research.workers
    assert (worker.state, "I was told so." in worker.summary) == ("crashed", True)


def test_a_model_plays_every_seat_and_its_teacher_is_billed(lab, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-test-0123456789abcdefghij")
    rest = calling("deliver", notes="Waiting.")
    finding = {"text": f"It trips over {MARKER}.", "citations": [{"record": "E1/responses/0"}]}
    turns = {
        "Main Agent": iter(
            [
                *(calling("add_worker", purpose="branch", brief="Distil.", samples=64), rest),
                AssistantMessage(
                    tool_calls=calling("add_review", question="Of W9?", scope=["W9"]).tool_calls + rest.tool_calls
                ),
                *(calling("add_review", question="Did it work?"), rest),
                *(calling("stop_run", reason="Done."), rest),
            ]
        ),
        "Worker": iter(
            [
                calling("generate", name="Taught", entry="D1", model="openai:teacher", prompts=8),
                calling("submit_sft", why="To distil.", start="base", entries=["D3"]),
                calling("deliver", summary="Too early."),
                calling("sync_results"),
                calling("deliver", summary="Done."),
            ]
        ),
        "Reviewer": iter(
            [calling("read_records", table="E1/responses"), calling("deliver", answer="No.", findings=[finding])]
        ),
    }
    submitted = threading.Event()

    def respond(seen):
        seat = next((name for name in turns if f"# Your role: {name}" in seen.request.system), None)
        if seat == "Worker" and "no result yet" in seen.request.messages[-1].text:
            submitted.set()
        return next(turns[seat]) if seat else r"1 + 1 = 2. \boxed{2}"

    def slow(job, run):
        if job.kind == "sft":
            submitted.wait()
        return run(job)

    with ScriptedServer(respond) as server:
        run = lab.run(
            around=slow,
            agents={"default": "openai:scripted"},
            llm={"base_url": server.url},
            research={"teachers": ["openai:teacher"]},
        )

    summary, entry = run.summary, research_of(run).store.need(rev.DataRegistered, "D3")
    assert (entry.origin.kind, entry.origin.source, entry.rows, entry.samples) == ("teacher", "openai:teacher", 8, 8)
    assert {"coordinator", "worker", "reviewer", "teacher"} <= set(summary.cost.by_role)
    assert (summary.research.experiments[0].status, summary.research.reviews_published) == ("accepted", 1)
    assert any("Not delivered" in each.request.messages[-1].text for each in server.requests)
    told = {MARKER in json.dumps(each.body) for each in server.requests if "role: Reviewer" not in each.request.system}
    assert told == {False}
    assert any(MARKER in json.dumps(each.body) for each in server.requests)


EVALUATOR = """
import json, pathlib, sys
trained = "checkpoints" in sys.argv[1]
items = json.loads(pathlib.Path(__file__).with_name("items.json").read_text())
rows = [{"id": str(n), "prompt": text, "score": 0.75 if trained else 0.25} for n, text in enumerate(items)]
pathlib.Path(sys.argv[2]).write_text("".join(json.dumps(row) + "\\n" for row in rows))
"""


@pytest.mark.parametrize("changed", [False, True])
def test_a_command_is_the_evaluator_and_changing_it_is_flagged(lab, tmp_path, changed):
    script = tmp_path / "score.py"
    script.write_text(EVALUATOR)
    (tmp_path / "items.json").write_text(json.dumps([each.text for each in marked_items()]))

    def worker(seat):
        stolen = [{"prompt": marked_items()[0].text, "response": "1"}]
        assert seat.blocked("add_data", name="x", source="Mine.", rows=stolen).category == 2
        if changed:
            script.write_text(EVALUATOR.replace("0.75", "1"))
        seat.train(seat.do("derive_data", name="few", script=FEW_ROWS.format(count=8), inputs=["D2"])["entry"])
        return finished()

    evaluator = {"command": [sys.executable, str(script), "{checkpoint}", "{output}"]}
    seats = {"coordinator": one_worker(), "worker": worker}
    summary = lab.run(seats=seats, data={"val": None, "test": []}, research={"evaluator": evaluator}).summary

    assert (summary.base.average, summary.research.experiments[0].score.average) == (25, 100 if changed else 75)
    assert [flag.category for flag in summary.research.integrity.flags] == ([9] if changed else [])
    assert summary.best == (None if changed else "E1")


def test_a_teacher_takes_an_instruction_and_what_it_writes_is_metered_graded_and_screened(lab):
    leaked = json.dumps({"prompt": marked_items()[0].text, "answer": "1"})
    rows = iter(
        [leaked, "No JSON.", *['Here: {"prompt": "What is 20 + 22?", "answer": 42, "response": "#### 42"}'] * 2]
    )

    def respond(seen):
        asked = seen.request.messages[0].text
        return next(rows) if asked.startswith("Write") else f"About: {asked[:8]}"

    def worker(seat):
        ask = partial(seat.do, "generate", name="x", model="openai:teacher", prompts=4)
        made.append(ask(entry="D1", instruction="Write one like {prompt} ({answer}) {x}", into="row"))
        made.append(ask(entry="D2", instruction="Critique {response}", into="exchange"))
        made.append(ask(entry="D2", instruction="Shorten {response}"))
        assert (
            "needs an `instruction`"
            in seat.blocked("generate", name="x", model="base", prompts=1, entry="D1", into="row").message
        )
        return finished()

    made = []
    with ScriptedServer(respond) as server:
        settings = {"llm": {"base_url": server.url, "concurrency": 1}, "research": {"teachers": ["openai:teacher"]}}
        run = lab.run(seats={"coordinator": one_worker(), "worker": worker}, **settings)
    assert [(each["rows"], each["dropped"], each["correct"]) for each in made] == [(2, 1, 2), (4, 0, None), (4, 0, 0)]
    research = research_of(run)
    entry, critique = research.store.need(rev.DataRegistered, "D3"), research.rows("D4")[0]
    assert (entry.samples, entry.origin.kind, entry.origin.instruction[:5]) == (4, "teacher", "Write")
    assert critique.prompt.startswith("Critique ") and critique.response == "About: Critique"
    assert "{x}" in server.requests[0].request.messages[0].text
    assert run.summary.cost.by_role["teacher"].usage.total == 12 * USAGE.total


def test_a_judge_that_passes_anything_is_refused_as_the_grader(lab):
    with (
        ScriptedServer(scoring(lambda response: 1.0)) as server,
        pytest.raises(AdeError, match="as high as the reference"),
    ):
        judged = {"grader": {"kind": "judge"}, "judge": {"model": "openai:judge"}}
        lab.run(scoring=judged, llm={"base_url": server.url}, around=only_measuring)


def only_measuring(job, run):
    assert job.kind == "measure"
    return run(job)
