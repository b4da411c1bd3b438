import io
import json
import sys

import pytest

from ade.cli.main import main


@pytest.fixture
def check(tmp_path, monkeypatch):
    """Runs `ade data check` among two files, with a terminal that takes only ASCII."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "train.csv").write_text("Mine\nask,answer\nZoë\x1b[2J?,007\nTwo?,2\nTWO?,3\n", encoding="utf-8")
    (tmp_path / "test.jsonl").write_text('{"question": "Nine?"}\n{"question": " two?"}\n')

    def run(*arguments):
        terminal = io.TextIOWrapper(io.BytesIO(), encoding="ascii")
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", terminal)
            assert main(["data", "check", "train.csv", *arguments]) == 0
        terminal.seek(0)
        return terminal.read()

    return run


def test_check_prints_what_was_read_with_control_characters_escaped(check):
    shown = check("--kind", "problems", "--column", "text=ask", "--against", "test.jsonl")
    for expected in [
        "train.csv: 3 problems",
        "text <- ask",
        "Skipped 'Mine' above the header (line 1).",
        r"text: Zo\xeb\x1b[2J?",
        "answer: 007",
        "Duplicates: 1\n  line 5 (id 3) repeats line 4",
        "Rows that overlap test.jsonl: 2\n  line 4 (id 2) repeats line 2",
    ]:
        assert expected in shown


def test_json_counts_rows_duplicates_and_overlap(check):
    report = json.loads(check("--kind", "problems", "--column", "text=ask", "--against", "test.jsonl", "--json"))
    assert (report["rows"], report["duplicates"], report["overlapping"]) == (3, 1, 2)
    assert report["first_rows"][0]["row"]["text"] == "Zoë\x1b[2J?"


def test_two_responses_to_one_question_overlap_but_are_no_duplicates(check):
    report = json.loads(check("--kind", "trajectories", "--column", "prompt=ask", "--against", "test.jsonl", "--json"))
    assert (report["rows"], report["duplicates"], report["overlapping"]) == (3, 0, 2)


def test_an_environments_rows_need_no_text_or_answer_and_a_fence_around_them_is_no_row(check, tmp_path):
    (tmp_path / "train.csv").write_text("```csv\nlow,high\n1,8\n2,9\n1,8\n```\n")
    report = json.loads(check("--kind", "environment", "--json"))
    assert (report["rows"], report["duplicates"]) == (3, 1)
    assert report["first_rows"][1]["row"]["columns"] == {"low": "2", "high": "9"}


def test_a_column_without_a_name_is_bad_usage(check, capsys):
    with pytest.raises(SystemExit, match="2"):
        check("--kind", "problems", "--column", "text")
    assert "expected FIELD=NAME" in capsys.readouterr().err


def test_a_file_with_no_answers_can_still_be_compared_and_is_said_to_be_unfit(check, tmp_path):
    (tmp_path / "train.csv").write_text("id,question\n1,Nine?\n2,Which way is north?\n")
    report = json.loads(check("--against", "test.jsonl", "--json"))
    assert (report["rows"], report["overlapping"]) == (2, 1)
    assert "a Run would refuse this file" in report["notes"][0]
