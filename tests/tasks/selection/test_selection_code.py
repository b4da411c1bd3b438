from dataclasses import replace

import ade
from ade.tasks.selection import code
from ade.tasks.selection.code import SELECTION_CODE, TINY


def few_problems():
    sets = TINY.problems()
    return replace(sets, in_loop=sets.in_loop[:24])


def test_a_run_trains_on_its_selection_and_scores_code_by_running_it(tmp_path, monkeypatch, short_run):
    monkeypatch.setenv("ADE_CACHE", str(tmp_path / "cache"))
    profile = replace(TINY, problems=few_problems, trajectories=lambda: TINY.trajectories()[:200])
    task = replace(SELECTION_CODE, profiles={"tiny": profile})
    monkeypatch.setattr(code, "SELECTION_CODE", task)
    settings = {**short_run, "sft": {"epochs": 1}, "selection": {"size": 32}}
    del settings["grpo"]
    run = ade.run("selection-code", tmp_path / "run", **settings)
    (trial,) = run.summary.trials
    assert (trial.status, trial.realization, run.audit()) == ("scored", "verified", [])
    assert 0 < trial.average < 100
