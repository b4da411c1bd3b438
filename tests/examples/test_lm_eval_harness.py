import json
import os
import subprocess
from pathlib import Path
from statistics import fmean

import pytest

from ade.data.testbed import MATH_MODEL
from ade.records.problems import Problem
from ade.records.recipe import Scoring
from ade.records.research.settings import EvaluatorCommand
from ade.scoring.graders.evaluator import evaluate_with_command, evaluator_digest
from ade.scoring.graders.registry import open_grader

EXAMPLE = Path(__file__).parents[2] / "examples" / "lm_eval_harness"
PYTHON = os.environ.get("ADE_TEST_LM_EVAL_PYTHON")

pytestmark = [
    pytest.mark.integration,
    pytest.mark.skipif(not PYTHON, reason="ADE_TEST_LM_EVAL_PYTHON does not name a Python that has lm-eval"),
]


def test_the_harness_scores_the_packaged_model_as_our_own_grader_would(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    command = (os.path.abspath(PYTHON), "score.py", "{checkpoint}", "{output}", "--seed", "{seed}")  # noqa: PTH100
    settings = EvaluatorCommand(command=command, folder=str(EXAMPLE), files=("tasks",))
    digest = evaluator_digest(settings)
    rows = [json.loads(line) for line in (EXAMPLE / "tasks" / "chained_sums.jsonl").read_text().splitlines()]

    ids = [f"chained_sums/{number}" for number in range(len(rows))]
    items = {item.id: item for item in evaluate_with_command(settings, MATH_MODEL, tmp_path, expected_ids=ids)}

    assert [items[each].prompt.strip() for each in ids] == [row["question"] for row in rows]
    pairs = [(Problem(id=item.id, text="", answer=item.answer), item.response) for item in items.values()]
    with open_grader(Scoring()) as grader:
        assert [grade.correct for grade in grader.grade(pairs)] == [item.score == 1 for item in items.values()]
    assert 0.1 < fmean(item.score for item in items.values()) < 1
    assert evaluator_digest(settings) == digest


def test_the_samples_that_the_harness_logs_are_compared_at_its_own_scores(tmp_path, ade_command):
    scores = {}
    for name, tokens in (("whole", 48), ("cut", 6)):
        flags = ["--model_args", f"pretrained={MATH_MODEL}", "--device", "cpu", "--batch_size", "32"]
        flags += ["--tasks", EXAMPLE / "tasks" / "chained_sums.yaml", "--gen_kwargs", f"max_gen_toks={tokens}"]
        flags += ["--apply_chat_template", "--log_samples", "--output_path", tmp_path / name]
        subprocess.run([PYTHON, "-m", "lm_eval", *flags], env=os.environ | {"HF_HUB_OFFLINE": "1"}, check=True)
        [results] = (tmp_path / name).rglob("results_*.json")
        scores[name] = 100 * json.loads(results.read_text())["results"]["chained_sums"]["exact_match,boxed"]

    arms = [f"{name}={tmp_path / name}" for name in scores]
    found = json.loads(ade_command("compare", *arms, "--out", tmp_path / "run", "--json")[1])["arms"]

    assert {arm["name"]: arm["average"] for arm in found} == pytest.approx(scores)
    assert found[1]["verdict"] == "worse"
