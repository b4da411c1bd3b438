"""What a forked child does once it is confined. It says ["ready"], and its first request gives it one of three jobs.

["function", preamble, code, name]   answers ["loaded"], then each ["call", packed] with ["result", packed]
                                     or ["raised", kind, reason]
["check", preamble, test, name]      sends each ["call", packed] and reads its answer, then says ["passed"]
["program", code]                    runs on its own stdin and stdout, and exits

Any job may end in ["failed", reason]. A reason is the rest of a sentence about the code that ran.
"""

import json
import os
import random
import sys
import traceback
from collections.abc import Callable
from types import ModuleType
from typing import Any, NoReturn

from ade.sandbox.forked_values import NotPlain, pack, unpack
from ade.sandbox.wire import MAX_QUOTE, MAX_REPLY_BYTES, MAX_REPLY_MB, encode

TEST_FILENAME = "test.py"
# What a test may catch, narrowest first. StopIteration is left out: it would end a test's loop as if it had passed.
CATCHABLE = {
    kind.__name__: kind
    for kind in (
        *(KeyError, IndexError, ZeroDivisionError, OverflowError, NotImplementedError),
        *(ValueError, TypeError, AttributeError, AssertionError, RuntimeError, Exception),
    )
}


class Pipe:
    def __init__(self, descriptor: int) -> None:
        self._requests = os.fdopen(descriptor, "rb", closefd=False)
        self._replies = os.fdopen(descriptor, "wb", closefd=False)

    def receive(self) -> Any:
        return json.loads(self._requests.readline())

    def send(self, *message: object) -> None:
        line = encode(*message)
        if len(line) > MAX_REPLY_BYTES:
            self.fail(f"gave a value of more than {MAX_REPLY_MB} MB")
        self._replies.write(line)
        self._replies.flush()

    def fail(self, reason: str) -> NoReturn:
        """Ends the process, since a test could catch an exception."""
        self.send("failed", reason)
        os._exit(1)


def work(pipe: Pipe) -> None:
    pipe.send("ready")
    job, *request = pipe.receive()
    jobs: dict[str, Callable[..., None]] = {"function": _serve_function, "check": _check, "program": _run_program}
    random.seed(0)
    try:
        jobs[job](pipe, *request)
    except BaseException as error:
        pipe.fail(_describe(error))


def _serve_function(pipe: Pipe, preamble: str, code: str, name: str) -> None:
    names = _new_module("solution")
    _execute(preamble, "prompt.py", names)
    names.pop(name, None)
    _execute(code, "solution.py", names)
    if not callable(names.get(name)):
        pipe.fail(f"does not define {name}")
    pipe.send("loaded")
    while True:
        call: Any = unpack(pipe.receive()[1])
        arguments, keywords = call
        try:
            result = names[name](*arguments, **keywords)
        except Exception as error:
            kind = next(kind for kind, catchable in CATCHABLE.items() if isinstance(error, catchable))
            pipe.send("raised", kind, _describe(error))
        else:
            pipe.send("result", _packed(pipe, result, "returned"))


def _check(pipe: Pipe, preamble: str, test: str, name: str) -> None:
    def candidate(*arguments: object, **keywords: object) -> object:
        pipe.send("call", _packed(pipe, (arguments, keywords), "passed"))
        answer = pipe.receive()
        try:
            if answer[0] == "result":
                return unpack(answer[1])
            error = CATCHABLE[answer[1]]()
        except Exception:
            pipe.fail("got an answer that is not plain data")
        raise error

    # Random tests are then the same for every response, and yet unknown to it.
    random.seed(test)
    names = _new_module("tests")
    _execute(preamble, "prompt.py", names)
    names[name] = candidate
    namesake = names.get("check")  # The prompt may have a function of that name.
    _execute(test, TEST_FILENAME, names)
    if names.get("check") is not namesake:
        names["check"](candidate)
    pipe.send("passed")


def _run_program(pipe: Pipe, code: str) -> None:
    """The interpreter's own exit follows, which waits for threads, runs `atexit` and flushes what was printed."""
    try:
        _execute(code, "solution.py", _new_module("__main__"))
    except SystemExit as request:
        if request.code not in (None, 0):
            raise


def _new_module(name: str) -> dict[str, Any]:
    sys.modules[name] = ModuleType(name)
    return vars(sys.modules[name])


def _execute(source: str, filename: str, names: dict[str, Any]) -> None:
    exec(compile(source, filename, "exec", dont_inherit=True), names)


def _packed(pipe: Pipe, value: object, verb: str) -> object:
    try:
        return pack(value)
    except NotPlain as error:
        pipe.fail(f"{verb} {error}, which is not plain data")
    except RecursionError:
        pipe.fail(f"{verb} a value that contains itself or is nested too deeply")


def _describe(error: BaseException) -> str:
    if isinstance(error, SystemExit):
        return f"exited with code {error.code or 0}"
    frames = traceback.walk_tb(error.__traceback__)
    test_lines = [line for frame, line in frames if frame.f_code.co_filename == TEST_FILENAME]
    if test_lines and isinstance(error, AssertionError):
        return f"failed the assertion on line {test_lines[-1]}"
    return f"raised {type(error).__name__}: {error}".removesuffix(": ")[:MAX_QUOTE]
