import csv
import json
from itertools import groupby, islice
from operator import itemgetter

import pytest

from ade.data.testbed import word_problems
from tests.support.own_data import write_csv
from tests.support.runs import TASK, write_problems

pytestmark = pytest.mark.integration

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def settings(*assignments):
    return [word for assignment in assignments for word in ("--set", assignment)]


ONE_THREAD = settings("compute.threads=1")
"""Threads that wait for each other crawl while another test holds a core."""


def test_a_hub_model_goes_through_baseline_plan_and_report_on_a_file_of_word_problems(ade_command, tmp_path):
    one_step = [problem for problem in word_problems.problem_sets().train if problem.level == 1]
    train, out = write_problems(tmp_path / "problems.jsonl", one_step[:80]), tmp_path / "run"
    short = settings("grpo.steps=1", "grpo.prompts_per_step=6", "grpo.group_size=6", "max_tokens=32")
    short += settings("grpo.learning_rate=1e-5", "baseline.seeds=1", "search.replications=0") + ONE_THREAD
    short += settings(f"prompt={word_problems.PROMPTING.model_dump_json()}")  # Its examples keep the replies short.
    flags = ["--task", TASK, "--model", MODEL, "--train", train, "--out", out, "--plans", 1, "--no-confirm"]
    code, printed, progress = ade_command("run", *flags, *short, "--json")
    assert code == 0, progress
    summary = json.loads(printed)
    assert (summary["state"], summary["profile"], summary["run_memory_version"]) == ("finished", "small", 1)
    assert [(trial["status"], trial["realization"]) for trial in summary["trials"]] == [("scored", "verified")]
    assert "Split problems.jsonl by seed 0" in progress
    assert MODEL in (out / "report.md").read_text()
    assert ade_command("audit", out)[0] == 0


def test_preflight_stops_a_model_that_cannot_solve_the_problems(ade_command, shared_data, tmp_path):
    train = shared_data / "gsm8k" / "train.jsonl"
    code, _, error = ade_command(
        "run",
        "--task",
        TASK,
        "--profile",
        "small",
        "--train",
        train,
        "--out",
        tmp_path / "run",
        *settings("grpo.prompts_per_step=4", "grpo.group_size=4", "max_tokens=128"),
        *ONE_THREAD,
    )
    assert code == 1
    assert "Pre-flight stopped the Run" in error
    assert "stronger model" in error or "raise max_tokens" in error
    assert "Baseline" not in error


def test_a_csv_of_banking_messages_reaches_a_held_out_verdict(ade_command, shared_data, tmp_path):
    files = []
    for name, each in (("train", 30), ("test", 10)):
        with (shared_data / "banking77" / f"{name}.csv").open(newline="", encoding="utf-8") as file:
            by_label = groupby(csv.DictReader(file), key=itemgetter("category"))
            rows = [row for _, own in islice(by_label, 4) for row in islice(own, each)]
        files += [f"--{name}", write_csv(tmp_path / f"{name}.csv", rows)]
    short = settings("selection.size=24", "sft.epochs=2", "sft.batch_size=6", "sft.learning_rate=3e-4")
    short += settings("baseline.seeds=1", "confirm.seeds=2", "data.features=false") + ONE_THREAD
    short += settings("search.replications=0", "confirm.controls=[]")
    flags = ["--task", "selection", "--model", MODEL, *files, "--column", "answer=category", "--grader", "exact"]
    code, printed, progress = ade_command("run", *flags, *short, "--plans", 1, "--out", tmp_path / "run", "--json")
    assert code == 0, progress
    summary = json.loads(printed)
    assert [trial["status"] for trial in summary["trials"]] == ["scored"]
    assert summary["confirmation"]["against_base"]["value"] > 0
    assert summary["baseline"]["average"] > summary["base"]["average"]
    assert ade_command("audit", tmp_path / "run")[0] == 0
