"""Not waiting minutes for a model's reply when the caller has halted, or its deadline has passed."""

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from ade.llm.faults import RequestHalted
from ade.llm.wire import Failure

POLL_S = 0.1
GRACE_S = 2.0
"""A request in flight is paid for, so one that is about to end is let end."""

T = TypeVar("T")


def unless_halted(send: Callable[[], T], halted: threading.Event, timeout_s: float = math.inf) -> T:
    """No SDK can interrupt a blocked read, so it happens on a thread that is left behind, and ends with its client."""
    reply: Future[T] = Future()

    def work() -> None:
        try:
            reply.set_result(send())
        except BaseException as error:
            reply.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    # An SDK's own timeout is for one read, which a server that drips its reply never lets run out.
    deadline = time.monotonic() + timeout_s
    while not reply.done() and not halted.is_set():
        if time.monotonic() > deadline:
            raise Failure(None, f"no whole reply came within {timeout_s:g} s")
        wait([reply], POLL_S)
    if not wait([reply], GRACE_S).done:
        raise RequestHalted("A request to a model was given up before its reply came.")
    return reply.result()
