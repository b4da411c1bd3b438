import math
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from ade.errors import AdeError, StrategyError
from ade.records.recipe import SandboxSettings
from ade.sandbox.process import Callback, CallFailed, Sandbox

SETTINGS = SandboxSettings()
IMPATIENT = SandboxSettings(timeout_s=1)


def result_of(source, *arguments, settings=SETTINGS):
    with Sandbox(source, settings) as sandbox:
        return sandbox.call("f", *arguments)


def reason_for(source, *arguments, settings=SETTINGS):
    with pytest.raises(StrategyError) as caught:
        result_of(source, *arguments, settings=settings)
    return str(caught.value)


def test_plain_and_async_functions_are_listed_and_called():
    with Sandbox("LIMIT = 3\ndef add(a, b): return a + b\nasync def echo(x): return x", SETTINGS) as sandbox:
        assert sandbox.functions == {"add", "echo"}
        assert sandbox.call_many("add", [(1, 2), ("a", "b")]) == [3, "ab"]
        assert sandbox.call("echo", {"é\n": [None, "\ud800"]}) == {"é\n": [None, "\ud800"]}
        assert sandbox.call_many("add", []) == []
        with pytest.raises(StrategyError, match="does not define `missing`"):
            sandbox.call("missing")


def test_batches_larger_than_the_pipe_cross_in_both_directions():
    texts = [str(number) * 5000 for number in range(200)]
    with Sandbox("def f(text): return text", SETTINGS) as sandbox:
        assert sandbox.call_many("f", [[text] for text in texts]) == texts


def test_numpy_and_its_lazy_submodules_work_and_become_plain_values():
    source = """
import numpy as np
def f():
    draw = np.random.default_rng(0).integers(1)
    inverse = np.linalg.inv(2 * np.eye(2))
    lazy = [np.fft.fft([1]).real, np.ma.mean([1, 3]), np.polynomial.Polynomial([1, 1])(1), np.char.upper("a")]
    return {draw: inverse, "lazy": lazy, "scalars": (np.float32(0.5), np.bool_(True))}
"""
    assert result_of(source) == {"0": [[0.5, 0], [0, 0.5]], "lazy": [[1], 2, 2, "A"], "scalars": [0.5, True]}


def test_the_standard_library_works_with_its_shared_libraries():
    source = """\N{BYTE ORDER MARK}
import asyncio, dataclasses, decimal, difflib, fractions, hashlib, statistics, unicodedata, zlib
@dataclasses.dataclass
class Point:
    x: "int"
async def f():
    return [zlib.crc32(b"a"), hashlib.sha256(b"").hexdigest()[:4], await asyncio.to_thread(lambda: Point(1).x)]
"""
    assert result_of(source) == [3904355907, "e3b0", 1]


def test_nan_and_infinity_reach_the_caller():
    nan, infinity = result_of("def f(): return [float('nan'), float('inf')]")
    assert math.isnan(nan)
    assert infinity == math.inf


def test_string_hashes_are_the_same_in_every_process():
    assert result_of("def f(): return hash('ade')") == result_of("def f(): return hash('ade')")


def test_nothing_heavy_is_imported_unless_the_strategy_asks():
    assert not {"numpy", "pydantic", "asyncio"} & set(result_of("import sys\ndef f(): return list(sys.modules)"))


def test_prints_do_not_reach_the_pipe_or_the_terminal(capfd):
    source = """
import os, sys
print('["result", 0]')
def f():
    os.write(1, b'["result", 1]\\n')
    print("x" * 5_000_000, file=sys.stderr)
    return sys.stdin.read()
"""
    assert result_of(source) == ""
    assert capfd.readouterr() == ("", "")


def test_a_failure_quotes_the_last_prints_briefly_and_harmlessly():
    reason = reason_for("def f():\n    print('x' * 100_000, '\\x1b[2J the end')\n    raise ValueError('y' * 100_000)")
    assert reason.endswith("\\x1b[2J the end")
    assert len(reason) < 1000


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("x = 1\ndef f(:\n", ["Importing strategy.py", "SyntaxError", "line 2"]),
        ("x = 1\nimport scipy", ["line 2 (`import scipy`)", "only the standard library and numpy"]),
        ("import ade.records", ["line 1", "only the standard library and numpy"]),
        ("\0", ["null bytes"]),
        ("def g(): return 1 / 0\ndef f(): return g()", ["`f` raised ZeroDivisionError", "line 1"]),
        ("import json\nasync def f():\n    json.loads('')", ["JSONDecodeError", "line 3"]),
        ("def f(): return f()", ["RecursionError", "line 1"]),
        ("def f(x): pass", ["missing 1 required positional argument"]),
        ("import sys\ndef f(): sys.exit(0)", ["tried to exit", "line 2"]),
        ("import os\ndef f(): os._exit(3)", ["exit code 3"]),
        ("import os\ndef f():\n    os.abort()", ["Abort", "line 3"]),
        ("def f(): return {1, 2}", ["returned a value of type set"]),
        ("def f(): return {(1, 2): 3}", ["JSON cannot hold"]),
        ("def f():\n    x = []\n    x.append(x)\n    return x", ["contains itself"]),
        ("def f(): return 'x' * 20_000_000", ["more than 16 MB"]),
        ("import os\ndef f(): os.write(4, b'noise\\n')", ["wrote to the sandbox's pipe"]),
        ("import os\ndef f():\n    while True: os.write(4, b'x' * 65536)", ["wrote to the sandbox's pipe"]),
    ],
)
def test_a_failure_gives_its_reason_and_line(source, words):
    reason = reason_for(source)
    assert all(word in reason for word in words), reason


@pytest.mark.parametrize(
    ("hunger", "where"),
    [
        ("bytearray(10**10)", " at strategy.py, line 3"),
        ("while True: kept.append([0.5] * 50)", ""),  # This may leave Python no room to record the line.
    ],
)
def test_eating_memory_is_stopped(hunger, where):
    reason = reason_for(f"kept = []\ndef f():\n    {hunger}", settings=SandboxSettings(memory_mb=128))
    assert f"ran out of memory{where}" in reason
    assert "128 MB" in reason


def test_too_little_memory_to_work_in_is_explained():
    with pytest.raises(AdeError, match="memory_mb"):
        result_of("def f(): return 'x' * 5_000_000", settings=SandboxSettings(memory_mb=1))


@pytest.mark.parametrize(
    ("body", "where"),
    [
        ("while True: print('still here')", "line 3"),
        ("re.match('(a*)*b', 'a' * 99)", "line 3"),
        ("signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals()); time.sleep(99)", ""),
    ],
)
def test_a_timeout_ends_the_process(body, where):
    with Sandbox(f"import re, signal, time\ndef f():\n    {body}", IMPATIENT) as sandbox:
        with pytest.raises(StrategyError, match=f"ran for more than 1 s.*{where}"):
            sandbox.call("f")
        assert not sandbox.alive
        assert not psutil.pid_exists(sandbox.pid)
        with pytest.raises(StrategyError, match="already ended"):
            sandbox.call("f")


def test_a_loop_at_import_times_out_and_leaves_no_process():
    before = psutil.Process().children()
    assert "Importing strategy.py ran for more than 1 s" in reason_for("while True: pass", settings=IMPATIENT)
    assert set(psutil.Process().children()) <= set(before)


def test_the_time_limit_is_for_each_call_of_a_batch():
    with Sandbox("import time\ndef f(): time.sleep(0.1)", IMPATIENT) as sandbox:
        assert sandbox.call_many("f", [()] * 12) == [None] * 12


def test_an_exception_names_its_call_and_leaves_the_sandbox_usable():
    with Sandbox("def f(x): return 6 // x", SETTINGS) as sandbox:
        with pytest.raises(CallFailed) as caught:
            sandbox.call_many("f", [[1], [0], [2]])
        assert caught.value.index == 1
        assert sandbox.call("f", 3) == 2


def test_threads_that_share_a_sandbox_get_their_own_results():
    with Sandbox("def f(x): return -x", SETTINGS) as sandbox, ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda x: sandbox.call("f", x), range(100))) == [-x for x in range(100)]


def test_a_callback_is_awaited_and_its_time_is_not_the_strategy_s():
    def judge(requests):
        time.sleep(0.6)
        return [len(request) for request in requests]

    source = "async def f(first, judge): return await judge([first]) + await judge(requests=['abc'])"
    assert result_of(source, "a", Callback(judge), settings=IMPATIENT) == [1, 3]


def test_calling_back_for_ever_still_times_out():
    source = "async def f(judge):\n    while True: await judge()"
    assert "ran for more than 1 s" in reason_for(source, Callback(lambda: None), settings=IMPATIENT)


def test_misusing_a_callback_is_the_strategy_s_fault():
    judge = Callback(lambda requests: requests)
    assert "wrong arguments" in reason_for("async def f(judge): await judge(1, 2)", judge)
    assert "type set" in reason_for("async def f(judge): await judge({1})", judge)


def test_a_callback_s_own_error_reaches_the_caller_and_not_the_strategy():
    source = "async def f(judge):\n    try: await judge()\n    except BaseException: return 'swallowed'"
    with pytest.raises(ZeroDivisionError):
        result_of(source, Callback(lambda: 1 / 0))


def test_one_call_to_the_judge_may_hold_more_than_one_message_does():
    source = "async def f(judge): return await judge(['x' * (8000 + row) for row in range(3840)])"
    lengths = result_of(source, Callback(lambda requests: list(map(len, requests))))
    assert lengths == [8000 + row for row in range(3840)]
