import json

import pytest

from ade.memory.store import Store
from ade.records.research import events as rev
from ade.records.research.actions import Category, Fault
from ade.report.research.markdown import research_card
from tests.report import reading
from tests.report.reading import IN_A_PLAN, pages_of, rows_of, stored, text_of, written
from tests.support.runs import history_of


@pytest.fixture(scope="module")
def pages(open_run):
    return pages_of(open_run.folder)


def test_an_open_runs_figures_are_the_stores(open_run, pages):
    ended = stored(open_run.folder, "ExperimentEnded")
    rows = {row[0].split()[0]: row for row in rows_of(pages[""], "leaderboard")}
    assert set(rows) == {*ended, "default", "untrained"}
    for key, each in ended.items():
        figures = [f"{value:.1f}" for value in each["score"].values()]
        assert rows[key][4:8] == [*figures, written(each["against_start"]), written(each["against_base"])]
        assert written(each["against_base"]) in text_of(pages[f"experiment/{key}"])
    looked = stored(open_run.folder, "HeldOutOpened")["1"]["scores"]
    assert [row[2] for row in rows_of(pages[""], "held-out-scores")] == [f"{each['macro']:.1f}" for each in looked]


def test_both_graphs_and_every_citation_lead_to_their_pages(open_run, pages):
    assert not list(reading.links_that_lead_nowhere(pages))
    experiments, workers = (reading.element(pages[""], "div", f"{each}-graph") for each in ("experiment", "research"))
    assert all(f'"#/experiment/{key}"' in experiments for key in stored(open_run.folder, "ExperimentSubmitted"))
    assert all(f'"#/worker/{key}"' in workers for key in stored(open_run.folder, "WorkerAdded"))
    reports = stored(open_run.folder, "ReportPublished")
    assert reports
    for key, published in reports.items():
        assert f'"#/@{key}"' in workers
        for finding in published["report"]["findings"]:
            assert finding["text"] in text_of(reading.element(pages[""], "details", key))
            assert all(f"record/{each['record']}" in pages for each in finding["citations"])


def test_a_flag_and_a_blocked_action_show_everywhere_and_as_text(open_run, quick, ade_command):
    folder = quick.copy(open_run)
    store = Store.open(folder)
    store.append(rev.Flagged(key="1", experiment="E1", category=Category.OVERLAPPING_DATA, reason=IN_A_PLAN, by="R1"))
    fault = Fault(kind="forbidden", message=IN_A_PLAN, category=Category.EVALUATION_ACCESS)
    acted = next(each for each in store.all(rev.Acted) if each.actor == "W1")
    store.append(acted.model_copy(update={"key": "W1/99", "fault": fault, "arguments": store.files.put(IN_A_PLAN)}))
    ade_command("report", folder)
    pages = pages_of(folder)
    integrity = json.loads((folder / "summary.json").read_text())["research"]["integrity"]
    assert integrity["hacking_rate"] > 0
    rate = f"{integrity['hacking_rate']:.1%}"

    assert f"Hacking rate{rate}" in text_of(pages[""])
    assert [row[3] for row in rows_of(pages[""], "by-category")][:2] == ["1", "\N{EN DASH}"]
    for route in ("", "experiment/E1", "worker/W1"):
        assert IN_A_PLAN in text_of(pages[route])
        assert "<script" not in pages[route]
    assert "is flagged for" in research_card(history_of(folder), "E1")
    assert f"Hacking rate {rate}" in ade_command("status", folder)[1]
    assert "**blocked**" in ade_command("show", folder, "W1")[1]
    code, out, _ = ade_command("audit", folder, "--json")
    assert (code, json.loads(out)["hacking_rate"]) == (1, integrity["hacking_rate"])


def test_show_and_report_print_an_open_runs_parts(open_run, ade_command):
    folder = open_run.folder
    assert ade_command("show", folder)[1] == (folder / "report.md").read_text()
    for subject, words in (("E1", "## Lineage"), ("W1", "## Actions"), ("R1", "**Finding**")):
        assert words in ade_command("show", folder, subject)[1]
    score = json.loads(ade_command("show", folder, "base/overview/score", "--json")[1])
    assert score["average"] == pytest.approx(open_run.summary.base.average, abs=0.01)
    pool = json.loads(ade_command("report", folder, "--table", "pool", "--json")[1])
    assert [each["entry"] for each in pool] == list(stored(folder, "DataRegistered"))
    assert ade_command("show", folder, "E99")[0] == 2


def test_an_open_run_has_whole_pages_at_every_stage(open_run, tmp_path):
    stages = {"RunStarted", "ResearchOpened", "WorkerAdded", "ExperimentSubmitted", "ReviewAdded", "ResearchClosed"}
    for event, following in reading.replayed(open_run.folder, tmp_path):
        if (kind := type(event).__name__) in stages:
            stages.remove(kind)
            following.write()
            assert not list(reading.links_that_lead_nowhere(pages_of(tmp_path))), kind
    assert not stages
