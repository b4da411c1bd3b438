"""One real Run on a user's CSV of labels, with every setting left to ADE."""

import contextlib
import io
import json

import pytest

from ade.cli.main import main
from ade.orchestrator.runs import Run
from ade.records import events as ev
from ade.records.jobs import SftJob
from tests.support.own_data import messages, write_csv
from tests.support.runs import history_of, in_process, problem_sets


@pytest.fixture(scope="module")
def carried_out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    words = ["--train", write_csv(folder / "train.csv", messages(240)), "--out", folder / "run", "--plans", 1]
    words += ["--column", "text=message", "--column", "answer=team", "--set", "prompt.template={problem}"]
    words += ["--set", "baseline.seeds=1", "--no-confirm"]
    with in_process() as jobs, contextlib.redirect_stderr(io.StringIO()) as progress:
        assert main(["run", "--task", "selection", "--model", "tiny-code", *map(str, words)]) == 0, progress.getvalue()
    return Run(folder / "run"), jobs, progress.getvalue()


def test_the_baseline_learns_and_the_run_is_sound(carried_out):
    run = carried_out[0]
    assert run.summary.baseline.average > run.summary.base.average + 40
    assert [trial.status for trial in run.summary.trials] == ["scored"]
    assert run.audit() == []


def test_the_sweeps_best_rate_is_frozen_for_every_arm(carried_out):
    run, jobs, _ = carried_out
    tried = history_of(run.folder).store.all(ev.RateTried)
    rate, order = run.config.sft.learning_rate, history_of(run.folder).order
    assert len(tried) >= 3
    assert next(each for each in tried if each.rate == rate).score.rank(order) == max(
        each.score.rank(order) for each in tried
    )
    baseline, trial = [job for job in jobs if isinstance(job, SftJob)][-2:]
    assert baseline.recipe == trial.recipe == run.config.sft


def test_preflight_shows_what_the_model_reads_is_taught_and_says(carried_out):
    progress = carried_out[2]
    for words in ("scoring.grader.kind", "3 labels", "The model reads:", "It is taught:", "the reference is"):
        assert words in progress


def test_the_report_has_scores_by_label_and_column_and_no_word_of_arithmetic(carried_out, ade_command):
    folder = carried_out[0].folder
    slices = json.loads(ade_command("report", folder, "--table", "L1-P1-T1/slices", "--json")[1])
    assert {row["slice"] for row in slices} == {"label a", "label b", "label x", "channel chat", "channel mail"}
    confusions = json.loads(ade_command("report", folder, "--table", "baseline/confusions", "--json")[1])
    assert all(row["reference"] != row["given"] for row in confusions)
    written = "".join(path.read_text() for path in folder.rglob("*.md")).lower()
    assert "label x" in written
    assert not [word for word in ("arithmetic slip", "boxed", "worked", "equation") if word in written]


def test_a_run_reads_a_folder_of_windows_files_and_leaves_out_a_bad_row(quick, ade_command, tmp_path):
    (tmp_path / "shards").mkdir()
    for shard in range(2):
        rows = [f'"{each.text} \u00e9",{each.answer}' for each in problem_sets().train[shard:64:2]]
        text = "\r\n".join(["problem,answer", *rows, *["No answer?,"] * shard])
        (tmp_path / "shards" / f"train-0000{shard}-of-00002.csv").write_text(text, encoding="cp1252")
    words = ["run", *quick.flags, "--train", tmp_path / "shards", "--out", tmp_path / "run"]
    assert "--encoding" in ade_command(*words)[2]
    assert "--skip-bad-rows" in ade_command(*words, "--encoding", "cp1252")[2]
    with in_process() as jobs:
        code, _, progress = ade_command(*words, "--encoding", "cp1252", "--skip-bad-rows")
    assert code == 0, progress
    assert "Skipped 1 bad row" in progress
    problems = next(job for job in jobs if job.kind == "measure" and len(job.problems) > 30).problems
    assert sum(each.text.endswith("\u00e9") for each in problems) == 64


def test_a_report_counts_and_shows_responses_with_no_readable_answer(quick):
    def around(job, run):
        result = run(job)
        if job.kind != "eval":
            return result
        unread = {"text": "It is <b>many</b> | more", "answer": None, "correct": False, "score": 0.0}
        responses = [each.model_copy(update=unread) for each in result.responses[:3]]
        return result.model_copy(update={"responses": (*responses, *result.responses[3:])})

    folder = quick.run(around=around).folder
    [report] = [path.read_text() for path in folder.rglob("*.md") if "L1-P1-T1" in str(path)]
    section = report.partition("## Responses with no readable answer")[2].partition("\n## ")[0]
    assert "of 48 in-loop responses had no answer" in section
    assert "many" in section and "<b>" not in section.replace("\\<", "")


def test_agents_are_told_the_grader_and_which_answers_are_no_label(carried_out):
    history = history_of(carried_out[0].folder)
    shown = next(each for each in history.store.all(ev.ViewShown) if each.key.endswith("/plan"))
    view = json.loads(history.store.files.get(shown.blob))
    assert "greedily, by the `exact` grader" in view["task"]["recipe"]
    assert "responses.unknown_label" in view["measures"]
