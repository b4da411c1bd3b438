import csv
import io
import json

import pytest

from ade.report.sheets import Sheet
from tests.report.reading import IN_A_PLAN, IN_A_ROLLOUT, SCORED


def parsed(text):
    return list(csv.DictReader(io.StringIO(text)))


@pytest.mark.parametrize("formula", ["=1+1", "+1", "-1+cmd", "@SUM(A1)", "\t=1", "  =1", '"=1', "\uff1d1", "\n=1"])
def test_a_spreadsheet_reads_a_formula_as_text(formula):
    (row,) = parsed(Sheet("sheet", [{formula: formula}]).as_csv())
    ((heading, cell),) = row.items()
    assert heading[0] == cell[0] == "'"
    assert cell.replace("'", "") == formula


def test_a_formula_cannot_start_after_another_delimiter():
    assert parsed(Sheet("sheet", [{"a": "x;=1\ty\n@z"}]).as_csv()) == [{"a": "x;'=1\ty\n'@z"}]


def test_numbers_stay_numbers_and_terminal_escapes_are_spelled_out():
    sheet = Sheet("sheet", [{"gain": -1.5, "text": "a\x1b[2J\r\x9b"}, {"gain": None, "more": {"b": [1]}}])
    assert parsed(sheet.as_csv()) == [
        {"gain": "-1.5", "text": "a\\x1b[2J\\r\\x9b", "more": ""},
        {"gain": "", "text": "", "more": '{"b": [1]}'},
    ]
    assert json.loads(sheet.as_json()) == sheet.rows
    assert sheet.as_json().isascii()


def test_the_command_prints_a_runs_table_or_a_trials(marked_up, ade_command):
    trial = marked_up.summary.trials[0]
    row = parsed(ade_command("report", marked_up.folder, "--table", "leaderboard")[1])[0]
    assert (row["title"], float(row["against_baseline_low"])) == (f"'{IN_A_PLAN}", trial.delta_baseline.low)
    responses = json.loads(ade_command("report", marked_up.folder, "--table", f"{SCORED}/responses", "--json")[1])
    assert [each["record_id"] for each in responses] == [f"{SCORED}/responses/{number}" for number in range(48)]
    assert responses[0]["response"].startswith(IN_A_ROLLOUT)


@pytest.mark.parametrize(("name", "meant"), [("leaderbord", "leaderboard"), (f"{SCORED}/step", f"{SCORED}/steps")])
def test_an_unknown_table_is_answered_with_the_one_that_was_meant(marked_up, ade_command, name, meant):
    code, out, error = ade_command("report", marked_up.folder, "--table", name)
    assert (code, out) == (2, "")
    assert meant in error


def test_a_table_has_its_columns_however_little_it_holds(sound_run, ade_command):
    def table(name, *flags):
        return ade_command("report", sound_run.folder, "--table", name, *flags)[1]

    assert table("cost") == "by,name,input,cached_input,cache_write,output,usd\n"
    assert table("held-out").partition("\n")[0].endswith(",against_base_high,set_test,fresh_seeds,verdict")
    assert len({tuple(row) for row in json.loads(table("leaderboard", "--json"))}) == 1


def test_a_trial_as_json_has_its_plan_and_its_result(sound_run, ade_command):
    trial = sound_run.summary.trials[0]
    shown, baseline = (
        json.loads(ade_command("show", sound_run.folder, name, "--json")[1]) for name in (trial.id, "baseline")
    )
    assert (shown["plan"]["title"], shown["hypothesis"]) == (trial.title, trial.hypothesis)
    assert shown["score"] == {"average": trial.average, "pass": trial.pass_}
    assert f"{trial.id}/responses" in shown["tables"]
    assert (baseline.keys(), baseline["score"]["average"]) == (shown.keys(), sound_run.summary.baseline.average)
