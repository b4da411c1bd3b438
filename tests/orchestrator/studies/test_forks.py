"""Forks and credit, through the command line."""

import json
import shlex
import sys
import threading
import time
from statistics import fmean
from types import SimpleNamespace

import pytest

from ade.memory.store import Store
from ade.orchestrator.runs import Run
from ade.orchestrator.studies.forking import Branch, fork
from ade.records import events as ev
from ade.records.config import public_spec
from tests.support.agents import Scripted
from tests.support.runs import history_of, in_process

IDLE_AGENT = "command:" + shlex.join([sys.executable, "-c", "open('delivery.json', 'w').write('{}')"])


def views_of(folder):
    return {shown.key: shown.blob for shown in Store.open(folder).all(ev.ViewShown)}


def view_of(folder, key):
    return json.loads(Store.open(folder).files.get(views_of(folder)[key]))


def test_an_unchanged_fork_sees_the_same_bytes_ends_the_same_and_counts_its_parents_look(
    sound_run, ade_command, tmp_path
):
    before = (sound_run.folder / "run.db").read_bytes()
    with in_process():
        code, _, _ = ade_command("fork", sound_run.folder, "--before", "L1-P2", "--out", tmp_path / "fork")
    forked = Run(tmp_path / "fork")
    assert code == 0
    assert views_of(forked.folder) == views_of(sound_run.folder)
    assert forked.summary.trials == sound_run.summary.trials
    assert forked.summary.confirmation.earlier_looks == 1
    assert forked.audit() == []
    assert (sound_run.folder / "run.db").read_bytes() == before


def test_guidance_is_all_that_changes_in_the_view_and_nothing_later_is_in_the_folder(sound_run, ade_command, tmp_path):
    out, parent = tmp_path / "fork", Store.open(sound_run.folder)
    guidance = ["prefer hard_focus", "Think harder."]
    flags = [word for text in guidance for word in ("--guide", text)]
    ade_command("fork", sound_run.folder, "--before", "L1-P2", "--out", out, "--paused", "--no-confirm", *flags)
    assert view_of(out, "L1-P2/plan") == view_of(sound_run.folder, "L1-P2/plan") | {"guidance": guidance}
    assert (Run(out).summary.state, Run(out).audit()) == ("paused", [])
    later = {
        views_of(sound_run.folder)["L1-P2-T1/build"],
        *(each.responses for each in parent.all(ev.HeldOutEvaluated)),
    }
    assert not later.intersection(Store.open(out).files.digests())

    with in_process():
        Run(out).resume()
    plan = Store.open(out).need(ev.PlanAdmitted, "L1-P2").plan
    assert plan != parent.need(ev.PlanAdmitted, "L1-P2").plan
    assert "hard_focus" in [choice.move for choice in plan.moves]
    assert "Some guidance played no part" in plan.mechanism


def test_a_fork_made_a_day_later_does_not_count_that_day_as_work(sound_run, tmp_path, monkeypatch):
    monkeypatch.setattr("ade.memory.store.time", SimpleNamespace(time=lambda: time.time() + 86_400))
    forked = fork(sound_run.folder, Branch("L1-P2"), tmp_path / "fork")
    assert 0 < forked.summary.cost.wall_seconds < sound_run.summary.cost.wall_seconds


def test_a_forks_guidance_may_not_quote_a_held_out_problem(quick, sound_run, ade_command, tmp_path):
    flags = ["--before", "L1-P2", "--out", tmp_path / "fork", "--guide", f"Solve {quick.held_out[3].text}"]
    code, _, error = ade_command("fork", sound_run.folder, *flags)
    assert (code, "quotes a held-out problem" in error, list(tmp_path.iterdir())) == (2, True, [])


def test_another_agent_takes_over_at_the_fork(sound_run, ade_command, tmp_path):
    out, only_planning = tmp_path / "fork", f"agents.coordinator={IDLE_AGENT}"
    with in_process():
        ade_command("fork", sound_run.folder, "--before", "L1-P2", "--out", out, "--no-confirm", "--set", only_planning)
    store = Store.open(out)
    assert {(call.subject, call.model) for call in store.all(ev.ModelCalled)} == {("L1-P2", public_spec(IDLE_AGENT))}
    assert store.get(ev.PlanAbandoned, "L1-P2")
    assert Run(out).audit() == []


class Overlapping(Scripted):
    """Lane 2 plans for the second time while lane 1's Trial is trained and not yet judged."""

    def __init__(self):
        super().__init__()
        self.trained, self.planning = threading.Event(), threading.Event()

    def work(self, assignment):
        step = (assignment.view.subject, type(assignment.view).__name__)
        if step == ("L1-P1-T1", "DesignView"):
            self.trained.set()
            assert self.planning.wait(300)
        elif step == ("L2-P1-T1", "PlanSummaryView"):
            assert self.trained.wait(300)
        elif step == ("L2-P2", "CoordinatorView"):
            self.planning.set()
        yield from super().work(assignment)


@pytest.mark.integration
def test_a_trial_in_flight_goes_on_and_trains_again_if_its_weights_were_pruned(quick, tmp_path):
    parent = quick.run(agents=Overlapping().roles, lanes=2, plans=2, reuse="all")
    whole = fork(parent.folder, Branch("L2-P2"), tmp_path / "whole")
    assert Store.open(whole.folder).get(ev.Trained, "L1-P1-T1/s0")

    store = Store.open(parent.folder)
    for training in ("L1-P1-T1/s0", "L2-P1-T1/s0"):
        digest = store.need(ev.Trained, training).checkpoint
        store.append(ev.CheckpointPruned(key=training, checkpoint=digest, size_bytes=1))
        store.files.remove_checkpoint(digest)
    pruned = fork(parent.folder, Branch("L2-P2"), tmp_path / "pruned")
    assert Store.open(pruned.folder).keys(ev.CheckpointPruned) == ["L2-P1-T1/s0"]
    assert not Store.open(pruned.folder).get(ev.Trained, "L1-P1-T1/s0")
    with in_process():
        pruned.resume()
    assert views_of(pruned.folder)["L2-P2/plan"] == views_of(parent.folder)["L2-P2/plan"]
    assert history_of(pruned.folder).score("L1-P1-T1") == history_of(parent.folder).score("L1-P1-T1")
    assert [trial.status for trial in pruned.summary.trials] == ["scored"] * 4
    assert pruned.audit() == []


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--before", "L1-P7"], "L1-P2"),
        (["--before", "L1-P2", "--set", "grpo.steps=9"], "keeps its parent's `grpo`"),
        (["--before", "L1-P2", "--plans", "1"], "counts the Plans before the fork"),
        (["--before", "L1-P2", "--agent", "nobody"], "names no agent"),
    ],
)
def test_a_refused_fork_leaves_nothing(sound_run, ade_command, tmp_path, flags, said):
    code, _, error = ade_command("fork", sound_run.folder, "--out", tmp_path / "fork", *flags)
    assert (code, list(tmp_path.iterdir())) == (2, [])
    assert said in error


@pytest.mark.integration
def test_credit_scores_the_original_against_the_mean_of_different_choices_and_resumes(sound_run, ade_command, tmp_path):
    command = ["credit", sound_run.folder, "L1-P2", "--others", "2", "--out", tmp_path, "--json"]

    def interrupt_the_second_training(job, run):
        if sum(each.kind == "grpo" for each in jobs) == 2:
            raise KeyboardInterrupt
        return run(job)

    with in_process(interrupt_the_second_training) as jobs:
        assert "same `ade credit` command" in ade_command(*command)[2]
    with in_process() as jobs:
        code, printed, _ = ade_command(*command)
    found = json.loads(printed)
    playouts = [found["original"], *found["others"]]
    assert (code, sum(job.kind == "grpo" for job in jobs)) == (0, 2)
    assert len({each["title"] for each in playouts}) == 3
    assert found["original"]["own"] == sound_run.summary.trials[1].average
    credit = found["credit"]
    assert credit["value"] == pytest.approx(playouts[0]["final"] - fmean(each["final"] for each in playouts[1:]))
    assert credit["low"] < credit["value"] < credit["high"]
    for each in playouts:
        assert not Store.open(tmp_path / each["name"]).all(ev.HeldOutEvaluated)
        assert Run(tmp_path / each["name"]).audit() == []
    assert "not 3" in ade_command(*command, "--plans", "3")[2]
    assert "other choices" in ade_command(*command[:-1])[1]
