"""What a forked child does once it is confined. It says ["ready"], and its first request gives it one of three jobs.

["function", preamble, code, name]   answers ["loaded"], then each ["call", packed] with ["result", packed]
                                     or ["raised", kind, reason]
["check", preamble, test, *names]    sends each ["call", packed] and reads its answer, then says ["passed"]
["program", code]                    runs on its own stdin and stdout, and exits

Any job may end in ["failed", reason]. A reason is the rest of a sentence about the code that ran.
"""

import json
import os
import random
import re
import sys
import traceback
from collections.abc import Callable, Sequence
from functools import cache, partial
from types import FunctionType, ModuleType
from typing import Any, NoReturn, cast

from ade.sandbox.forked_objects import OPERATIONS, Objects, Remote, number_of_remote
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
    if name not in names and hasattr(names.get("Solution"), name):
        names[name] = getattr(names["Solution"](), name)
    if not callable(names.get(name)):
        pipe.fail(f"does not define {name}")
    pipe.send("loaded")
    objects = Objects()
    operations = {**OPERATIONS, "named": lambda name, /, *given, **keywords: names[name](*given, **keywords)}
    while True:
        packed = pipe.receive()[1]
        call: Any = unpack(packed, objects.at)
        operation, arguments, keywords = call
        try:
            result = operations[operation](*arguments, **keywords)
        except Exception as error:
            kind = next(kind for kind, catchable in CATCHABLE.items() if isinstance(error, catchable))
            pipe.send("raised", kind, _describe(error))
        else:
            changed = _packed(pipe, call, objects.number_of, "left") != packed
            pipe.send("result", _packed(pipe, (result, arguments if changed else ()), objects.number_of, "returned"))


def _check(pipe: Pipe, preamble: str, test: str, name: str, *helpers: str) -> None:
    def ask(operation: str, /, *arguments: object, **keywords: object) -> object:
        pipe.send("call", _packed(pipe, (operation, arguments, keywords), number_of_remote, "passed"))
        answer = pipe.receive()
        try:
            if answer[0] == "result":
                result, afterwards = cast("tuple[object, tuple[object, ...]]", unpack(answer[1], remote))
                if shows_changes:
                    _change_in_place(arguments, afterwards)
                return result
            error = CATCHABLE[answer[1]]()
        except Exception:
            pipe.fail("got an answer that is not plain data")
        raise error

    remote = cache(lambda number: Remote(number, ask))
    candidate = partial(ask, "named", name)
    # A response that could change any argument could also change what a test computes its expected result from.
    shows_changes = _discards_a_result(test, name)
    # Random tests are then the same for every response, and yet unknown to it.
    random.seed(test)
    names = _new_module("tests")
    _execute(preamble, "prompt.py", names)
    names |= {each: partial(ask, "named", each) for each in helpers} | {name: candidate}
    namesake = names.get("check")  # The prompt may have a function of that name.
    before = set(names)
    _execute(test, TEST_FILENAME, names)
    for each in [each for each in names if each not in before and each.startswith("test")]:  # As pytest finds them.
        is_called = re.search(rf"(?<!def )\b{each}\(", test)
        if isinstance(function := names[each], FunctionType) and not function.__code__.co_argcount and not is_called:
            function()
    if names.get("check") is not namesake:
        names["check"](candidate)
    pipe.send("passed")


def _discards_a_result(test: str, name: str) -> bool:
    """Whether the test calls the response as a statement, which it does only to see what became of the arguments."""
    names = "|".join(["candidate", name, *re.findall(r"^def check\((\w+)", test, re.M)])
    return re.search(rf"(?:^|;)\s*(?:{names})\(", test, re.M) is not None


def _change_in_place(arguments: Sequence[object], afterwards: Sequence[object]) -> None:
    for before, after in zip(arguments, afterwards, strict=False):
        if isinstance(before, list) and isinstance(after, list):
            before[:] = after
        elif isinstance(before, dict | set) and type(after) is type(before):
            before.clear()
            before.update(cast("Any", after))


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


def _packed(pipe: Pipe, value: object, number_of: Callable[[object], int], verb: str) -> object:
    try:
        return pack(value, number_of)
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
