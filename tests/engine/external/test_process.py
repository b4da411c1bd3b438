import os
import signal
import subprocess
import sys

import psutil
import pytest

from ade.engine.external import process as heartbeat
from ade.engine.external.logs import Lines
from ade.engine.external.process import EngineProcess, Heartbeat
from ade.errors import JobFailed
from ade.records.compute import Launch
from ade.records.jobs import Progress
from tests.support.waiting import wait_until

STARTS_A_DAEMON = """
import os, time
if not os.fork():
    os.setsid()
    if os.fork():
        os._exit(0)
    with open("pid.partial", "w") as file:
        file.write(str(os.getpid()))
    os.rename("pid.partial", "pid")
    time.sleep(600)
while not os.path.exists("pid"):
    time.sleep(0.01)
"""
HOLDS_A_PROCESS = """
import sys
from ade.engine.external.process import Heartbeat
from ade.engine.external.process import EngineProcess
from ade.records.compute import Launch
with EngineProcess(Launch.model_validate_json(sys.argv[1]), Heartbeat(print)) as process:
    process.wait()
"""
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets orphans be adopted")


def launch(folder, source, **fields):
    defaults = {"command": (sys.executable, "-c", source), "variables": {}, "memory_advice": "Add a GPU."}
    return Launch(name="The trainer", log=folder / "run.log", **defaults | fields)


def failure_of(launch):
    with pytest.raises(JobFailed) as failure, EngineProcess(launch, Heartbeat(print)) as process:
        process.wait()
    return failure.value


def daemon_in(folder):
    wait_until((folder / "pid").exists)
    return int((folder / "pid").read_text())


def test_a_crash_shows_the_end_of_the_log_and_the_error_that_a_launcher_buried(tmp_path):
    source = r"print('KeyError: the cause'); print('noise\n' * 2000); print('1%\r\x1b[31m2%\x1b[0m'); exit(3)"
    failure = failure_of(launch(tmp_path, source))
    assert failure.retryable
    assert str(failure).startswith("The trainer ended with exit code 3. The first error was: KeyError: the cause")
    assert str(failure).endswith("\n2%")


def test_running_out_of_memory_is_named_is_not_tried_again_and_does_not_name_the_next_failure(tmp_path):
    failure = failure_of(launch(tmp_path, "exit('torch.OutOfMemoryError: CUDA out of memory.')"))
    assert (failure.fault, failure.retryable) == ("out_of_memory", False)
    assert str(failure).startswith("The trainer ran out of memory. Add a GPU.")
    killed = failure_of(launch(tmp_path, "import os; os.kill(os.getpid(), 9)"))
    assert killed.fault == "crash"
    assert "was killed, perhaps because the machine ran out of memory. Add a GPU." in str(killed)


def test_a_program_that_is_missing_is_named(tmp_path):
    assert "Cannot start /nowhere/vllm" in str(failure_of(launch(tmp_path, "", command=("/nowhere/vllm",))))


def test_a_plug_in_names_its_own_fault(tmp_path):
    source = (
        "from ade.engine.faults import leaving_failure\nfrom ade.errors import StrategyError\n"
        "with leaving_failure():\n    raise StrategyError(open('config').read())"
    )
    variables = {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    failure = failure_of(launch(tmp_path, source, variables=variables, files={tmp_path / "config": "A NaN reward."}))
    assert (failure.fault, str(failure)) == ("strategy", "A NaN reward.")


@on_linux
@pytest.mark.parametrize("then", ["time.sleep(600)", "exit(1)"])
def test_leaving_ends_even_a_daemon_that_has_left_the_tree(tmp_path, then):
    with EngineProcess(launch(tmp_path, STARTS_A_DAEMON + then), Heartbeat(print)):
        daemon = daemon_in(tmp_path)
    assert not psutil.pid_exists(daemon)


@on_linux
def test_the_tree_ends_when_its_owner_is_killed(tmp_path):
    held = launch(tmp_path, STARTS_A_DAEMON + "time.sleep(600)")
    with subprocess.Popen([sys.executable, "-c", HOLDS_A_PROCESS, held.model_dump_json()]) as owner:
        try:
            daemon = daemon_in(tmp_path)
            assert psutil.pid_exists(daemon)
        finally:
            owner.send_signal(signal.SIGKILL)
    wait_until(lambda: not psutil.pid_exists(daemon))


@pytest.mark.parametrize(("source", "reports"), [("print('alive')", 2), ("import time; time.sleep(0.5)", 1)])
def test_only_a_process_that_shows_life_has_a_heartbeat(tmp_path, monkeypatch, source, reports):
    monkeypatch.setattr(heartbeat, "QUIET_S", 0)
    heard = []
    report = Heartbeat(heard.append)
    with EngineProcess(launch(tmp_path, source), report) as process:
        for _ in process.ticks():
            report(Progress(stage="train", done=0, total=1))
        process.look()
    assert len(heard) == reports


def test_half_a_line_is_held_back_until_it_is_whole(tmp_path):
    lines = Lines(tmp_path / "log")
    assert lines.new() == []
    (tmp_path / "log").write_text("one\ntw")
    assert lines.new() == [b"one"]
    (tmp_path / "log").write_text("one\ntwo\n")
    assert (lines.new(), lines.new()) == ([b"two"], [])
