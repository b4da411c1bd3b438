"""The warm process that forks children. Its stdin is a socket, with one answer for each request.

["fork"], with the child's socket and perhaps its stdin and stdout attached, is answered by [pid].
["end", pid, patience_s] is answered by [exit code], or by [null] if the child had to be killed.

A child inherits this process's memory, so no code, test or answer ever passes through here.
"""

import contextlib
import gc
import importlib
import json
import os
import resource
import signal
import site
import socket
import sys
import time
from collections.abc import Iterable
from importlib.machinery import PathFinder

from ade.sandbox import confine
from ade.sandbox.child import PackageFinder, Setup, confine_process
from ade.sandbox.forked_child import Pipe, work
from ade.sandbox.wire import MAX_REPLY_BYTES, encode

# Imported once here, so that no child pays for them.
WARM_MODULES = ("bisect", "copy", "fcntl", "functools", "hashlib", "heapq", "itertools", "math", "string", "termios")
REQUEST_BYTES = 256
MAX_DESCRIPTORS = 3
EXIT_POLL_S = 0.001
STDIN, STDOUT, STDERR = range(3)


def main(setup: Setup, standard_path: list[str]) -> None:
    work(forked(setup, standard_path))


def forked(setup: Setup, standard_path: list[str], warm: Iterable[str] = ()) -> Pipe:
    """Serves until it is asked to fork, and returns in each child, confined. `warm` are further modules to import."""
    confine.die_with_parent(setup["parent_pid"])
    # Its library is found by running ldconfig, which Landlock would stop. Built once, it costs no child anything.
    syscalls = confine.syscall_filter() if "seccomp" in setup["mechanisms"] else None
    # That filter forbids forking, so it is left to each child to load.
    confine_process({**setup, "mechanisms": [name for name in setup["mechanisms"] if name != "seccomp"]})
    _prepare_interpreter(setup, standard_path, warm)

    server_pid = os.getpid()
    descriptor, *streams = _serve_until_forked()
    confine.die_with_parent(server_pid)
    _replace_streams(streams)
    # One byte over, so that too much output can be told from just enough.
    resource.setrlimit(resource.RLIMIT_FSIZE, (MAX_REPLY_BYTES + 1, MAX_REPLY_BYTES + 1))
    if syscalls:
        confine.load_filter(syscalls)
    else:
        resource.setrlimit(resource.RLIMIT_NPROC, (0, 0))
    return Pipe(descriptor)


def _prepare_interpreter(setup: Setup, standard_path: list[str], warm: Iterable[str]) -> None:
    os.environ.pop("LD_LIBRARY_PATH", None)
    del sys.argv[1:]
    sys.path[:] = standard_path
    sys.meta_path.insert(sys.meta_path.index(PathFinder) + 1, PackageFinder(setup["packages"]))
    site.setquit()  # Programs expect `exit` and `quit`.
    for name in WARM_MODULES:
        importlib.import_module(name)
    for name in warm:
        with contextlib.suppress(Exception):  # The child that imports it again says why.
            importlib.import_module(name)
    gc.freeze()  # A child's collector would otherwise touch, and so copy, every page.


def _serve_until_forked() -> list[int]:
    """Returns only in a child, with the descriptors that were sent for it."""
    control = socket.socket(fileno=STDIN)
    control.sendall(encode("ready"))
    while True:
        request, descriptors, _, _ = socket.recv_fds(control, REQUEST_BYTES, MAX_DESCRIPTORS)
        if not request:
            os._exit(0)
        kind, *arguments = json.loads(request)
        if kind == "end":
            control.sendall(encode(_end(*arguments)))
            continue
        pid = os.fork()
        if pid == 0:
            control.detach()
            return descriptors
        for descriptor in descriptors:
            os.close(descriptor)
        control.sendall(encode(pid))


def _end(pid: int, patience_s: float) -> int | None:
    deadline = time.monotonic() + patience_s
    while True:
        ended, status = os.waitpid(pid, os.WNOHANG)
        if ended:
            return os.waitstatus_to_exitcode(status)
        if time.monotonic() >= deadline:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
            return None
        time.sleep(EXIT_POLL_S)


def _replace_streams(streams: list[int]) -> None:
    """Drops the server's socket and its stderr. Its stdout is the null device, which stands in for any stream."""
    os.dup2(STDOUT, STDIN)
    os.dup2(STDOUT, STDERR)
    for number, descriptor in enumerate(streams):
        os.dup2(descriptor, number)
        os.close(descriptor)
    sys.stdin = os.fdopen(STDIN, encoding="utf-8", closefd=False)
    sys.stdout = os.fdopen(STDOUT, "w", encoding="utf-8", closefd=False)
