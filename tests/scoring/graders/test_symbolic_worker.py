import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from ade.errors import AdeError, CanaryMissed
from ade.records.problems import Problem
from ade.records.recipe import GraderSettings, Scoring
from ade.scoring.graders.registry import open_grader
from ade.scoring.graders.symbolic_worker import SymbolicWorker
from tests.support.waiting import has_ended, wait_until

TWELVE = Problem(id="p", text="", answer="12")
TOWER = r"\boxed{7^{7^{7^{7}}}}"
ROOT = r"\boxed{\sqrt{144}}"


def correct(grader, *responses):
    return [grade.correct for grade in grader.grade([(TWELVE, response) for response in responses])]


def newest_child(parent):
    return max(parent.children(), key=lambda child: (child.create_time(), child.pid))


def wait_until_busy(worker):
    spent = worker.cpu_times().user
    wait_until(lambda: worker.cpu_times().user > spent + 0.3)


def test_a_timeout_is_wrong_and_really_ends_the_process():
    with open_grader(Scoring(grader=GraderSettings(timeout_s=0.5))) as grader:
        assert correct(grader, ROOT) == [True]
        first = newest_child(psutil.Process())
        assert correct(grader, TOWER, r"\boxed{2\sqrt{36}}") == [False, True]
        assert has_ended(first)
        second = newest_child(psutil.Process())
    assert has_ended(second)


def test_a_killed_worker_is_no_fault_of_the_response():
    with open_grader(Scoring(grader=GraderSettings(timeout_s=60))) as grader:
        with ThreadPoolExecutor(1) as starter:
            assert starter.submit(correct, grader, ROOT).result() == [True]
        worker = newest_child(psutil.Process())
        with ThreadPoolExecutor(1) as pool:
            graded = pool.submit(correct, grader, TOWER, r"\boxed{2\sqrt{36}}")
            wait_until_busy(worker)  # It has outlived the thread that started it.
            worker.kill()
            assert graded.result() == [None, True]


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a stuck orphan lasts until its time limit")
def test_a_stuck_worker_dies_with_its_parent():
    script = r"""
from ade.scoring.graders.symbolic_worker import SymbolicWorker
worker = SymbolicWorker(timeout_s=120)
print(worker.equivalent("12", "2^2"), flush=True)
worker.equivalent("12", "7^{7^{7^{7}}}")
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        try:
            assert parent.stdout.readline() == b"False\n"
            worker = newest_child(psutil.Process(parent.pid))
            assert 0 < worker.rlimit(psutil.RLIMIT_AS)[0] <= 1024**3
            wait_until_busy(worker)
        finally:
            parent.kill()
    wait_until(lambda: has_ended(worker))


def test_sympy_cannot_evaluate_text_in_the_worker():
    script = """
import sympy
from ade.scoring.graders.symbolic import forbid_eval
forbid_eval()
print(sympy.sympify("0.1"))
sympy.sympify("print('ran')")
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert done.stdout == "1/10\n"
    assert "not a numeral" in done.stderr


def test_canaries_cover_the_worker_once_it_has_been_used(monkeypatch):
    with open_grader(Scoring()) as grader:
        before = grader.check_canaries([])
        assert correct(grader, ROOT) == [True]
        assert grader.check_canaries([]) > before
        monkeypatch.setattr(SymbolicWorker, "equivalent", lambda *_: False)
        with pytest.raises(CanaryMissed, match="rejected the known right"):
            grader.check_canaries([])


def test_a_broken_installation_is_an_error_and_not_a_zero(tmp_path, monkeypatch):
    (tmp_path / "sympy.py").write_text("raise ImportError('half installed')")
    monkeypatch.syspath_prepend(tmp_path)
    with open_grader(Scoring()) as grader, pytest.raises(AdeError, match="cannot start: ImportError: half installed"):
        correct(grader, ROOT)
