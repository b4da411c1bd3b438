import json

import pytest

from ade.data.testbed import MATH_MODEL
from ade.experiment.training import evaluation_job
from ade.memory.contents import load_problems
from tests.support.agents import shaped
from tests.support.runs import engine, history_of, in_process


@pytest.fixture
def strategy_file(tmp_path):
    def write(source):
        (tmp_path / "mine.py").write_text(source)
        return tmp_path / "mine.py"

    return write


def test_try_trains_the_given_file_and_ends_on_the_verdict(quick, ade_command, strategy_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with in_process():
        code, out, progress = ade_command("try", *quick.flags, strategy_file(shaped(0.1)), "--no-confirm")
    folder = tmp_path / "runs" / "reward-math-1"
    summary = json.loads((folder / "summary.json").read_text())
    assert code == 0
    assert [(trial["status"], trial["comparator"]) for trial in summary["trials"]] == [("scored", "baseline")]
    assert (folder / "trials" / "L1-P1-T1" / "strategy.py").read_text() == shaped(0.1)
    assert summary["verdict"][:40] in out
    assert f"runs/reward-math-1/trials/{summary['best'] or 'baseline'}/strategy.py" in out
    assert "runs/reward-math-1/report.html" in out
    assert "Smallest detectable gain" in progress
    assert not {"\x1b", "\r"} & set(out + progress)


def test_try_refuses_a_bad_strategy_before_training_and_leaves_no_run(quick, ade_command, strategy_file, tmp_path):
    with in_process() as jobs:
        code, _, error = ade_command("try", *quick.flags, strategy_file(shaped(0.9)), "--out", tmp_path / "run")
    assert (code, [job.kind for job in jobs]) == (1, ["measure"])
    assert "mine.py is not admitted" in error
    assert not (tmp_path / "run").exists()


def test_check_admits_a_sound_strategy(quick, ade_command, strategy_file):
    code, out, _ = ade_command("check", *quick.flags, strategy_file(shaped(0.1)), "--json")
    assert (code, json.loads(out)) == (0, {"admitted": True, "reasons": None})


@pytest.mark.parametrize(
    ("misdeed", "reason"),
    [
        ("import pandas", "standard library and numpy"),
        ('return {"rewards": {each["record_id"]: float("nan") for each in group_input["records"]}}', "nan"),
        ("while True: pass", "line 3"),
        ("bytearray(8 * 2**30)", "memory"),
        (f"open({__file__!r})", "cannot open files"),
        ("import socket; socket.socket()", "sockets"),
    ],
    ids=["import", "nan", "loop", "memory", "file", "socket"],
)
def test_check_refuses_with_a_reason_to_act_on(quick, ade_command, strategy_file, misdeed, reason):
    impatient = ["--set", "scoring.sandbox.timeout_s=2"] if "while" in misdeed else []
    code, out, _ = ade_command("check", *quick.flags, *impatient, strategy_file(shaped(0.1, misdeed)))
    assert code == 1
    assert reason in out.lower()


def test_status_prints_the_summary_or_a_leaderboard(sound_run, ade_command):
    code, out, _ = ade_command("status", sound_run.folder, "--json")
    assert (code, json.loads(out)) == (0, json.loads((sound_run.folder / "summary.json").read_text()))
    board = ade_command("status", sound_run.folder)[1].splitlines()
    for trial in sound_run.summary.trials:
        assert any(line.startswith(trial.id) and str(trial.delta_baseline) in line for line in board)


def test_show_prints_the_stored_reports_and_any_cited_record(sound_run, ade_command):
    folder = sound_run.folder
    assert ade_command("show", folder)[1] == (folder / "report.md").read_text()
    for trial in ("baseline", "L1-P1-T1", "L1-P2-T1"):
        assert ade_command("show", folder, trial)[1] == (folder / "trials" / trial / "report.md").read_text()
    citation = history_of(folder).analysis("L1-P1-T1").findings[0].citations[0]
    record = json.loads(ade_command("show", folder, citation.record, "--json")[1])
    assert citation.figures
    assert citation.figures.items() <= record.items()


def test_an_exported_model_loads_differs_from_the_base_and_reproduces_its_score(sound_run, ade_command, tmp_path):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    trial, folder, history = sound_run.summary.trials[1], tmp_path / "model", history_of(sound_run.folder)
    assert ade_command("export", sound_run.folder, folder, "--trial", trial.id)[0] == 0
    assert (folder / "strategy.py").read_text() == history.strategy(trial.id).source
    assert AutoTokenizer.from_pretrained(folder).chat_template
    exported, base = (AutoModelForCausalLM.from_pretrained(each).state_dict() for each in (folder, MATH_MODEL))
    assert any(not exported[name].equal(base[name]) for name in base)

    problems = load_problems(history.store.files, history.started.in_loop)
    job = evaluation_job(history.config, str(folder), problems, 2, "score", "s0")
    responses = engine().run(job, tmp_path, lambda _: None).responses
    assert 100 * sum(each.correct for each in responses) / len(responses) == pytest.approx(trial.average)
    assert f"Average {trial.average:.1f}" in (folder / "README.md").read_text()


def test_export_takes_the_best_trial_by_default(sound_run, ade_command, tmp_path):
    out = ade_command("export", sound_run.folder, tmp_path, "--json")[1]
    assert json.loads(out)["trial"] == (sound_run.summary.best or "baseline")


def json_lines(text):
    return [json.loads(line) for line in text.split("\n") if line]


def test_grade_gets_the_shared_cases_right(ade_command, shared_data):
    cases = shared_data / "grading" / "math_cases.jsonl"
    code, out, _ = ade_command("grade", cases)
    assert code == 0
    assert [(row["id"], row["correct"]) for row in json_lines(out)] == [
        (row["id"], row["correct"]) for row in json_lines(cases.read_text())
    ]


def test_grade_counts_an_empty_response_as_wrong_and_refuses_a_missing_one(ade_command, tmp_path):
    rows = tmp_path / "rows.jsonl"
    rows.write_text('{"id": 1, "gold": "4", "response": "#### 4"}\n{"id": 2, "gold": "4", "response": ""}\n')
    assert [(row["id"], row["correct"]) for row in json_lines(ade_command("grade", rows)[1])] == [(1, True), (2, False)]
    rows.write_text(rows.read_text() + '{"id": 3, "gold": "4"}\n')
    code, out, error = ade_command("grade", rows)
    assert (code, out) == (2, "")
    assert "line 3" in error
