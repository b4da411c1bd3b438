"""Runs stopped by real signals."""

import json
import signal
import sqlite3
import subprocess
import sys
import weakref
from contextlib import closing, suppress
from typing import Annotated

import psutil
import pytest
from pydantic import PlainSerializer, TypeAdapter

from ade.errors import Paused
from ade.memory.store import DATABASE, Store
from tests.support.runs import history_of, in_process, result_of
from tests.support.waiting import has_ended, wait_until

PATIENCE_S = 300
POLL_S = 0.05
LIKE_THE_SOUND_RUN = ["--plans", "2", "--set", "baseline.seeds=2", "--set", "confirm.enabled=true"]


class Owner:
    def __init__(self, folder, *words):
        self.folder = folder
        self.process = subprocess.Popen(
            [sys.executable, "-m", "ade", *map(str, words)],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            # A shell starts its background jobs with SIGINT ignored, and a terminal does not.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    def reach(self, kind, key):
        def reached():
            assert self.process.poll() is None, self.process.communicate()
            if not (self.folder / DATABASE).exists():
                return False
            with closing(sqlite3.connect(self.folder / DATABASE, timeout=PATIENCE_S)) as database:
                return database.execute("SELECT 1 FROM events WHERE kind = ? AND key = ?", (kind, key)).fetchone()

        wait_until(reached)

    def stop(self, how):
        """By a signal or a function. Returns stderr, once every process that the owner started has gone."""
        started = psutil.Process(self.process.pid).children(recursive=True)
        assert started
        how() if callable(how) else self.process.send_signal(how)
        _, error = self.process.communicate(timeout=PATIENCE_S)
        wait_until(lambda: all(map(has_ended, started)))
        return error


@pytest.fixture
def own(tmp_path):
    owners = []

    def begin(*words):
        owners.append(Owner(tmp_path / "run", *words))
        return owners[-1]

    yield begin
    for owner in owners:
        with suppress(ProcessLookupError):
            owner.process.kill()
        owner.process.wait()


@pytest.mark.integration
def test_kills_and_ctrl_c_lose_nothing_and_leave_no_process(quick, sound_run, own, ade_command, tmp_path):
    folder, logs = tmp_path / "run", []

    def state():
        logs.append(history_of(folder).store.log)
        return json.loads(ade_command("status", folder, "--json")[1])["state"]

    loading = own("run", *quick.flags, *LIKE_THE_SOUND_RUN, "--out", folder)
    loading.reach("StateChanged", "1")
    assert state() == "running"
    code, _, error = ade_command("resume", folder)
    assert (code, "Another process is running" in error) == (1, True)
    loading.stop(signal.SIGKILL)
    assert state() == "paused"

    for number, how in ((2, signal.SIGTERM), (4, lambda: ade_command("pause", folder))):
        stopped = own("resume", folder)
        stopped.reach("StateChanged", str(number))
        assert f"ade resume {folder}" in stopped.stop(how)
        assert state() == history_of(folder).state == "paused"

    interrupted = own("resume", folder)
    interrupted.reach("Preflighted", "run")
    error = interrupted.stop(signal.SIGINT)
    assert interrupted.process.returncode == 1
    assert f"ade resume {folder}" in error
    assert "Traceback" not in error
    assert state() == json.loads((folder / "summary.json").read_text())["state"] == "paused"

    training = own("resume", folder)
    training.reach("StrategyAdmitted", "L1-P1-T1")
    wait_until(lambda: any(folder.glob("work/*/rollouts.jsonl")))
    training.stop(signal.SIGKILL)
    assert state() == "paused"

    analyzing = own("resume", folder)
    analyzing.reach("ReviewDesigned", "L1-P2-T1")
    analyzing.stop(signal.SIGKILL)
    assert state() == "paused"

    last = own("resume", folder)
    printed, progress = last.process.communicate(timeout=PATIENCE_S)
    assert last.process.returncode == 0, progress
    assert sound_run.summary.verdict in printed
    assert state() == "finished"
    assert result_of(folder) == result_of(sound_run.folder)
    assert all(log == logs[-1][: len(log)] for log in logs)
    assert ade_command("audit", folder)[0] == 0
    assert not [*folder.glob("work"), *folder.rglob(".partial-*")]


def in_a_serializer(number):
    TypeAdapter(Annotated[int, PlainSerializer(lambda _: signal.raise_signal(number))]).dump_json(0)


def under_a_broad_except(number):
    with suppress(BaseException):
        signal.raise_signal(number)


def in_a_finalizer(number):
    weakref.finalize(set(), signal.raise_signal, number)


@pytest.fixture
def at_a_terminal():
    before = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    yield
    left = signal.signal(signal.SIGINT, before[signal.SIGINT]), signal.signal(signal.SIGTERM, before[signal.SIGTERM])
    assert left == (signal.default_int_handler, signal.SIG_DFL)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("arrive", [in_a_serializer, under_a_broad_except, in_a_finalizer])
def test_a_signal_pauses_the_run_whatever_becomes_of_its_exception(quick, at_a_terminal, arrive, number, monkeypatch):
    folder, tracebacks = quick.new_folder(), []
    monkeypatch.setattr(sys, "unraisablehook", lambda dropped: tracebacks.append(dropped.exc_type))

    def as_the_model_is_measured(job, run):
        if job.kind == "measure":  # The main thread waits for this job itself.
            arrive(number)
        return run(job)

    with pytest.raises(Paused, match=r"Interrupted\. Go on with `ade resume"):
        quick.run(folder, around=as_the_model_is_measured)
    history = history_of(folder)
    assert (history.state, history.trials()) == ("paused", [])
    assert KeyboardInterrupt not in tracebacks


def test_ctrl_c_inside_a_library_is_no_fault_of_any_command(at_a_terminal, ade_command, monkeypatch, tmp_path):
    monkeypatch.setattr(Store, "open", lambda _: in_a_serializer(signal.SIGINT))
    assert ade_command("status", tmp_path) == (1, "", "ade: Interrupted.\n")


def test_ctrl_c_as_a_study_makes_a_run_stops_the_study(quick, at_a_terminal, ade_command, monkeypatch, tmp_path):
    monkeypatch.setattr(Store, "create", lambda *_: in_a_serializer(signal.SIGINT))
    with in_process():
        code, _, error = ade_command("study", tmp_path, *quick.flags, "--mode", "ade", "--seeds", "2")
    assert (code, error.splitlines()[-1]) == (1, "ade: Interrupted.")
    assert "Run 2 of 2" not in error
