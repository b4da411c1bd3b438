"""Studies, through the command line."""

import csv
import io
import json
from statistics import fmean, stdev

import pytest
from scipy.stats import ttest_rel

from ade.orchestrator.runs import Run
from ade.orchestrator.studies.study import mean_difference
from ade.orchestrator.working import WarmWorkers
from ade.records.compute import Compute
from tests.support.runs import in_process

ARMS = ["--mode", "ade", "--mode", "independent", "--arm", "broken", "model=/no/such/model"]


@pytest.mark.integration
def test_a_study_resumes_shows_what_failed_and_reports_what_its_runs_did(quick, ade_command, tmp_path):
    design = [*quick.flags, *ARMS, "--seeds", "2", "--set", "confirm.enabled=true", "--set", "confirm.seeds=null"]

    def interrupt_the_second_run(job, run):
        if (tmp_path / "reward-math.independent.0" / "trials" / "L1-P1-T1").exists():
            raise KeyboardInterrupt
        return run(job)

    with in_process(interrupt_the_second_run):
        assert f"ade study {tmp_path}" in ade_command("study", tmp_path, *design)[2]
    first = (tmp_path / "reward-math.ade.0" / "run.db").read_bytes()
    shown = ade_command("study", tmp_path, "--show")[1]
    assert "reward-math.independent.0: paused" in shown
    assert "Not yet begun: 4 of 6" in shown

    with in_process():
        code, printed, _ = ade_command("study", tmp_path)
    assert code == 1
    assert (tmp_path / "reward-math.ade.0" / "run.db").read_bytes() == first
    assert "2 failed" in printed
    assert "reward-math.broken.1: failed" in printed
    assert "/no/such/model" in (tmp_path / "report.html").read_text()

    def winners(arm):
        summaries = [Run(tmp_path / f"reward-math.{arm}.{seed}").summary for seed in range(2)]
        assert [each.seed for each in summaries] == [0, 1]
        return [next(row for row in each.held_out if row.trial == (each.best or "baseline")) for each in summaries]

    _, independent, broken = json.loads(ade_command("study", tmp_path, "--show", "--json")[1])["arms"]
    for name, field in (("in_loop", "in_loop"), ("held_out", "macro")):
        ours, theirs = ([getattr(row, field) for row in winners(arm)] for arm in ("independent", "ade"))
        assert independent[name]["spread"] == pytest.approx({"mean": fmean(ours), "sd": stdev(ours), "best": max(ours)})
        assert independent[name]["against_first_arm"]["value"] == pytest.approx(fmean(ours) - fmean(theirs))
    assert (broken["failed"], broken["in_loop"]["spread"]) == (2, None)
    rows = list(csv.DictReader(io.StringIO(ade_command("study", tmp_path, "--show", "--csv")[1])))
    assert float(rows[1]["held_out_mean"]) == independent["held_out"]["spread"]["mean"]
    assert "baseline/s0 training" in Run(tmp_path / "reward-math.independent.1").summary.reused

    code, _, error = ade_command("study", tmp_path, *(word for word in design if word not in ARMS[-3:]))
    assert code == 2
    assert "the arm broken" in error


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ([], "holds no study"),
        (["--mode", "ade"], "needs --task"),
        (["--task", "reward-math", "--mode", "ade", "--mode", "ade"], "given twice"),
        (["--task", "reward-math", "--mode", "ade", "--mode", "solo"], "The arm solo: mode"),
        (["--task", "reward-math", "--arm", "../up", "plans=1"], "cannot name an arm"),
        (["--task", "reward-math", "--arm", "more", "plan=9"], "Unknown key"),
        (["--task", "reward-math", "--set", "seed=3"], "--seeds N"),
    ],
)
def test_a_bad_design_is_refused_before_any_run(ade_command, tmp_path, flags, said):
    code, _, error = ade_command("study", tmp_path / "study", *flags)
    assert (code, list(tmp_path.iterdir())) == (2, [])
    assert said in error


def test_a_difference_is_students_paired_interval_over_the_whole_pairs():
    ours, theirs = [51.0, 48.5, 55.0, 50.0], [49.0, 49.0, 51.5, 47.0]
    difference = mean_difference([*zip(ours, theirs, strict=True), (None, 10.0)])
    assert (difference.low, difference.high) == pytest.approx(ttest_rel(ours, theirs).confidence_interval())
    assert difference.pairs == 4
    assert mean_difference([(1.0, 0.0)]).low is None


def test_workers_stay_warm_between_runs_unless_a_run_has_closed_them():
    with in_process(), WarmWorkers() as workers:
        first = workers.lend(Compute())
        assert workers.lend(Compute()) is first
        first.close()
        assert workers.lend(Compute()) is not first
