"""The operator's commands, on copies of a finished Run that are extended so that they have work under way."""

import json
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest

from ade.errors import JobFailed, Paused
from ade.orchestrator import runs
from ade.orchestrator.runs import Run, resume
from ade.records import events as ev
from tests.support.faults import is_trial_training
from tests.support.runs import InProcessExecutor, history_of, in_process

PATIENCE_S = 300
THIRD = "L1-P3-T1"
ADVICE = "Try shorter responses. $(touch hacked) <b>"


class PlacementLease(InProcessExecutor):
    """Holds a Trial's training until it is released or closed."""

    def __init__(self):
        super().__init__(self._hold, [])
        self.reached, self.released = threading.Event(), threading.Event()

    def _hold(self, job, run):
        if is_trial_training(job):
            self.reached.set()
            assert self.released.wait(PATIENCE_S)
        if self._closed:
            raise JobFailed("cancelled", "The executor was closed.")
        return run(job)

    def close(self):
        super().close()
        self.released.set()


@contextmanager
def training(run, **options):
    """Another thread owns the Run, and is in a Trial's training."""
    with ThreadPoolExecutor(1) as owner, PlacementLease() as executor:
        working = owner.submit(resume, run.folder, executor=executor, **options)
        while not executor.reached.wait(0.05):
            assert not working.done(), working.result()
        yield executor, working


@pytest.fixture(scope="module")
def paused(quick, sound_run):
    """Extended to five Plans, guided, and paused in the third."""
    run = Run(quick.copy(sound_run))
    with training(run, plans=5) as (_, working):
        assert "from now on" in run.guide(ADVICE)
        assert f"ade resume {run.folder}" in run.pause()
        with pytest.raises(Paused, match=r"The operator paused the Run\. Go on with `ade resume"):
            working.result(PATIENCE_S)
    return run


def test_a_pause_loses_no_trial_and_is_in_the_ledger(paused, ade_command):
    history, summary = history_of(paused.folder), paused.summary
    assert (summary.state, summary.trials[-1].id, summary.trials[-1].status) == ("paused", THIRD, "running")
    assert [entry.kind for entry in history.ledger()[-4:]] == ["Extended", "StateChanged", "Guided", "StateChanged"]
    assert history.guidance() == (ADVICE,)
    code, out, _ = ade_command("pause", paused.folder)
    assert (code, "Nothing is running" in out) == (0, True)
    assert history_of(paused.folder).store.log == history.store.log


def test_finish_lets_the_running_trial_end_and_an_extended_run_closes_again(quick, paused, sound_run, ade_command):
    run = Run(quick.copy(paused))
    with training(run) as (executor, working):
        code, _, error = ade_command("resume", run.folder, "--plans", 9)
        assert (code, "Another process is running" in error) == (1, True)
        code, out, _ = ade_command("finish", run.folder, "--json")
        assert (code, json.loads(out)["state"]) == (0, "running")
        executor.released.set()
        working.result(PATIENCE_S)
    history, before, summary = history_of(run.folder), history_of(sound_run.folder), run.summary
    assert (summary.state, [trial.status for trial in summary.trials]) == ("finished", ["scored"] * 3)
    assert history.store.log[: len(before.store.log)] == before.store.log
    assert history.config.digest() == before.started.config_digest
    assert history.store.keys(ev.ResearchClosed) == ["run", "run-2"]
    assert THIRD in history.store.need(ev.Audited, "run-2").scope
    looks = 1 if summary.best and summary.best == sound_run.summary.best else 2
    assert (history.looks, summary.confirmation.earlier_looks) == (looks, looks - 1)
    assert run.audit() == []


@pytest.mark.parametrize("live", [True, False])
def test_cancel_ends_running_trials_in_both_memories_and_opens_nothing(quick, paused, ade_command, live):
    run = Run(quick.copy(paused))
    with in_process() as jobs:
        if live:
            with training(run) as (_, working):
                code, out, _ = ade_command("cancel", run.folder)
                working.result(PATIENCE_S)
        else:
            code, out, _ = ade_command("cancel", run.folder)
        assert (code, out) == (0, f"{run.folder} is cancelled.\n")
        history = history_of(run.folder)
        run.resume()
        assert "already cancelled" in run.finish()
    assert (run.summary.state, run.summary.trials[-1].status) == ("cancelled", "cancelled")
    assert history.plan_memory("L1-P3").version == 1
    assert history.published()[-1] == THIRD
    assert (history.looks, jobs, history_of(run.folder).store.log) == (1, [], history.store.log)
    assert run.audit() == []


def test_guidance_left_for_a_finished_run_reaches_its_next_coordinator(quick, sound_run, ade_command):
    run = Run(quick.copy(sound_run))
    code, out, _ = ade_command("guide", run.folder, ADVICE)
    assert (code, "--plans N" in out, run.summary.state) == (0, True, "finished")
    assert run.summary.cost.wall_seconds == sound_run.summary.cost.wall_seconds
    with training(run, plans=3):
        store = history_of(run.folder).store
    assert ADVICE in store.files.get(store.need(ev.ViewShown, "L1-P3/plan").blob).decode()


def test_orders_that_make_no_sense_change_nothing(quick, sound_run, ade_command, tmp_path):
    folder = quick.copy(sound_run)
    for words, expected in (
        (["resume", folder, "--plans", 2], "give --plans 4"),
        (["resume", folder, "--plans", -1], "give --plans 3"),
        (["guide", folder, " "], "is empty"),
        (["guide", folder, f"Solve {quick.held_out[3].text}"], "quotes a held-out problem"),
        (["pause", tmp_path], "holds no Run"),
    ):
        code, _, error = ade_command(*words)
        assert (code, expected in error) == (2, True), error
    assert "already finished" in ade_command("cancel", folder)[1]
    assert history_of(folder).store.log == history_of(sound_run.folder).store.log
    assert not list(tmp_path.iterdir())


def test_no_order_seals_in_a_store_that_has_lost_its_tail(quick, sound_run, ade_command):
    folder = quick.copy(sound_run)
    with closing(sqlite3.connect(folder / "run.db")) as database:
        database.execute("DROP TRIGGER never_deleted")
        database.executescript("DELETE FROM events WHERE seq = (SELECT max(seq) FROM events)")
    for words in (["guide", folder, ADVICE], ["resume", folder], ["audit", folder]):
        code, printed, error = ade_command(*words)
        assert (code, "does not match run.db.sha256" in " ".join((printed + error).split())) == (1, True)


def test_a_run_killed_before_its_store_existed_is_resumed(quick, monkeypatch, ade_command):
    class Killed(BaseException):
        pass

    def die(*_):
        raise Killed

    folder = quick.new_folder()
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(runs.Store, "create", die)
        quick.run(folder, seed=7)
    with in_process(die), pytest.raises(Killed):
        ade_command("resume", folder)
    assert Run(folder).config.seed == 7
