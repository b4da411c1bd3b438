import signal

import psutil
import pytest

from ade.sandbox.supervisor import NOT_STARTED, Command, Supervised
from tests.support.waiting import PATIENCE_S, has_ended, wait_until

DAEMON = "setsid sh -c 'echo $$ > new; mv new pid; exec sleep 600' & while [ ! -e pid ]; do sleep 0.01; done; "


@pytest.fixture
def start(tmp_path):
    started = []

    def supervised(script):
        with (tmp_path / "log").open("wb") as log:
            started.append(Supervised(Command(["sh", "-c", script], cwd=str(tmp_path)), log))
        return started[-1]

    yield supervised
    for process in started:
        process.end()


@pytest.mark.parametrize(("ending", "code"), [("exit 3", 3), ("kill -TERM $$", -signal.SIGTERM)])
def test_a_daemon_in_another_session_has_ended_once_its_parent_has_an_exit_code(start, tmp_path, ending, code):
    assert start(DAEMON + ending).exit_code(PATIENCE_S) == code
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))


@pytest.mark.parametrize("killed", [0, 1])
def test_the_tree_ends_though_either_of_the_supervisors_own_processes_is_killed(start, tmp_path, killed):
    before = set(psutil.Process().children())
    process = start(DAEMON + "sleep 600")
    wait_until((tmp_path / "pid").exists)
    [outer] = set(psutil.Process().children()) - before
    daemon = psutil.Process(int((tmp_path / "pid").read_text()))
    [outer, *outer.children()][killed].kill()
    process.end()
    wait_until(lambda: has_ended(daemon))


def test_a_program_that_cannot_start_is_named(tmp_path):
    with (tmp_path / "log").open("wb") as log:
        process = Supervised(Command(["no-such-program"]), log)
    assert process.exit_code(PATIENCE_S) == NOT_STARTED
    process.end()
    assert "Cannot start no-such-program" in (tmp_path / "log").read_text()
