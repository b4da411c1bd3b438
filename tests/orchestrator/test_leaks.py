"""Nothing leaves unless the user named the address, and no secret stands in a file that gets passed around."""

import gzip
import shlex
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from langchain_core.tracers.langchain import wait_for_all_tracers
from langsmith.utils import get_env_var

from ade.errors import Paused
from ade.orchestrator.runs import Run, start
from ade.sandbox import commands
from ade.tasks.registry import find_task
from tests.support.runs import TASK, history_of, in_process, problem_sets

SECRET = "sk-0123456789-of-a-command"
TASK_FILE = """
import json
from pathlib import Path

import ade

Path(__file__).with_name("loaded").touch()
REWARD = ade.find_task("reward-math")


def problems():
    rows = json.loads(Path(__file__).with_name("problems.json").read_text())
    every = tuple(ade.Problem.model_validate(row) for row in rows)
    return ade.ProblemSets(every[:64], every[64:76], {"test": every[76:]})


PROFILE = ade.Profile(REWARD.profiles["tiny"].settings, problems)
TASK = ade.Task("mine", "Mine.", REWARD.contract, {"tiny": PROFILE}, playbook=REWARD.playbook)
"""
SHORT = ["grpo.steps=1", "grpo.prompts_per_step=8", "grpo.group_size=4", "baseline.seeds=1", "compute.workers=1"]


def command(code, *words):
    return "command:" + shlex.join([sys.executable, "-S", "-c", code, *words])


@pytest.fixture
def task_file(tmp_path):
    (home := tmp_path / "task").mkdir()
    rows = ",".join(each.model_dump_json() for each in problem_sets().train[:88])
    (home / "problems.json").write_text(f"[{rows}]")
    (home / "mine.py").write_text(TASK_FILE)
    return home / "mine.py"


def paused_by(agent, task_file, ade_command, *words):
    out, settings = task_file.parents[1] / "run", [word for each in SHORT for word in ("--set", each)]
    with in_process():
        _, _, error = ade_command("run", "--task", task_file, "--out", out, "--agent", agent, *settings, *words)
    assert history_of(out).state == "paused", error
    return out, error


def test_langsmiths_variables_send_nothing(quick, monkeypatch):
    asked = []

    class Listener(BaseHTTPRequestHandler):
        def do_POST(self):
            asked.append(self.path)
            self.send_response(202)
            self.end_headers()

        do_GET = do_PATCH = do_POST  # noqa: N815

    with HTTPServer(("127.0.0.1", 0), Listener) as server, monkeypatch.context() as patch:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        for name, value in {"TRACING": "true", "ENDPOINT": address, "API_KEY": "made-up"}.items():
            patch.setenv(f"LANGSMITH_{name}", value)
        get_env_var.cache_clear()
        run = quick.run()
        wait_for_all_tracers()
        server.shutdown()
    get_env_var.cache_clear()
    assert (len(run.summary.trials), asked) == (1, [])


@pytest.mark.skipif(not commands.can_hide(), reason="this system has no Landlock")
def test_an_agent_can_neither_read_what_a_task_read_nor_change_the_task(task_file, ade_command):
    code = f"""
for name, mode in (({str(task_file.with_name("problems.json"))!r}, "r"), ({str(task_file)!r}, "a")):
    try:
        open(name, mode)
        print("OPENED")
    except PermissionError:
        print("SHUT")
raise SystemExit(1)
"""
    _, error = paused_by(command(code), task_file, ade_command)
    assert "SHUT SHUT" in error


def test_a_key_among_a_commands_arguments_is_in_no_derived_file(quick):
    out = quick.new_folder()
    agent = command("import sys; print(sys.argv); sys.exit(1)", "--api-key", SECRET)
    notify = shlex.join([sys.executable, "-S", "-c", "pass", SECRET])
    with in_process(), pytest.raises(Paused):
        config = quick.config(agents={"default": agent}, operator={"notify": notify})
        start(find_task(TASK), config, out)
    derived = [path for path in out.rglob("*") if path.is_file() and path.name != "run.db"]
    contents = [gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes() for path in derived]
    assert {"report.html", "summary.json"} <= {path.name for path in derived}
    assert [path for path, content in zip(derived, contents, strict=True) if SECRET.encode() in content] == []


def test_only_commands_that_go_on_execute_a_runs_code_and_they_name_it_first(task_file, ade_command):
    loaded, notified = task_file.with_name("loaded"), task_file.with_name("notified")
    notify = ["--set", f"operator.notify=touch {notified}", "--set", f"agents.coordinator={command('exit(1)')}"]
    out, _ = paused_by("builtin", task_file, ade_command, *notify, "--set", f"agents.builder={command('pass')}")
    with in_process():
        _, _, progress = ade_command("resume", out)
    assert progress.index(f"executes the task file {task_file}") < progress.index("exited with code")
    loaded.unlink()
    notified.unlink()
    assert ade_command("fork", out, "--before", "L1-P1", "--paused", "--out", out.with_name("fork"))[0] == 0
    assert ade_command("cancel", out)[0] == 0
    assert (Run(out).summary.state, loaded.exists(), notified.exists()) == ("cancelled", False, False)
