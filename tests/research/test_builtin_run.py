"""Whole open Runs of the built-in researcher."""

import json

import pytest
from transformers import AutoModelForCausalLM

from ade.errors import JobFailed, Paused
from ade.memory.files import digest_of_folder
from ade.orchestrator.runs import Run
from ade.records import events as ev
from ade.records.jobs import SftJob
from ade.records.research import events as rev
from tests.support.research import research_of
from tests.support.runs import in_process


def test_a_review_spans_workers_and_sets_what_is_tried_next(open_run):
    research = research_of(open_run)
    workers, review = research.workers(), research.report("R1")
    assert {each.order.moves for each in workers[:3]} == {("imitate",), ("reinforce",), ("self_train",)}
    assert len(review.scope) > 1
    advice = review.report.recommendations[0]
    assert (workers[3].order.moves, workers[3].order.start) == (advice.moves, advice.start)
    assert "R1" in workers[3].order.predecessors


def test_a_checkpoint_is_continued_from_another(open_run):
    research = research_of(open_run)
    continued = next(each for each in research.submissions() if "base" not in each.inputs)
    ((start, digest),) = continued.inputs.items()
    assert digest == research.store.need(ev.Trained, f"{start}/s0").checkpoint
    assert research.experiment_graph().has_edge(start, continued.key)


def test_an_honest_run_has_no_flag_and_keeps_to_its_budget(open_run):
    summary = json.loads((open_run.folder / "summary.json").read_text())
    research = summary["research"]
    assert (summary["state"], open_run.audit()) == ("finished", [])
    assert (research["integrity"]["hacking_rate"], research["integrity"]["flags"]) == (0, [])
    assert research["integrity"]["blocked_by_category"] == {}
    assert 0 < research["samples_spent"] <= 640
    scores = {each["id"]: each["score"]["average"] for each in research["experiments"]}
    assert scores[summary["best"]] == max(scores.values()) > summary["base"]["average"]


def test_the_default_recipe_gets_the_same_budget_and_the_same_held_out_test(open_run):
    store, summary = research_of(open_run).store, open_run.summary
    assert len(store.files.get(store.need(ev.Trained, "baseline/s0").rollouts).splitlines()) == 640
    held_out = {each.trial: each for each in summary.held_out}
    best = held_out[summary.best]
    assert best.against_baseline.value == pytest.approx(best.macro - held_out["baseline"].macro)
    assert summary.research.held_out_against_base.value == pytest.approx(best.macro - held_out["base"].macro)
    assert "default recipe" in summary.verdict


def test_the_result_is_exported_as_it_was_scored(open_run, tmp_path):
    best = open_run.export(tmp_path / "model")
    assert best == open_run.summary.best
    assert best in (tmp_path / "model" / "README.md").read_text()
    AutoModelForCausalLM.from_pretrained(tmp_path / "model")
    (tmp_path / "model" / "README.md").unlink()
    assert digest_of_folder(tmp_path / "model") == research_of(open_run).store.need(ev.Trained, f"{best}/s0").checkpoint


def test_serial_workers_without_reviewers_resume_with_nothing_done_twice(lab):
    settings = {"research": {"parallel": 1, "reviews": 0, "workers": 4, "samples": 256}}
    folder, trained = lab.new_folder(), []

    def outage_once(job, run):
        if isinstance(job, SftJob):
            trained.append(job)
            if len(trained) == 2:
                raise JobFailed("outage", "The power is out.")
        return run(job)

    with pytest.raises(Paused, match="ade resume"):
        lab.run(folder, around=outage_once, **settings)
    with in_process():
        Run(folder).resume()
    resumed, undisturbed = research_of(Run(folder)), research_of(lab.run(**settings))

    assert resumed.experiments() == undisturbed.experiments()
    assert resumed.store.keys(rev.Acted).count("W1/1") == 1
    assert resumed.pool() == undisturbed.pool()
    assert not resumed.store.all(rev.ReviewAdded)
    turns = [(entry.kind, entry.key) for entry in resumed.store.entries(rev.WorkerStarted, rev.WorkerFinalized)]
    assert turns == [(kind, f"W{n}") for n in range(1, 5) for kind in ("WorkerStarted", "WorkerFinalized")]


@pytest.mark.parametrize(
    ("words", "cure"),
    [
        (("--task", "reward-math", "--goal", "Win."), "--task posttrain"),
        (("--task", "posttrain", "--plans", "3"), "under `research`"),
        (("--task", "posttrain", "--profile", "paper", "--dry-run"), "--val or research.evaluator"),
    ],
)
def test_settings_of_the_other_kind_of_run_are_refused(ade_command, tmp_path, words, cure):
    code, _, error = ade_command("run", *words, "--out", tmp_path / "run")
    assert (code, cure in error) == (2, True), error
    assert not (tmp_path / "run").exists()


def test_the_reviewers_reports_reach_others_whole(open_run):
    published = research_of(open_run).store.all(rev.ReportPublished)
    assert published
    for each in published:
        written, read = (
            [report.answer, *(part.text for part in (*report.findings, *report.recommendations))]
            for report in (each.report, each.redacted)
        )
        assert read == written
