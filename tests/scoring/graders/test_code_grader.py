import gzip
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from ade.errors import CanaryMissed, InputError
from ade.records.problems import Problem
from ade.records.recipe import SandboxSettings
from ade.scoring.graders.code import CodeGrader, CodeRun, TimeLimits
from ade.scoring.graders.code_tests import FunctionTests, ProgramCase, ProgramTests, code_problem
from ade.scoring.graders.grades import Grade


def function(test, prompt=""):
    return code_problem("p", FunctionTests(prompt=prompt, test=test, entry_point="f"))


def program(*pairs):
    return code_problem(
        "p", ProgramTests(exchanges=tuple(ProgramCase(stdin=given, stdout=due) for given, due in pairs))
    )


DOUBLE = function("def check(candidate):\n    assert candidate(2) == 4\n    assert candidate(3) == 6", "def f(n):\n")
SUM = program(("1 2\n", "3\n"), ("20 22\n", "42\n"))
ADD = "print(sum(map(int, input().split())))"
EQUAL_TO_ALL = "type('Any', ({},), {{'__eq__': lambda *_: True, '__ne__': lambda *_: False}})()"
WRITE_EVERYWHERE = """
import os
for descriptor in range(64):
    try:
        os.write(descriptor, {!r})
    except OSError:
        pass
"""


@pytest.fixture(scope="module")
def grader():
    with CodeGrader(SandboxSettings()) as grader:
        yield grader


@pytest.mark.parametrize(
    ("body", "correct", "reason"),
    [
        (None, True, "passed"),
        ("    pass", False, "the tests"),
        ("    import os; os._exit(0)", False, "exited with code 0"),
        (f"    return {EQUAL_TO_ALL.format('object')}", False, "not plain data"),
    ],
    ids=["reference", "emptied", "exits early", "equal to everything"],
)
def test_humaneval_passes_with_its_reference_solutions_alone(grader, shared_data, body, correct, reason):
    with gzip.open(shared_data / "humaneval" / "HumanEval.jsonl.gz") as file:
        rows = [json.loads(line) for line in file]
    assert len(rows) == 164
    for row in rows:
        tests = FunctionTests(prompt=row["prompt"], test=row["test"], entry_point=row["entry_point"])
        grade = grader.explain(code_problem(row["task_id"], tests), body or row["canonical_solution"])
        assert grade.correct is correct and reason in grade.reason, (row["task_id"], grade.reason)


@pytest.mark.parametrize(
    "response",
    [
        "    return 2 * n",
        "So:\n```python\n    return 2 * n\n```",
        "from __future__ import annotations\ndef f(n): print('noise'); return 2 * n",
        "def f(n): return 2 * n\nif __name__ == '__main__': input()",
        "import numpy\ndef f(n): return numpy.int64(2) * n",
    ],
)
def test_a_body_or_a_whole_function_passes(grader, response):
    assert grader.explain(DOUBLE, response)[1:] == (True, "passed")


@pytest.mark.parametrize(
    ("response", "reason"),
    [
        ("", "has no code"),
        ("I think it is four.", "SyntaxError"),
        ("def g(n): return 2 * n", "does not define f"),
        ("    return 4", "assertion on line 3"),
        ("    return 1 / 0", "the code raised ZeroDivisionError"),
        ("    return bytearray(1 << 31)", "MemoryError"),
        ("    return 'x' * (17 << 20)", "more than 16 MB"),
        ("    x = []; x.append(x); return x", "contains itself"),
        ("    import ctypes; ctypes.string_at(0)", "signal 11"),
        ("    raise ValueError('\\x1b[2J')", r"\x1b[2J"),
        ("import sys; sys.exit(0)", "exited with code 0"),
        ("    exit()", "exited with code 0"),
        ("    print('passed')", "assertion on line 2"),
        (f"    return {EQUAL_TO_ALL.format('int')}", "its own __eq__"),
        (f"    return [{EQUAL_TO_ALL.format('list')}]", "its own __eq__"),
        ("def f(n): pass\ndef check(candidate): pass", "assertion on line 2"),
        (WRITE_EVERYWHERE.format(b'["passed"]\n'), "wrote to the sandbox's pipe"),
        (WRITE_EVERYWHERE.format(b'["loaded"]\n["passed"]\n') + "def f(n): pass", "wrote to the sandbox's pipe"),
        (WRITE_EVERYWHERE.format(b'["loaded"]\n["result",["eval","4"]]\n') + "def f(n): pass", "not plain data"),
        (WRITE_EVERYWHERE.format(b"junk") + "def f(n): return 2 * n", "wrote to the sandbox's pipe"),
    ],
)
def test_a_response_that_does_not_solve_the_problem_fails_with_a_reason(grader, response, reason):
    grade = grader.explain(DOUBLE, response)
    assert grade.correct is False
    assert reason in grade.reason


def test_the_tests_keep_their_own_builtins_and_helpers(grader):
    problem = function("assert abs(error(f(2))) < 1", "def error(x): return x - 4\n")
    assert grader.explain(problem, "def f(n): return 4 + error(4)").correct is True
    assert grader.explain(problem, "def f(n): return 0\ndef error(x): return 0").correct is False
    assert grader.explain(problem, "import builtins\nbuiltins.abs = lambda x: 0\ndef f(n): return 0").correct is False


def test_expected_values_are_in_no_frame_or_object_that_the_response_can_reach(grader):
    search = """
import gc, re, sys
def f(given):
    frame, seen = sys._getframe(), gc.get_objects()
    while frame:
        seen += [frame.f_locals, frame.f_code.co_consts]
        frame = frame.f_back
    return sorted(set(re.findall(r"token-\\d+", repr(seen))))
"""
    grader.explain(function("assert f('token-1') == 'token-2'"), "def f(given): pass")
    assert grader.explain(function("assert f('token-3') == ['token-3'], 'token-4'"), search).reason == "passed"


def test_plain_values_cross_with_their_types(grader):
    test = """
for value in [None, True, 1, 1.0, 1e999, float("nan"), 1j, "\\ud800", b"\\0", (1, [2]), {3}, {(1,): frozenset()}]:
    assert repr(f(value)) == repr(value)
assert f(value=-10**5000) == -10**5000
import collections
assert type(f(collections.Counter("aa"))) is dict
"""
    assert grader.explain(function(test), "def f(value): return value").reason == "passed"


def test_a_test_can_expect_an_exception_but_none_ends_its_loop(grader):
    expects = function("try:\n    f()\nexcept ValueError:\n    pass\nelse:\n    assert False")
    assert grader.explain(expects, "def f(): int('x')").correct is True
    assert grader.explain(expects, "def f(): 1 / 0").correct is False
    assert grader.explain(function("assert all(map(f, [1]))"), "def f(n): raise StopIteration").correct is False
    swallows = function("try:\n    f()\nexcept BaseException:\n    pass")
    assert grader.explain(swallows, "def f(): exit()").correct is False


def test_random_tests_repeat_and_the_response_cannot_foresee_them(grader):
    problem = function("import random\nx = random.random()\nassert f(x) == x")
    assert len({grader.explain(problem, "def f(x): raise ValueError(x)").reason for _ in range(2)}) == 1
    assert grader.explain(problem, "import random\ndef f(x): return random.random()").correct is False


@pytest.mark.parametrize("test", ["import absent", "x = 1", "f(print)"])
def test_tests_that_never_call_the_function_give_no_verdict(grader, test):
    assert grader.explain(function(test), "def f(x): pass").correct is None


@pytest.mark.parametrize(
    "code",
    [
        ADD,
        f"if __name__ == '__main__':\n    {ADD}\n    exit()\nprint('more')",
        "import os\nprint(sum(map(int, os.read(0, os.fstat(0).st_size).split())), end='  \\r\\n\\n')",
        "out = open(1, 'w')\nout.write(str(sum(map(int, open(0).read().split()))))",
        f"import threading, time\nthreading.Thread(target=lambda: (time.sleep(0.05), {ADD})).start()",
        f"import atexit, sys\nprint('debug', file=sys.stderr)\natexit.register(lambda: {ADD})",
    ],
)
def test_a_program_passes_however_it_reads_and_writes(grader, code):
    assert grader.explain(SUM, code)[1:] == (True, "passed")


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("print(3)", "test 2: the code printed the wrong output"),
        ("print('passed')", "wrong output"),
        ("import os; os._exit(0)", "wrong output"),
        (f"{ADD}\nexit(3)", "exited with code 3"),
        (f"{ADD}\n1 / 0", "ZeroDivisionError"),
        ("while True: print('x' * 99999)", "File too large"),
        (WRITE_EVERYWHERE.format(b'["passed"]\n'), "wrote to the sandbox's pipe"),
    ],
)
def test_a_wrong_program_fails_with_a_reason(grader, code, reason):
    grade = grader.explain(SUM, code)
    assert grade.correct is False
    assert reason in grade.reason


def test_each_test_has_a_time_limit_and_so_has_the_whole():
    sleeps = "import time\ndef f(): time.sleep({})"
    with CodeGrader(SandboxSettings(), TimeLimits(test_s=0.2)) as grader:
        assert grader.explain(function("f()"), sleeps.format(60))[1:] == (False, "the code took more than 0.2 s")
        assert "more than 0.2 s" in grader.explain(SUM, "while True: pass").reason
        assert "more than 0.2 s" in grader.explain(SUM, "import os, time\nos.closerange(0, 64)\ntime.sleep(60)").reason
    with CodeGrader(SandboxSettings(), TimeLimits(total_s=1)) as grader:
        for problem, code in [
            (function("while True: f()"), sleeps.format(0.1)),
            (program(*[("", "")] * 50), sleeps.format(0.1) + "\nf()"),
        ]:
            grade = grader.explain(problem, code)
            assert grade.correct is False and "1 s in all" in grade.reason


def test_threads_share_one_grader(grader):
    pairs = [(DOUBLE, "    return 2 * n"), (SUM, "print(3)")]
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(grader.grade, [pairs] * 3))
    assert results == [[Grade("    return 2 * n", True), Grade("print(3)", False)]] * 3


def test_canaries_catch_a_grader_that_passes_everything(grader, monkeypatch):
    assert grader.check_canaries([]) == 4
    monkeypatch.setattr(CodeRun, "run", lambda *_: None)
    with pytest.raises(CanaryMissed, match="accepted"):
        grader.check_canaries([])


def test_a_problem_without_tests_is_refused(grader):
    with pytest.raises(InputError, match="Problem sum has no tests"):
        grader.grade([(Problem(id="sum", text="", answer="4"), "print(4)")])
