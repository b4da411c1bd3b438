import os

import pytest

from ade.experiment.cache import CachedResult
from ade.experiment.training import evaluation_job
from ade.records import events as ev
from ade.records.jobs import EvalResult
from tests.support.agents import no_plans
from tests.support.runs import history_of, problem_sets, result_of

RESULT = EvalResult(responses=(), seconds=1.0)


def test_a_second_run_reuses_what_is_unchanged_and_says_so(quick):
    first, again = (quick.run(agents=no_plans()) for _ in range(2))
    assert first.summary.reused == ()
    assert set(again.summary.reused) == {"base evaluation", "baseline/s0 training", "baseline/s0 evaluation"}
    assert result_of(again.folder) == result_of(first.folder)
    assert "Reused from the cache" in (again.folder / "report.md").read_text()
    assert "Reused from the cache" not in (first.folder / "report.md").read_text()

    faster = quick.run(agents=no_plans(), grpo={"learning_rate": 2e-4})
    assert faster.summary.reused == ("base evaluation",)
    weights = {history_of(run.folder).store.need(ev.Trained, "baseline/s0").checkpoint for run in (first, faster)}
    assert len(weights) == 2


@pytest.fixture
def entry(quick):
    def named(model="here", digest="weights", platform="cpu", problems=4, samples=2, **settings):
        job = evaluation_job(quick.config(**settings), model, problem_sets().in_loop[:problems], samples, "score")
        return CachedResult(job, digest, platform)

    return named


@pytest.fixture
def output(tmp_path):
    (tmp_path / "made").mkdir()
    (tmp_path / "made" / "rollouts.jsonl").write_text("kept")
    return tmp_path / "made"


@pytest.mark.parametrize(
    "change",
    [
        {"digest": "other weights"},
        {"platform": "gpu"},
        {"problems": 5},
        {"samples": 3},
        {"seed": 1},
        {"max_tokens": 40},
        {"thinking_budget": 8},
        {"prompt": {"system": "Be brief."}},
        {"evaluation": {"temperature": 0.7}},
        {"scoring": {"grader": {"timeout_s": 9}}},
    ],
    ids=str,
)
def test_whatever_affects_a_result_misses_the_cache(entry, output, tmp_path, change):
    entry().keep(RESULT, output)
    assert entry(**change).restore(tmp_path / "miss") is None
    assert entry(model="moved elsewhere", plans=9).restore(tmp_path / "hit") == RESULT
    assert (tmp_path / "hit" / "rollouts.jsonl").read_text() == "kept"


def test_a_damaged_entry_is_a_miss_and_is_replaced(entry, output, tmp_path, scratch_cache):
    entry().keep(RESULT, output)
    next(scratch_cache.rglob("rollouts.jsonl")).write_text("changed")
    assert entry().restore(tmp_path / "miss") is None
    entry().keep(RESULT, output)
    assert entry().restore(tmp_path / "hit") == RESULT


def test_a_cache_that_cannot_be_written_is_done_without(entry, output, tmp_path, monkeypatch):
    monkeypatch.setenv("ADE_CACHE", str(output / "rollouts.jsonl"))
    entry().keep(RESULT, output)
    assert entry().restore(tmp_path / "miss") is None


def test_a_full_cache_drops_what_was_used_longest_ago(entry, output, tmp_path, monkeypatch, scratch_cache):
    (output / "weights").write_bytes(bytes(10_000))
    monkeypatch.setattr("ade.experiment.cache.MOST_BYTES", 25_000)
    for seed in (0, 1):
        entry(seed=seed).keep(RESULT, output)
    for kept in scratch_cache.glob("*/*"):
        os.utime(kept, (0, 0))
    entry(seed=0).restore(tmp_path / "used")
    entry(seed=2).keep(RESULT, output)
    assert [entry(seed=seed).restore(tmp_path / str(seed)) for seed in range(3)] == [RESULT, None, RESULT]
