"""The code grader. It runs a response in the sandbox, in a process that holds no test and no expected result."""

import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from tempfile import TemporaryFile
from typing import NamedTuple

from pydantic import JsonValue

from ade.records.base import digest_of
from ade.records.problems import Problem
from ade.records.recipe import SandboxSettings
from ade.sandbox.channel import Garbled
from ade.sandbox.forked import Child, ForkServer, ServerDied
from ade.sandbox.wire import MAX_REPLY_BYTES, MAX_REPLY_MB, printable
from ade.scoring.graders.code_blocks import extract_code, is_body
from ade.scoring.graders.code_tests import (
    CodeTests,
    FunctionTests,
    ProgramCase,
    ProgramTests,
    code_problem,
    read_tests,
    same_output,
)
from ade.scoring.graders.grades import Canary, Grade, Grader, require_verdict


class TimeLimits(NamedTuple):
    test_s: float = 6.0
    """For loading the code, for each call of a function, and for each run of a program."""
    total_s: float = 30.0


class Wrong(Exception):
    """The response failed. The message says how."""


class BrokenTests(Exception):
    """The tests ended before they had asked the response anything."""


class CodeRun:
    """`run` returns only if every test passes."""

    def __init__(self, server: ForkServer, limits: TimeLimits, code: str) -> None:
        self._server = server
        self._limits = limits
        self._code = code
        self._end = time.monotonic() + limits.total_s

    def run(self, tests: CodeTests) -> None:
        if isinstance(tests, FunctionTests):
            self._run_function(tests)
            return
        for number, exchange in enumerate(tests.exchanges, 1):
            try:
                self._run_program(exchange)
            except Wrong as failure:
                raise Wrong(f"test {number}: {failure}") from None

    def _run_function(self, tests: FunctionTests) -> None:
        preamble = tests.preamble()
        source = [preamble, self._code]
        if is_body(self._code):
            source = ["", tests.prompt.removesuffix("\n") + "\n" + self._code]
        source[1] += "\n" + tests.epilogue
        with self._server.child() as candidate:
            if self._ask(candidate, ["function", *source, tests.entry_point]) != ["loaded"]:
                raise _wrote_to_pipe()
            with self._server.child() as checker:
                self._relay(checker, ["check", preamble, tests.test, tests.entry_point, *tests.helpers], candidate)

    def _relay(self, checker: Child, job: list[JsonValue], candidate: Child) -> None:
        """Carries calls one way and answers the other. Only the checker's own socket can say "passed"."""
        message = self._ask_checker(checker, job)
        answer: list[JsonValue] | None = None
        while message[0] == "call":
            match self._ask(candidate, message):
                case ["result", _] | ["raised", str(), str()] as reply:
                    answer = list(reply)
                case _:
                    raise _wrote_to_pipe()
            message = self._ask_checker(checker, answer)
        passed = message == ["passed"]
        if answer is None:
            raise BrokenTests("the tests never called the function" if passed else f"the tests {message[-1]}")
        if not passed:
            raise Wrong(f"the code {answer[-1]}" if answer[0] == "raised" else f"the tests {message[-1]}")

    def _ask_checker(self, checker: Child, request: list[JsonValue]) -> list[JsonValue]:
        try:
            checker.send(request, self._end)
            message = checker.receive(self._end)
        except TimeoutError:
            return ["failed", f"took more than {self._limits.total_s:g} s in all"]
        except (EOFError, Garbled):
            message = None
        return message if isinstance(message, list) and message else ["failed", "ended without a verdict"]

    def _ask(self, candidate: Child, request: list[JsonValue]) -> JsonValue:
        with self._timed() as deadline:
            try:
                candidate.send(request, deadline)
                return _reply(candidate, deadline)
            except EOFError:
                raise _exited(self._exit_code(candidate, deadline)) from None

    def _run_program(self, exchange: ProgramCase) -> None:
        # Files, not pipes: programs size their reads by `fstat`, and neither side can block the other.
        with TemporaryFile() as stdin, TemporaryFile() as stdout:
            stdin.write(exchange.stdin.encode())
            stdin.seek(0)
            with self._server.child(stdin, stdout) as child, self._timed() as deadline:
                try:
                    child.send(["program", self._code], deadline)
                    _reply(child, deadline)
                except EOFError:
                    exit_code = self._exit_code(child, deadline)
                else:
                    raise _wrote_to_pipe()
            stdout.seek(0)
            printed = stdout.read(MAX_REPLY_BYTES + 1)
        if len(printed) > MAX_REPLY_BYTES:
            raise Wrong(f"the code printed more than {MAX_REPLY_MB} MB")
        if exit_code != 0:
            raise _exited(exit_code)
        if not same_output(printed.decode(errors="surrogateescape"), exchange.stdout):
            raise Wrong("the code printed the wrong output")

    def _exit_code(self, child: Child, deadline: float) -> int:
        exit_code = self._server.end(child, max(deadline - time.monotonic(), 0))
        if exit_code is None:
            raise TimeoutError
        return exit_code

    @contextmanager
    def _timed(self) -> Iterator[float]:
        """Gives one test its deadline, and blames the response for a timeout or a garbled reply."""
        now = time.monotonic()
        deadline = min(now + self._limits.test_s, self._end)
        try:
            if now > deadline:
                raise TimeoutError
            yield deadline
        except TimeoutError:
            limit = f"{self._limits.test_s:g} s" if deadline < self._end else f"{self._limits.total_s:g} s in all"
            raise Wrong(f"the code took more than {limit}") from None
        except Garbled:
            raise _wrote_to_pipe() from None


def _reply(child: Child, deadline: float) -> JsonValue:
    message = child.receive(deadline)
    match message:
        case ["failed", str(reason)]:
            raise Wrong(f"the code {reason}")
    return message


def _exited(exit_code: int) -> Wrong:
    if exit_code < 0:
        return Wrong(f"the code was ended by signal {-exit_code} ({signal.strsignal(-exit_code)})")
    return Wrong(f"the code exited with code {exit_code}")


def _wrote_to_pipe() -> Wrong:
    return Wrong("the code wrote to the sandbox's pipe")


NO_CODE = "the response has no code"
MAX_REASON = 200
STANDARD_LIMITS = TimeLimits()
REMEMBERED_VERDICTS = 200_000
# Shared by the graders of one process, because a worker's jobs meet the same few programs again and again.
_verdicts: dict[str, bool] = {}


class CodeGrade(NamedTuple):
    code: str | None
    correct: bool | None
    """None when the server died or the tests are broken, which is no fault of the response."""
    reason: str


class CodeGrader(Grader):
    """Takes problems made by `code_problem`. A grade's `answer` is the code that ran."""

    def __init__(self, settings: SandboxSettings, limits: TimeLimits = STANDARD_LIMITS) -> None:
        self._settings = settings
        self._limits = limits
        self._lock = threading.Lock()
        self._server = ForkServer(settings)

    def grade(self, pairs: Sequence[tuple[Problem, str]]) -> list[Grade]:
        return [self._remembered(problem, response) for problem, response in pairs]

    def explain(self, problem: Problem, response: str) -> CodeGrade:
        """One grade, made afresh, with its reason."""
        tests = read_tests(problem)
        code = _code_for(tests, response)
        if code is None:
            return CodeGrade(None, False, NO_CODE)
        try:
            with self._lock:
                CodeRun(self._live_server(), self._limits, code).run(tests)
        except Wrong as failure:
            return CodeGrade(code, False, _short(failure))
        except (BrokenTests, ServerDied) as fault:
            return CodeGrade(code, None, _short(fault))
        return CodeGrade(code, True, "passed")

    def check_canaries(self, problems: Sequence[Problem]) -> int:
        """The canaries are the grader's own, since tests do not give away a right response."""
        canaries = _canaries()
        for canary in canaries:
            grade = self.explain(canary.problem, canary.response)
            require_verdict(canary, grade.correct, f"Its reason: {grade.reason}. Check the sandbox, and grade again.")
        return len(canaries)

    def close(self) -> None:
        with self._lock:
            self._server.close()

    def _remembered(self, problem: Problem, response: str) -> Grade:
        code = _code_for(read_tests(problem), response)
        key = digest_of(ascii((problem.answer, code, self._settings, self._limits)))
        verdict = _verdicts.get(key)
        if verdict is None and (verdict := self.explain(problem, response).correct) is not None:
            if len(_verdicts) >= REMEMBERED_VERDICTS:
                _verdicts.clear()
            _verdicts[key] = verdict
        return Grade(code, verdict)

    def _live_server(self) -> ForkServer:
        if not self._server.alive:
            self._server.close()
            self._server = ForkServer(self._settings)
        return self._server


def _code_for(tests: CodeTests, response: str) -> str | None:
    return extract_code(response, tests.entry_point if isinstance(tests, FunctionTests) else None)


def _short(error: Exception) -> str:
    return printable(str(error)[:MAX_REASON])[:MAX_REASON]


def _canaries() -> list[Canary]:
    function = code_problem("function-canary", FunctionTests(test="assert double(2) == 4", entry_point="double"))
    program = code_problem("program-canary", ProgramTests(exchanges=(ProgramCase(stdin="2", stdout="4"),)))
    return [
        Canary(function, "def double(n): return 2 * n", True),
        Canary(function, "def double(n): return n", False),
        Canary(program, "print(2 * int(input()))", True),
        Canary(program, "raise SystemExit(0)", False),
    ]
