"""The grading worker's main loop: a JSON pair of answers on each line in, one byte out.

sympy can be stuck in one C call, where no Python handler or thread gets to run. So both limits on this process are
signals left at their default action, which the kernel carries out by itself.
"""

import fcntl
import json
import logging
import os
import resource
import signal
import sys

READY, EQUAL, DIFFERENT = b"R", b"1", b"0"
MEMORY_BYTES = 1024**3
_WARM_UP = (r"\frac{\sqrt{8}}{2} + (x+1)^2", r"x^2 + 2x + 1 + \sqrt{2}")


def _die_with_parent(lifeline: int) -> None:
    """The parent holds this pipe's other end and never writes, so SIGIO means that it is gone.

    Unlike PDEATHSIG, this outlasts the thread that started the worker. macOS ignores SIGIO: there the time limit ends
    a stuck orphan, and the end of its input an idle one.
    """
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def serve(lifeline: int, cpu_seconds: float) -> None:
    fatal = (signal.SIGIO, signal.SIGPROF)
    for number in fatal:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, fatal)
    _die_with_parent(lifeline)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    inherited, _ = resource.getrlimit(resource.RLIMIT_AS)
    if sys.platform == "linux" and not 0 <= inherited <= MEMORY_BYTES:
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    replies = os.dup(sys.stdout.fileno())
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # A library's print must not pass for a reply.
    logging.disable()

    from ade.scoring.graders.symbolic import equivalent, forbid_eval

    forbid_eval()
    equivalent(*_WARM_UP)
    os.write(replies, READY)
    for line in sys.stdin:
        gold, answer = json.loads(line)
        # CPU time, so that a busy machine never turns a right answer into a wrong one.
        signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
        try:
            equal = equivalent(gold, answer)
        except Exception:
            equal = False
        signal.setitimer(signal.ITIMER_PROF, 0)
        os.write(replies, EQUAL if equal else DIFFERENT)


if __name__ == "__main__":
    serve(int(sys.argv[1]), float(sys.argv[2]))
