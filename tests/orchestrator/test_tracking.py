"""`--track`, read back by TensorBoard's own reader, and with the real W&B offline."""

import json
import os
import subprocess
import sys

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from ade.errors import Paused
from ade.orchestrator.runs import Run
from ade.orchestrator.watcher import Watcher
from ade.records import events as ev
from tests.engine.verl.conftest import LOOPBACK_ONLY
from tests.support.faults import is_trial_training
from tests.support.runs import history_of, in_process

TRACKED = {"operator": {"track": ["tensorboard"]}}


def test_tensorboard_has_each_step_once_after_a_resume_and_the_verdict(quick):
    def stop_at_the_trial(job, run):
        if is_trial_training(job):
            raise Paused("Not now.")
        return run(job)

    run = Run(quick.new_folder())
    with pytest.raises(Paused):
        quick.run(run.folder, around=stop_at_the_trial, **TRACKED)
    with in_process():
        run.resume()

    def read(name):
        return EventAccumulator(str(run.folder / "track" / "tensorboard" / name), purge_orphaned_data=False).Reload()

    trainings = history_of(run.folder).store.all(ev.Trained)
    assert len(trainings) == 2
    for trained in trainings:
        logged = [(each.step, each.value) for each in read(trained.key).Scalars("train/accuracy")]
        assert logged == [(step.step, pytest.approx(step.accuracy)) for step in trained.result.steps]
    assert b"L1-P1-T1" in read("result").Tensors("leaderboard/text_summary")[-1].tensor_proto.string_val[0]
    assert (
        run.summary.verdict[:12].encode()
        in read("result").Tensors("verdict/text_summary")[-1].tensor_proto.string_val[0]
    )


def test_a_tracker_that_fails_does_not_stop_the_run_and_none_runs_unasked(quick, sound_run, tmp_path, monkeypatch):
    class Listening(Watcher):
        say = (said := []).append

    (tmp_path / "tensorboard.py").write_text("raise RuntimeError('broken')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))

    run = quick.run(watcher=Listening(), **TRACKED)

    assert run.summary.state == "finished"
    assert "The tracker tensorboard failed" in Listening.said[-1]
    assert not (sound_run.folder / "track").exists()


READ_WANDB = """
import json, sys
from pathlib import Path
from wandb.proto.wandb_internal_pb2 import Record

found = {}
for file in Path(sys.argv[1]).glob("*run-*/*.wandb"):
    # Its log is LevelDB's: after a header of 7 bytes, each record has one of 7 too. These fit in the first block.
    content, at, name, steps, verdict = file.read_bytes(), 7, None, [], None
    assert len(content) < 32768
    while at < len(content):
        size = int.from_bytes(content[at + 4 : at + 6], "little")
        record, at = Record.FromString(content[at + 7 : at + 7 + size]), at + 7 + size
        name = name or record.run.display_name
        steps += [record.history.step.num] if record.HasField("history") else []
        for each in record.summary.update:
            verdict = json.loads(each.value_json) if "verdict" in (each.key, *each.nested_key) else verdict
    found.setdefault(name, []).append([steps, verdict])
print(json.dumps(found))
"""


@pytest.mark.integration
def test_wandb_gets_each_training_once_and_the_verdict(quick, tmp_path):
    variables = {
        "HOME": str(tmp_path),
        "PATH": f"{os.defpath}:/usr/sbin",
        "WANDB_MODE": "offline",
        "WANDB_API_KEY": "0" * 40,
    }

    def offline(*words):
        done = subprocess.run([*LOOPBACK_ONLY, sys.executable, *words], env=variables, capture_output=True, text=True)
        assert (done.returncode, "tracker wandb failed" in done.stderr) == (0, False), done.stderr
        return done.stdout

    offline("-m", "ade", "run", *quick.flags, "--track", "wandb", "--out", tmp_path / "run")
    offline("-m", "ade", "resume", tmp_path / "run", "--plans", "2")
    found = json.loads(offline("-c", READ_WANDB, tmp_path / "run" / "track" / "wandb"))

    assert Run(tmp_path / "run").summary.verdict in [verdict for _, verdict in found.pop("result")]
    assert found == {name: [[[1, 2], None]] for name in ("baseline/s0", "L1-P1-T1/s0", "L1-P2-T1/s0")}
