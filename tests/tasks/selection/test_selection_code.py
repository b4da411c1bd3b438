from dataclasses import replace

import ade
from ade.tasks import presets
from ade.tasks.presets import SELECTION_CODE, TINY_CODE_POOL


def few_problems():
    sets = TINY_CODE_POOL.problems()
    return replace(sets, in_loop=sets.in_loop[:24])


def test_a_run_trains_on_its_selection_and_scores_code_by_running_it(tmp_path, monkeypatch, short_run):
    monkeypatch.setenv("ADE_CACHE", str(tmp_path / "cache"))
    profile = replace(TINY_CODE_POOL, problems=few_problems, trajectories=lambda: TINY_CODE_POOL.trajectories()[:200])
    task = replace(SELECTION_CODE, profiles={"tiny": profile})
    monkeypatch.setattr(presets, "SELECTION_CODE", task)
    settings = {**short_run, "sft": {"epochs": 1}, "selection": {"size": 32}}
    del settings["grpo"]
    run = ade.run("selection-code", tmp_path / "run", **settings)
    (trial,) = run.summary.trials
    assert (trial.status, trial.realization, run.audit()) == ("scored", "verified", [])
    assert 0 < trial.average < 100
