import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from ade.errors import AdeError, StrategyError
from ade.records.recipe import SandboxSettings
from ade.sandbox import launch
from ade.sandbox.confine import paths_around
from ade.sandbox.isolation import Isolation, isolation
from ade.sandbox.process import Sandbox
from tests.support.waiting import has_ended, wait_until

CHECKOUT = Path(__file__).parents[2]
EVALUATOR = "import fcntl, os, resource, socket, subprocess, sys\ndef f(code, x=None): return eval(code)"
REFUSED = "PermissionError.*line 2.*cannot open files or sockets"

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="holds what Landlock and seccomp enforce")


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox(EVALUATOR, SandboxSettings()) as sandbox:
        yield sandbox


@pytest.mark.parametrize(
    "code",
    [
        "open(x).read()",
        "open(x, 'w')",
        "open(x + '.new', 'w')",
        "os.open(x, os.O_RDONLY | os.O_TRUNC)",
        "os.truncate(x, 0)",
        "os.remove(x)",
        "os.rename(x, x + '.new')",
        "os.chmod(x, 0o777)",
        "os.utime(x)",
        "os.listdir(os.path.dirname(x))",
    ],
)
def test_files_can_be_neither_read_nor_changed(sandbox, tmp_path, code):
    file = tmp_path / "held_out.txt"
    file.write_text("secret")
    before = file.stat()
    with pytest.raises(StrategyError, match=REFUSED):
        sandbox.call("f", code, str(file))
    assert file.stat() == before
    assert list(tmp_path.iterdir()) == [file]


@pytest.mark.parametrize("file", [CHECKOUT / "pyproject.toml", CHECKOUT / "ade/errors.py", Path(pytest.__file__)])
def test_the_checkout_and_other_packages_cannot_be_read(sandbox, file):
    with pytest.raises(StrategyError, match=REFUSED):
        sandbox.call("f", "open(x).read()", str(file))


def test_neither_the_working_folder_nor_the_environment_is_inherited(tmp_path, monkeypatch):
    (tmp_path / "neighbour.py").write_text("")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("MADE_UP_KEY", "secret")
    with Sandbox(EVALUATOR, SandboxSettings()) as sandbox:
        assert not {"MADE_UP_KEY", "PYTHONPATH", "LD_LIBRARY_PATH", "HOME"} & set(sandbox.call("f", "list(os.environ)"))
        with pytest.raises(StrategyError, match="No module named 'neighbour'"):
            sandbox.call("f", "__import__('neighbour')")
        with pytest.raises(StrategyError, match=REFUSED):
            sandbox.call("f", "os.listdir(x)", str(tmp_path))


@pytest.mark.parametrize(
    ("kind", "code"),
    [
        (socket.SOCK_STREAM, "socket.socket().connect(tuple(x))"),
        (socket.SOCK_DGRAM, "socket.socket(type=socket.SOCK_DGRAM).sendto(b'hello', tuple(x))"),
    ],
)
def test_a_listener_on_loopback_hears_nothing(sandbox, kind, code):
    with socket.socket(type=kind) as listener:
        listener.bind(("127.0.0.1", 0))
        listener.setblocking(False)
        if kind == socket.SOCK_STREAM:
            listener.listen()
        with pytest.raises(StrategyError, match=REFUSED):
            sandbox.call("f", code, listener.getsockname())
        with pytest.raises(BlockingIOError):
            listener.accept() if kind == socket.SOCK_STREAM else listener.recv(8)


@pytest.mark.parametrize("code", ["os.fork()", "subprocess.run([sys.executable, '-V'])"])
def test_no_process_can_be_started(sandbox, code):
    with pytest.raises(StrategyError, match=REFUSED):
        sandbox.call("f", code)


@linux_only
@pytest.mark.parametrize(
    "code",
    [
        "os.kill(x, 15)",
        "fcntl.fcntl(0, fcntl.F_SETOWN, x)",
        "resource.prlimit(x, resource.RLIMIT_NOFILE, (1, 1))",
        "os.execv(sys.executable, ['python', '-V'])",
    ],
)
def test_another_process_cannot_be_touched_or_become(sandbox, code):
    with Sandbox(EVALUATOR, SandboxSettings()) as other:
        with pytest.raises(StrategyError, match=REFUSED):
            sandbox.call("f", code, other.pid)
        assert other.call("f", "1 + 1") == 2


@linux_only
def test_the_memory_cap_cannot_be_lifted(sandbox):
    with pytest.raises(StrategyError, match="not allowed to raise"):
        sandbox.call("f", "resource.setrlimit(resource.RLIMIT_AS, (-1, -1))")


def test_a_sandbox_outlives_the_thread_that_started_it():
    with ThreadPoolExecutor(1) as pool:
        sandbox = pool.submit(Sandbox, "import time\ndef f(): return time.sleep(0.2) or 1", SandboxSettings()).result()
    with sandbox:
        assert sandbox.call("f") == 1
    assert not psutil.pid_exists(sandbox.pid)


PARENT = """
from concurrent.futures import ThreadPoolExecutor
from ade.records.recipe import SandboxSettings
from ade.sandbox.process import Callback, Sandbox
source = "async def f(started):\\n    await started()\\n    while True: pass"
with ThreadPoolExecutor(1) as pool:
    sandbox = pool.submit(Sandbox, source, SandboxSettings(timeout_s=60)).result()
sandbox.call("f", Callback(lambda: print(sandbox.pid, flush=True)))
"""


def test_a_spinning_child_dies_with_its_killed_parent():
    with subprocess.Popen([sys.executable, "-c", PARENT], stdout=subprocess.PIPE, cwd=CHECKOUT) as parent:
        child = psutil.Process(int(parent.stdout.readline()))
        waiting = child.cpu_times().user
        try:
            wait_until(lambda: child.cpu_times().user > waiting + 0.1)
        finally:
            parent.kill()
    try:
        wait_until(lambda: has_ended(child))
    finally:
        with suppress(psutil.NoSuchProcess):
            child.kill()


def test_without_isolation_a_strategy_runs_only_when_unsafe_is_set(monkeypatch, tmp_path):
    bare = Isolation(mechanisms=(), caps_memory=True, missing=("Landlock is off",))
    monkeypatch.setattr(launch, "isolation", lambda: bare)
    assert bare.describe() == "not isolated: Landlock is off"
    with pytest.raises(AdeError, match=r"Landlock is off.*--unsafe-no-sandbox") as caught:
        Sandbox(EVALUATOR, SandboxSettings())
    assert not isinstance(caught.value, StrategyError)
    with Sandbox(EVALUATOR, SandboxSettings(unsafe=True)) as sandbox:
        assert sandbox.call("f", "os.listdir(x)", str(tmp_path)) == []


def test_unsafe_keeps_the_isolation_that_there_is(tmp_path):
    assert isolation().describe().startswith("isolated by")
    with Sandbox(EVALUATOR, SandboxSettings(unsafe=True)) as sandbox, pytest.raises(StrategyError, match=REFUSED):
        sandbox.call("f", "os.listdir(x)", str(tmp_path))


def test_packages_inside_the_interpreter_s_folder_stay_hidden_even_through_a_link(tmp_path):
    packages = tmp_path / "python3.11/site-packages"
    packages.mkdir(parents=True)
    (tmp_path / "python3.11/json").mkdir()
    (tmp_path / "libz.so").touch()
    (tmp_path / "python3.1").symlink_to("python3.11")
    assert set(paths_around(tmp_path, [packages])) == {tmp_path / "python3.11/json", tmp_path / "libz.so"}
