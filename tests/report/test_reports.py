import json

import pytest
from markdown_it import MarkdownIt
from rich.console import Console

from ade.cli.screens import LiveScreen
from ade.records.jobs import Progress
from tests.report.reading import MARKUP
from tests.support.runs import history_of

MARKDOWN = MarkdownIt("commonmark").enable("table")


def test_the_summary_has_its_documented_fields(sound_run):
    summary = json.loads((sound_run.folder / "summary.json").read_text())
    fixed = {"format": 1, "task": "reward-math", "agent": "builtin", "state": "finished", "run_memory_version": 2}
    assert fixed.items() <= summary.items()
    assert set(summary["base"]) == set(summary["baseline"]) == {"average", "pass"}
    assert summary["best"] in (None, "L1-P1-T1", "L1-P2-T1")
    assert [trial["id"] for trial in summary["trials"]] == ["L1-P1-T1", "L1-P2-T1"]
    for trial in summary["trials"]:
        assert {"relation", "status", "average", "pass", "realization", "hypothesis", "portfolio"} <= set(trial)
        assert trial["delta"]["low"] <= trial["delta"]["value"] <= trial["delta"]["high"]
        assert trial["delta"]["covers"] == "seeds_and_sampling"
    assert {"verdict", "delta"} <= set(summary["confirmation"])
    assert (summary["cost"]["tokens"], summary["cost"]["usd"]) == (0, 0.0)
    assert min(summary["cost"]["engine_seconds"], summary["cost"]["wall_seconds"]) > 0


def test_a_score_is_what_its_stored_responses_come_to(sound_run, ade_command):
    trial = sound_run.summary.trials[0]
    responses = json.loads(ade_command("show", sound_run.folder, f"{trial.id}/responses", "--json")[1]).values()
    right = [response["problem_id"] for response in responses if response["correct"]]
    assert (trial.average, trial.pass_) == pytest.approx((100 * len(right) / 48, 100 * len(set(right)) / 24))


def test_the_runs_report_opens_with_the_verdict_and_links_to_every_trial(sound_run):
    report = (sound_run.folder / "report.md").read_text()
    parts = [block.children for block in MARKDOWN.parse(report) if block.children]
    assert "".join(part.content for part in parts[1]) == sound_run.summary.verdict
    links = {part.attrs["href"] for line in parts for part in line if part.type == "link_open"}
    assert {f"trials/{trial}/report.md" for trial in ("baseline", "L1-P1-T1", "L1-P2-T1")} <= links
    assert all((sound_run.folder / link).is_file() for link in links)
    assert "a search program" in report
    assert "not evidence about large models" in report


def test_a_trials_report_has_its_interval_its_findings_and_its_validity(sound_run):
    trial, history = sound_run.summary.trials[0], history_of(sound_run.folder)
    report = (sound_run.folder / "trials" / trial.id / "report.md").read_text()
    assert f"{trial.delta} against baseline" in report
    assert all(each.record in report for finding in history.analysis(trial.id).findings for each in finding.citations)
    assert "| grader canary | green |" in report


def test_a_violation_that_only_the_closing_audit_found_is_in_the_trials_report(marked_up):
    assert "At the close" in (marked_up.folder / "trials" / "L1-P1-T1" / "report.md").read_text()


def test_no_report_holds_a_models_address(marked_up):
    assert "PRIVATE" in marked_up.config.llm.base_url
    assert not [path for path in marked_up.folder.glob("report.*") if "PRIVATE" in path.read_text()]


@pytest.mark.parametrize("name", ["report.md", "trials/L1-P1-T1/report.md", "memory/run-v1.md", "memory/L1-P1-v1.md"])
def test_an_agents_markup_stays_text_on_every_page(marked_up, name):
    page = (marked_up.folder / name).read_text()
    shown = MARKDOWN.render(page)
    assert "&lt;img src=x&gt; | [go](evil.html) [/bold] {{ 7 * 7 }}" in shown
    for obeyed in ("<img", 'href="evil', "<h1>Hijack", "\x1b"):
        assert obeyed not in shown


def test_an_agents_markup_stays_text_on_the_terminal(marked_up, ade_command):
    screen = Console(width=200, markup=False, color_system=None)
    live = LiveScreen(screen)
    live.standing(marked_up.summary, seconds_left=600)
    live.activity("L1-P1-T1/s0", Progress(stage="train", done=1, total=2))
    with screen.capture() as captured:
        live.say(MARKUP)
        screen.print(live)
    assert "train 1/2" in captured.get()
    assert "10 min left" in captured.get()
    for shown in (captured.get(), ade_command("status", marked_up.folder)[1]):
        assert "[/bold]" in shown
        assert "\x1b" not in shown
