import json
import os
import shlex
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from ade.errors import DeliveryFailed, InputError, Paused
from ade.roles.command import CommandAgent
from ade.roles.programs.program import AnyCommand
from ade.sandbox import commands
from ade.sandbox.isolation import Isolation
from tests.roles.assignments import PROMPTS, Meter, Research, deliveries
from tests.servers.scripted import ScriptedServer
from tests.support.waiting import wait_until

PRELUDE = """
import json, os, subprocess, sys, time
from pathlib import Path

def deliver(**content):
    Path("delivery.json").write_text(json.dumps(content))

def can(action):
    try:
        action()
    except OSError:
        return False
    return True
"""
# Its child leaves the session and is orphaned, as a daemon is.
SPAWNS_AND_WAITS = """
if os.fork() == 0:
    os.setsid()
    if os.fork() == 0:
        Path({marker!r} + ".new").write_text(f"{{os.getpid()}} {{os.getcwd()}}")
        os.rename({marker!r} + ".new", {marker!r})
        time.sleep(120)
    os._exit(0)
while not Path({marker!r}).exists():
    time.sleep(0.01)
"""
PATIENCE_S = 60

needs_landlock = pytest.mark.skipif(not commands.can_hide(), reason="this system has no Landlock")


def command(code):
    return shlex.join([sys.executable, "-S", "-c", PRELUDE + code])


def agent(code, hidden=(), timeout_s=PATIENCE_S, halted=None):
    return CommandAgent(AnyCommand(command(code)), PROMPTS, hidden, timeout_s, halted or threading.Event())


def is_gone(marker):
    pid, folder = marker.read_text().split()
    try:
        os.kill(int(pid), 0)
    except ProcessLookupError:
        return not Path(folder).exists()
    return False


@pytest.fixture
def research(tmp_path):
    return Research(tmp_path / "run")


@pytest.fixture
def marker(tmp_path):
    return tmp_path / "daemon"


def test_the_folder_holds_the_assignment_and_the_instructions_are_on_stdin(research):
    code = """
files = sorted(str(path) for path in Path().rglob("*") if path.is_file())
record = json.loads(Path("tables/L1-P1-T1/responses.jsonl").read_text().splitlines()[3])
instructions = Path("INSTRUCTIONS.md").read_text()
deliver(files=files, record=record, instructions=instructions, same=sys.stdin.read() == instructions, cwd=os.getcwd(),
        subject=json.load(open("view.json"))["subject"], required=json.load(open("schema.json"))["required"])
"""
    (seen,) = deliveries(agent(code), research.assignment("findings"))
    tables = [f"tables/L1-P1-T1/{name}.jsonl" for name in ("groups", "overview", "responses")]
    assert seen["files"] == ["INSTRUCTIONS.md", "schema.json", *tables, "view.json"]
    assert (seen["record"]["id"], seen["record"]["tokens"]) == ("L1-P1-T1/responses/3", 3)
    assert (seen["subject"], seen["required"], seen["same"]) == ("L1-P1-T1", ["findings"], True)
    assert "Your role: Analyzer" in seen["instructions"]
    assert not Path(seen["cwd"]).exists()


def test_it_is_run_again_with_the_faults_and_not_again_after_a_resume(research):
    code = "deliver(pid=os.getpid(), told=sys.stdin.read().partition('# Your last try')[2])"
    meter = Meter()
    first, second = deliveries(agent(code), research.assignment("builder", meter), ["source: Field required"])
    assert first["told"] == ""
    assert "source: Field required" in second["told"]
    assert str(first["pid"]) in second["told"]
    assert [each.reply.usage.total for each in meter.finished] == [0, 0]
    resumed = research.assignment("builder", Meter(meter.finished))
    assert deliveries(agent(code), resumed, ["source: Field required"]) == [first, second]


@pytest.mark.parametrize(
    ("code", "fault"),
    [
        ("pass", "missing"),
        ("Path('delivery.json').write_text('{oops')", "not valid JSON"),
        ("os.mkfifo('delivery.json')", "missing"),
        ("os.symlink('view.json', 'delivery.json')", "missing"),
    ],
)
def test_no_readable_delivery_gets_feedback_and_then_a_typed_failure(research, code, fault):
    assignment = research.assignment("builder")
    with pytest.raises(DeliveryFailed, match=fault):
        deliveries(agent(code), assignment)
    assert [fault in request.messages[0].text for request in assignment.meter.requests] == [False, True, True]


def test_a_failing_exit_pauses_the_run_and_shows_its_output_without_keys(research, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "sk-made-up-123456")
    code = "print('x' * 9000); sys.exit(f\"\\x1b[31mlogin {os.environ['SOME_API_KEY']} expired\")"
    with pytest.raises(Paused, match=r"code 1 .*login \[SOME_API_KEY\] expired") as raised:
        deliveries(agent(code), research.assignment("builder"))
    assert len(str(raised.value)) < 2000
    assert "\x1b" not in str(raised.value)
    leaky = agent("deliver(note=os.environ['SOME_API_KEY'])")
    assert deliveries(leaky, research.assignment("builder")) == [{"note": "[SOME_API_KEY]"}]


@pytest.mark.parametrize(
    ("line", "message"), [("no-such-agent -p", "'no-such-agent' was not found"), ("", "no program"), ("a 'b", "quotes")]
)
def test_a_bad_command_is_found_before_the_run(line, message):
    with pytest.raises(InputError, match=message):
        AnyCommand(line).check()


def test_no_shell_reads_the_command(research):
    line = f"{command('deliver(arguments=sys.argv[1:])')} $HOME ; *"
    plain = CommandAgent(AnyCommand(line), PROMPTS, (), PATIENCE_S, threading.Event())
    assert deliveries(plain, research.assignment("builder")) == [{"arguments": ["$HOME", ";", "*"]}]


@needs_landlock
def test_hidden_files_are_out_of_reach_and_all_else_is_the_users(research, tmp_path, monkeypatch):
    run, home, held_out = tmp_path / "run", tmp_path / "home", tmp_path / "test.jsonl"
    home.mkdir()
    for file in (run / "run.db", held_out, tmp_path / "train.jsonl"):
        file.write_text("text")
    (tmp_path / "link.jsonl").symlink_to(held_out)
    (tmp_path / "latest").symlink_to(run)
    monkeypatch.setenv("HOME", str(home))
    with held_out.open() as opened, commands.fresh_folder() as another_roles, ScriptedServer(None) as server:
        (another_roles / "view.json").write_text("text")
        parent = f"/proc/{os.getpid()}"
        closed = [run / "run.db", held_out, tmp_path / "link.jsonl", tmp_path / "latest/run.db"]
        closed += [another_roles / "view.json", f"{parent}/fd/{opened.fileno()}", f"{parent}/root{held_out}"]
        closed += [f"{parent}/mem"]
        code = f"""
import socket, urllib.parse
address = urllib.parse.urlsplit({server.url!r})
deliver(
    opened=[path for path in {list(map(str, closed))} if can(lambda: open(path))],
    changes_run=can(lambda: open({str(run / "run.db")!r}, "a")),
    lists_run=can(lambda: os.listdir({str(run)!r})),
    links_in=can(lambda: os.link({str(held_out)!r}, "mine")),
    reads_other=can(lambda: open({str(tmp_path / "train.jsonl")!r})),
    writes_home=can(lambda: (Path.home() / "login").write_text("x")),
    writes_temp=can(lambda: Path(os.environ["TMPDIR"], "scratch").write_text("x")),
    connects=can(lambda: socket.create_connection((address.hostname, address.port))),
)"""
        confined = agent(code, hidden=[run, held_out, tmp_path / "not" / "yet"])
        (seen,) = deliveries(confined, research.assignment("builder"))
    assert seen.pop("opened") == []
    assert {name for name, able in seen.items() if able} == {"reads_other", "writes_home", "writes_temp", "connects"}


def test_without_landlock_it_still_runs(research, monkeypatch):
    monkeypatch.setattr(commands, "isolation", lambda: Isolation(mechanisms=(), caps_memory=False))
    unconfined = agent("deliver(ran=True)")
    assert not commands.can_hide()
    assert deliveries(unconfined, research.assignment("builder")) == [{"ran": True}]


def test_nothing_outlives_a_command_that_ends(research, marker):
    deliveries(agent(SPAWNS_AND_WAITS.format(marker=str(marker)) + "deliver()"), research.assignment("builder"))
    assert is_gone(marker)


def test_a_timeout_is_a_typed_failure(research):
    with pytest.raises(DeliveryFailed, match=r"stopped after 0\.5 s"):
        deliveries(agent("time.sleep(120)", timeout_s=0.5), research.assignment("builder"))


def test_halting_ends_the_whole_tree(research, marker):
    halted = threading.Event()
    slow = agent(SPAWNS_AND_WAITS.format(marker=str(marker)) + "time.sleep(120)", halted=halted)
    with ThreadPoolExecutor() as pool:
        working = pool.submit(deliveries, slow, research.assignment("builder"))
        wait_until(marker.exists)
        assert not is_gone(marker)
        halted.set()
        assert isinstance(working.exception(), Paused)
    assert is_gone(marker)


def test_the_whole_tree_and_its_folder_go_when_ade_is_killed(marker):
    words = shlex.split(command(SPAWNS_AND_WAITS.format(marker=str(marker)) + "time.sleep(120)"))
    parent = f"""
import threading
from ade.sandbox.commands import fresh_folder, run_command
with fresh_folder() as folder:
    (folder / "stdin").touch()
    run_command({json.dumps(words)}, folder / "stdin", [], 120, threading.Event())
"""
    with subprocess.Popen([sys.executable, "-c", parent]) as ade:
        try:
            wait_until(marker.exists)
        finally:
            ade.kill()
    wait_until(lambda: is_gone(marker))
