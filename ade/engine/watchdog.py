"""Ends a worker's process tree when the executor's process dies, however it dies.

It is a process of its own because a thread in the worker would wait for the interpreter lock, which loading a
library can hold for seconds. Its standard input is a pipe that only the executor holds open.
"""

import os
import signal
import sys
from contextlib import suppress

import psutil


def end_tree(leader: int) -> None:
    """Kills the leader of a process group, that group, and descendants that have left it."""
    descendants = []
    with suppress(psutil.Error):
        process = psutil.Process(leader)
        process.suspend()  # So that it starts no child after the list is made.
        descendants = process.children(recursive=True)
    for descendant in descendants:
        with suppress(psutil.Error):
            descendant.kill()
    with suppress(ProcessLookupError, PermissionError):  # macOS refuses a group that holds only zombies.
        os.killpg(leader, signal.SIGKILL)


if __name__ == "__main__":
    sys.stdin.buffer.read()
    end_tree(int(sys.argv[1]))
