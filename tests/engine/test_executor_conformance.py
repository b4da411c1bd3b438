"""What every `Executor` does. `ray/test_ray.py` runs this file again, inside a network namespace with a cluster."""

import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

from ade.engine.executors import open_executor
from ade.errors import JobFailed
from ade.records.compute import Compute
from tests.servers.ray_cluster import INSIDE
from tests.support.waiting import has_ended, wait_until

ONE_WORKER = Compute(device="cpu", workers=1, threads=1, executor="ray" if INSIDE else "local")
PATIENCE_S = 300
STEPS_TO_INTERRUPT = 30 if INSIDE else 10
OUTCOME_STRATEGY = """
def assign_group_credit(group):
    return {"rewards": {record["record_id"]: record["outcome_score"] for record in group["records"]}}
"""
OWNER = """
import pathlib, sys
from ade.engine.executors import open_executor
from ade.records.jobs import GrpoJob
from ade.records.compute import Compute
compute, folder = sys.argv[1:]
executor = open_executor(Compute.model_validate_json(compute))
report = lambda progress: print(progress.done, "torch" in sys.modules, flush=True)
executor.run(GrpoJob.model_validate_json(sys.stdin.readline()), pathlib.Path(folder), report)
"""


def ignore(progress):
    pass


def running(processes):
    return [process for process in processes if not has_ended(process)]


def call_in_order(pool, calls):
    """Starts each call only once the one before it is waiting."""
    futures = []
    for call in calls:
        started = threading.Event()
        futures.append(pool.submit(lambda call=call, started=started: (started.set(), call())[1]))
        started.wait()
        time.sleep(0.1)
    return futures


def started(module):
    """A test cluster's nodes are children of this process too."""
    found = set()
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if f"ade.{module}" in process.cmdline():
                found.add(process)
    return found


def children():
    return started("engine.worker") | started("sandbox.supervisor")


def new_worker(before):
    wait_until(lambda: started("engine.worker") - before)
    [worker] = started("engine.worker") - before
    return worker


@pytest.fixture(scope="module")
def executor():
    with open_executor(ONE_WORKER) as executor:
        yield executor


def test_a_worker_gives_the_engines_own_results_whatever_ran_before(executor, engine, jobs, outcome, tmp_path, capfd):
    job, there, here = jobs.grpo(reward_source=OUTCOME_STRATEGY), tmp_path / "there", tmp_path / "here"
    executor.run(jobs.grpo(seed=2), tmp_path / "before", ignore)
    heard = []
    assert outcome(executor.run(job, there, heard.append), there) == outcome(engine.run(job, here, ignore), here)
    assert [progress.done for progress in heard] == [0, 1, 2]
    assert executor.run(jobs.eval(), there, ignore).responses == engine.run(jobs.eval(), here, ignore).responses
    measured = (runner.run(jobs.measure(), here, ignore) for runner in (executor, engine))
    assert len({each.model_dump_json(exclude={"seconds"}) for each in measured}) == 1
    assert capfd.readouterr() == ("", "")


def test_a_named_failure_keeps_its_fault_and_the_worker_stays(executor, jobs, tmp_path):
    before = children()
    with pytest.raises(JobFailed, match="no such folder") as failure:
        executor.run(jobs.measure(tmp_path / "nowhere"), tmp_path, ignore)
    assert failure.value.fault == "model"
    assert children() == before


def test_callers_are_served_in_the_order_they_came(executor, jobs, tmp_path):
    served, gate = [], threading.Event()

    def call(number):
        def report(progress):
            if progress.done == 0:
                served.append(number)
                gate.wait(PATIENCE_S)

        return lambda: executor.run(jobs.eval(problems=number), tmp_path, report)

    with ThreadPoolExecutor(4) as pool:
        futures = call_in_order(pool, map(call, [1, 2, 3, 4]))
        gate.set()
    assert [len(future.result().responses) for future in futures] == [2, 4, 6, 8]
    assert served == [1, 2, 3, 4]


def test_a_crash_shows_the_end_of_the_log_and_the_worker_is_replaced(executor, jobs, tmp_path):
    with pytest.raises(JobFailed, match="KeyError: 'no-such-problem'") as failure:
        executor.run(jobs.grpo(schedule=[["no-such-problem"]]), tmp_path, ignore)
    assert (failure.value.fault, failure.value.retryable) == ("crash", True)
    assert len(executor.run(jobs.eval(), tmp_path, ignore).responses) == 20


def test_a_killed_worker_is_a_crash_that_points_to_memory(jobs, tmp_path):
    before = children()
    with open_executor(ONE_WORKER) as executor, ThreadPoolExecutor(1) as pool:
        worker = new_worker(before)
        [future] = call_in_order(pool, [lambda: executor.run(jobs.grpo(steps=1000), tmp_path, ignore)])
        wait_until(lambda: worker.cpu_times().user > 1)  # By then it has been given the job.
        worker.kill()
        assert future.exception().fault == "crash"
        assert "micro_batch_tokens" in str(future.exception())


def test_a_silent_job_is_ended_as_a_crash_and_can_leave_nothing_later(jobs, tmp_path):
    before = children()
    with open_executor(ONE_WORKER.model_copy(update={"silence_s": 1})) as executor:
        worker = new_worker(before)
        worker.suspend()
        with pytest.raises(JobFailed, match=r"silent for 1 s.*compute\.silence_s") as failure:
            executor.run(jobs.grpo(steps=5000), tmp_path, ignore)  # Too long a request for a pipe to hold.
        assert failure.value.retryable
        wait_until(lambda: not running([worker]))
    assert not list(tmp_path.iterdir())


def test_closing_cancels_running_waiting_and_later_calls_and_leaves_no_process(jobs, tmp_path):
    before = children()
    executor = open_executor(ONE_WORKER)
    new_worker(before)
    job = jobs.grpo(steps=1000)
    with ThreadPoolExecutor(2) as pool:
        futures = call_in_order(pool, [lambda: executor.run(job, tmp_path, ignore)] * 2)
        executor.close()
    assert [future.exception().fault for future in futures] == ["cancelled", "cancelled"]
    with pytest.raises(JobFailed, match="cancelled"):
        executor.run(job, tmp_path, ignore)
    assert not children() - before


def test_workers_die_with_their_owner_and_the_job_resumes_exactly(engine, jobs, outcome, tmp_path):
    job, killed, whole = (
        jobs.grpo(steps=STEPS_TO_INTERRUPT, reward_source=OUTCOME_STRATEGY),
        tmp_path / "killed",
        tmp_path / "whole",
    )
    before, command = children(), [sys.executable, "-c", OWNER, ONE_WORKER.model_dump_json(), str(killed)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as owner:
        try:
            print(job.model_dump_json(), file=owner.stdin, flush=True)
            assert [owner.stdout.readline() for _ in range(4)] == [f"{step} False\n" for step in range(4)]
            tree = children() - before | set(new_worker(before).children(recursive=True))
            assert os.getsid(owner.pid) not in {os.getsid(process.pid) for process in tree}  # Out of Ctrl-C's reach.
            for process in tree:  # A stopped process cannot notice anything, so it has to be ended from outside.
                if "ade.sandbox.supervisor" not in process.cmdline():
                    process.suspend()
        finally:
            owner.send_signal(signal.SIGKILL)
    assert len(tree) >= 3  # The worker, its supervisor and the strategy's sandbox.
    wait_until(lambda: not running(tree))

    # An owner that dies while Ray sends it files leaves those half sent. Ray's next Attempt would drop them.
    shutil.rmtree(killed / ".incoming.partial", ignore_errors=True)
    heard = []
    resumed = engine.run(job, killed, heard.append)
    assert heard[0].done >= 2
    assert outcome(resumed, killed) == outcome(engine.run(job, whole, ignore), whole)
