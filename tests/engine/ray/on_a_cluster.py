"""What only the Ray executor does. `test_ray.py` runs this file beside a cluster. The last test kills a node."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from ade.data.testbed import MATH_MODEL
from ade.engine import lease
from ade.engine.executors import describe_compute, open_executor
from ade.engine.lease import Lease
from ade.engine.ray.identity import Identity
from ade.errors import InputError, JobFailed
from ade.experiment.attempts import WORK_FOLDER
from ade.orchestrator.runs import start
from ade.orchestrator.watcher import Watcher
from ade.records import events as ev
from ade.records.base import digest_of
from ade.records.compute import Compute
from ade.records.jobs import EXCHANGES_FILE, MODEL_FOLDER, ROLLOUTS_FILE
from ade.records.recipe import JudgeSettings, Scoring
from ade.records.verdicts import BASELINE
from ade.tasks.registry import find_task
from tests.engine.test_executor_conformance import PATIENCE_S, ignore
from tests.engine.test_spending import HALF, STRATEGY, interrupt
from tests.servers.ray_cluster import INSIDE
from tests.servers.scripted import USAGE, HttpError, ScriptedServer
from tests.support.runs import TASK, history_of
from tests.support.waiting import wait_until

KEY = "a-key-that-no-file-may-hold"


def on_ray(**settings):
    return Compute(executor="ray", threads=1, **settings)


def test_what_is_wrong_with_a_cluster_is_said_before_anything_starts(nodes, tmp_path, monkeypatch):
    with pytest.raises(InputError, match=r"Too few GPUs.*needs 2 GPUs.*has 1 GPUs"):
        open_executor(on_ray(gpus=2))
    with pytest.raises(InputError, match="does not see what this machine writes"):
        open_executor(on_ray(shared_folder=str(tmp_path)))
    assert describe_compute(on_ray(workers=3)).endswith("room for 2 of 3 workers")
    monkeypatch.setattr("ade.engine.ray.cluster.identity", lambda: Identity("0.0.1", ""))
    with pytest.raises(InputError, match=r"has ADE .*this machine 0\.0\.1"):
        open_executor(on_ray())
    assert not [worker for node in nodes for worker in node.workers()]


def test_a_judge_gets_its_key_and_what_a_lost_attempt_spent_is_reported_once(nodes, jobs, tmp_path, monkeypatch):
    monkeypatch.setenv("JUDGE_KEY", KEY)
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    lost = threading.Event()

    def respond(seen):
        if len(server.requests) == 1 or lost.is_set():
            answered.append(seen)
            return HALF(seen)
        lost.wait(PATIENCE_S)
        return HttpError(503)

    answered = []
    with ScriptedServer(respond) as server, open_executor(on_ray()) as executor:
        llm = server.settings(retries=0).model_copy(update={"api_key_env": "JUDGE_KEY"})
        judge = JudgeSettings(model="openai:scripted", batch_size=16, llm=llm)
        job = jobs.grpo(scoring=Scoring(judge=judge), reward_source=STRATEGY)
        with pytest.raises(KeyboardInterrupt):
            executor.run(job, tmp_path, interrupt)
        lost.set()
        result = executor.run(job, tmp_path, ignore)
        [environment] = [worker.environ() for node in nodes for worker in node.workers()]

    assert len(answered) in (2, 3)  # Three, if the second Attempt ran on the other node, whose cache is empty.
    assert result.judge_usage.total == len(answered) * USAGE.total
    assert len((tmp_path / EXCHANGES_FILE).read_text().splitlines()) == len(answered)
    assert {path.name for path in tmp_path.iterdir()} == {MODEL_FOLDER, ROLLOUTS_FILE, EXCHANGES_FILE}
    assert (environment["JUDGE_KEY"], environment["CUDA_VISIBLE_DEVICES"]) == (KEY, "0")
    assert not {"ANTHROPIC_API_KEY", "RAY_ADDRESS", "RAY_AUTH_TOKEN"} & set(environment)
    assert not [file for file in Path(INSIDE).rglob("*") if file.is_file() and KEY.encode() in file.read_bytes()]
    assert not [left for node in nodes for left in node.disk.glob("ade-worker-*")]


def test_a_lease_of_two_nodes_works_in_the_shared_folder_and_keeps_others_out(nodes, jobs, tmp_path):
    shared = Path(INSIDE, "shared")
    model, folder, seen = shutil.copytree(MATH_MODEL, shared / "model"), shared / "work" / "job", shared / "seen"
    compute, training = on_ray(gpus=2, nodes=2, shared_folder=str(shared)), threading.Event()
    with ThreadPoolExecutor(1) as pool, open_executor(compute) as executor:
        assert executor.run(jobs.grpo(model), folder, ignore).selected_step == 2
        assert (folder / MODEL_FOLDER / "config.json").exists()
        assert not list(shared.glob("ade-*/*"))  # Nothing was copied.

        with open_executor(on_ray(lease_timeout_s=1)) as other, pytest.raises(JobFailed, match="no room") as failure:
            other.run(jobs.eval(), tmp_path, ignore)
        assert failure.value.fault == "outage"

        future = pool.submit(executor.run, jobs.grpo(model, steps=5000), folder, lambda _: training.set())
        assert training.wait(PATIENCE_S)
        [(first, worker)] = [(node, worker) for node in nodes for worker in node.workers()]
        [further] = [node for node in nodes if node is not first]
        held = Lease.model_validate_json(worker.environ()[lease.VARIABLE])
        script = f'echo "$TMPDIR $CUDA_VISIBLE_DEVICES" > {seen}; echo "$WORDS"; exit 3'
        held.launch([["sh", "-c", script]], {"WORDS": "its last words"})
        with pytest.raises(JobFailed, match=r"exit code 3\. Its log ends:\nits last words"):
            future.result(PATIENCE_S)
    assert seen.read_text() == f"{further.disk} 0\n"
    assert sorted(path.name for path in shared.iterdir()) == ["model", "seen", "work"]
    assert list(folder.parent.iterdir()) == [folder]


class PowerCut(Watcher):
    """Kills the node of the first Trial whose training has a checkpoint here, while that Trial waits."""

    def __init__(self, nodes, out):
        self._nodes, self._out, self._lock = nodes, out, threading.Lock()
        self.killed = None
        self.saw_the_run = None
        self.steps_after = []

    def activity(self, subject, progress):
        folder = self._out / WORK_FOLDER / digest_of(subject)[:16]
        with self._lock:
            if subject == self.killed and (progress is None or self.steps_after):  # None ends the lost Attempt.
                self.steps_after.append(progress and progress.done)
            elif not self.killed and subject.startswith("L") and (folder / "resume.pt").exists():
                self.saw_the_run = [node.sees(self._out) for node in self._nodes]
                so_far = (folder / ROLLOUTS_FILE).read_bytes()
                for node in self._nodes:
                    logs = node.disk.glob(f"ade-worker-*/job/{ROLLOUTS_FILE}")
                    if not self.killed and any(log.read_bytes().startswith(so_far) for log in logs):
                        node.kill()
                        self.killed = subject


def test_a_three_lane_run_publishes_every_trial_once_though_a_node_is_killed_in_mid_job(nodes, quick):
    wait_until(lambda: not [worker for node in nodes for worker in node.workers()])
    out = quick.new_folder()
    watcher = PowerCut(nodes, out)
    compute = {"executor": "ray", "device": "auto", "workers": 2}
    config = quick.config(lanes=3, compute=compute, grpo={"steps": 8})
    run = start(find_task(TASK), config, out, watcher)

    history = history_of(out)
    assert (history.state, run.audit()) == ("finished", [])
    assert watcher.saw_the_run == [False, False]
    [failed] = history.store.all(ev.AttemptFailed)
    assert (failed.step, failed.fault, "node was lost" in failed.message) == (watcher.killed, "crash", True)
    assert watcher.steps_after[1] >= 2  # The other node went on from the checkpoint.
    trials = sorted(frozen.key for frozen in history.store.all(ev.TrialFrozen))
    assert len(trials) == 3 and not history.store.all(ev.TrialFailed)
    assert sorted(published.key for published in history.store.all(ev.PlanMemoryPublished)) == trials
    assert sorted(published.key for published in history.store.all(ev.RunMemoryPublished)) == [*trials, BASELINE]
