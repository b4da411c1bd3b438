import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from ade.errors import AdeError
from ade.records.recipe import SandboxSettings
from ade.sandbox import launch
from ade.sandbox.isolation import Isolation
from ade.scoring.graders.code import CodeGrader
from ade.scoring.graders.code_tests import FunctionTests, code_problem
from tests.support.waiting import has_ended, wait_until

PROBLEM = code_problem("p", FunctionTests(test="assert f() == 1", entry_point="f"))
RIGHT = "def f(): return 1"
STUCK = "import time\ndef f(): time.sleep(60)"
PARENT = f"""
from ade.records.recipe import SandboxSettings
from ade.scoring.graders.code import CodeGrader
from ade.scoring.graders.code_tests import FunctionTests, code_problem
CodeGrader(SandboxSettings()).explain(code_problem("p", FunctionTests(test="f()", entry_point="f")), {STUCK!r})
"""


@pytest.fixture(scope="module")
def grader():
    # The thread that opens a grader may end before the grader does.
    with ThreadPoolExecutor(1) as pool:
        opened = pool.submit(CodeGrader, SandboxSettings()).result()
    with opened:
        yield opened


def server_of(grader):
    return psutil.Process(grader._server._process.pid)


@pytest.mark.parametrize(
    "action",
    [
        "open({file!r}).read()",
        "open({file!r}, 'w')",
        "socket.create_connection({address!r})",
        "os.fork()",
        "os.kill(os.getppid(), 0)",
    ],
)
def test_neither_a_response_nor_a_test_reaches_files_the_network_or_processes(grader, tmp_path, action):
    file = tmp_path / "answers.txt"
    file.write_text("1")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        code = "import os, socket\n" + action.format(file=str(file), address=listener.getsockname())
        assert "PermissionError" in grader.explain(PROBLEM, code).reason
        tests = FunctionTests(test=code, entry_point="f")
        assert "PermissionError" in grader.explain(code_problem("p", tests), RIGHT).reason
    assert file.read_text() == "1"


def test_a_child_holds_only_its_own_streams_and_socket(grader):
    code = "import os\ndef f(): return sum(map(is_open, range(3, 64)))\n"
    code += "def is_open(number):\n    try: return bool(os.fstat(number))\n    except OSError: return False"
    assert grader.explain(PROBLEM, code).reason == "passed"


def test_nothing_is_left_over_from_one_response_to_the_next(grader):
    counts = "import math\nmath.runs = getattr(math, 'runs', 0) + 1\ndef f(): return math.runs"
    assert [grader.explain(PROBLEM, counts).correct for _ in range(2)] == [True, True]
    assert server_of(grader).children() == []


def test_a_dead_server_is_no_fault_of_the_response_and_is_replaced(grader):
    server = server_of(grader)
    with ThreadPoolExecutor(1) as pool:
        grading = pool.submit(grader.explain, PROBLEM, STUCK)
        wait_until(lambda: len(server.children()) == 2)
        server.kill()
        assert grading.result().correct is None
    assert grader.explain(PROBLEM, RIGHT).correct is True


def test_no_process_outlives_a_killed_parent():
    with subprocess.Popen([sys.executable, "-c", PARENT]) as parent:
        watched = psutil.Process(parent.pid)
        wait_until(lambda: len(watched.children(recursive=True)) == 3)
        family = watched.children(recursive=True)
        parent.kill()
    wait_until(lambda: all(map(has_ended, family)))


def test_a_system_without_isolation_is_refused(monkeypatch):
    monkeypatch.setattr(launch, "isolation", lambda: Isolation(mechanisms=(), caps_memory=False, missing=("none",)))
    with pytest.raises(AdeError, match="--unsafe-no-sandbox"):
        CodeGrader(SandboxSettings())
    with CodeGrader(SandboxSettings(unsafe=True)) as grader:
        assert grader.explain(PROBLEM, RIGHT).correct is True
