import base64
import gzip
import json
import re
from statistics import fmean
from urllib.request import urlopen

import pytest

from ade.records.views import ReviewerView
from ade.report.derived import Derived
from ade.report.pages.charts import Edge, Node, lay_out
from tests.report import reading
from tests.report.reading import (
    FAILED,
    SCORED,
    charts_of,
    links_that_lead_nowhere,
    pages_of,
    points_of,
    rows_of,
    stored,
    text_of,
    written,
)
from tests.support.agents import Scripted

TRIALS = ("L1-P1-T1", "L1-P2-T1")


@pytest.fixture(scope="module")
def pages(sound_run):
    return pages_of(sound_run.folder)


def blob(folder, digest):
    return json.loads(gzip.decompress((folder / "blobs" / digest[:2] / f"{digest}.gz").read_bytes()))


def records_of(folder, table_id):
    trial, name = table_id.split("/")
    events = [stored(folder, kind)[trial] for kind in ("EvidencePackaged", "ReviewLabelled")]
    return blob(folder, next(table["blob"] for each in events for table in each["tables"] if table["name"] == name))


def test_the_runs_page_opens_with_the_verdict(sound_run, pages):
    title, rest = (text_of(part) for part in reading.element(pages[""], "div", "verdict").split("</strong>"))
    assert f"{title}: {rest}".lower() == sound_run.summary.verdict.lower()
    assert pages[""].index('id="verdict"') < pages[""].index("<section")


def test_the_leaderboard_and_the_held_out_table_are_the_stores(sound_run, pages):
    outcomes = {key: each["outcome"] for key, each in stored(sound_run.folder, "Adjudicated").items()}
    *trials, baseline, _ = rows_of(pages[""], "leaderboard")
    assert [row[0] for row in trials] == sorted(outcomes, key=lambda key: [-v for v in outcomes[key]["score"].values()])
    for trial, _, average, passed, delta, *_ in trials:
        assert [average, passed] == [f"{value:.1f}" for value in outcomes[trial]["score"].values()]
        assert delta == written(outcomes[trial]["against_baseline"]["average"])
    seeds = [stored(sound_run.folder, "Evaluated")[f"baseline/s{seed}"]["score"]["average"] for seed in (0, 1)]
    assert baseline[2] == f"{fmean(seeds):.1f}"

    look = stored(sound_run.folder, "HeldOutOpened")["1"]
    rows = rows_of(pages[""], "held-out-scores")
    for row, score in zip(rows, look["scores"], strict=False):
        gain = written(score["against_baseline"]) if score["against_baseline"] else ""
        assert row[1:4] == [f"{score['in_loop']:.1f}", f"{score['macro']:.1f}", gain]
    fresh = look["confirmation"]["delta"]
    assert [row[3] for row in rows[len(look["scores"]) :]] == ([written(fresh)] if fresh else [])


def test_the_runs_charts_are_the_stores(sound_run, pages):
    charts, folder = charts_of(pages[""]), sound_run.folder
    in_loop = charts["In the loop"]
    seeds = [stored(folder, "Evaluated")[f"baseline/s{seed}"]["score"]["average"] for seed in (0, 1)]
    scores = [
        fmean(seeds) + each["outcome"]["against_baseline"]["average"]["value"]
        for each in stored(folder, "Adjudicated").values()
    ]
    drawn = {point["x"]: point["y"] for kind in ("dot", "ring") for point in points_of(in_loop, kind)}
    assert drawn == dict(enumerate([fmean(seeds), *scores], start=2))
    assert points_of(in_loop, "band") == [{"y": min(seeds), "y2": max(seeds)}]
    assert points_of(in_loop, "step")[-1] == {"x": 4, "y": max(drawn.values())}
    held_out = [each["macro"] for each in stored(folder, "HeldOutOpened")["1"]["scores"][1:]]
    assert [point["y"] for point in points_of(charts["Held out"], "dot")] == held_out
    compared = {point["y"]: point["x"] for point in points_of(charts["Every comparison"], "diamond")}
    assert all(compared[f"{each.id} vs baseline"] == each.delta_baseline.value for each in sound_run.summary.trials)
    assert [point["x"] for point in points_of(charts["The winner"], "ring")] == [
        *sound_run.summary.confirmation.by_seed
    ]

    bars = points_of(charts["Lanes"], "bar")
    unit = {"seconds": 1, "minutes": 60}[charts["Lanes"]["x"]["label"]]
    assert {bar.get("href") for bar in bars if bar["y"] == "lane 1"} == {None, *(f"#/trial/{each}" for each in TRIALS)}
    assert 0 < max(bar["x2"] for bar in bars) * unit <= sound_run.summary.cost.wall_seconds + 0.1


@pytest.mark.parametrize("trial", TRIALS)
def test_a_trials_figures_are_the_stores(sound_run, pages, trial):
    page, folder = pages[f"trial/{trial}"], sound_run.folder
    outcome = stored(folder, "Adjudicated")[trial]["outcome"]
    expected = stored(folder, "PlanAdmitted")[trial[:-3]]["plan"]["expectations"]
    for row, metric in zip(rows_of(page, "expectations"), ("average", "pass"), strict=True):
        assert row[1] == expected[metric].replace("_", " ")
        assert row[3:5] == [f"{outcome['score'][metric]:.1f}", written(outcome["against_comparator"][metric])]
    assert [row[1:3] for row in rows_of(page, "validity-rows")] == [
        [r["name"], r["reading"] + (r["likely_cause"] or "")] for r in outcome["validity"]
    ]

    (training,) = (key for key in stored(folder, "Evaluated") if key.startswith(trial))
    steps = stored(folder, "Trained")[training]["result"]["steps"]
    for title, field in (("Loss", "loss"), ("Entropy", "entropy"), ("Reward", "reward")):
        (line,) = (mark for mark in charts_of(page)[title]["marks"] if mark.get("label") == trial)
        assert [each.get("y") for each in line["points"]] == pytest.approx([each[field] for each in steps], rel=1e-3)

    rival = training.replace(trial, outcome["against_comparator"]["against"])
    ours, theirs = (blob(folder, stored(folder, "Evaluated")[key]["correct"]) for key in (training, rival))
    margins = [one - other for one, other in zip(ours, theirs, strict=True)]
    won, lost = sum(each > 0 for each in margins), sum(each < 0 for each in margins)
    problems = reading.element(page, "section", "problems")
    assert f"Won{won}Lost{lost}Level{24 - won - lost}" in text_of(problems)
    shown = [records_of(folder, table)[key] for table, key in re.findall(r'"#/record/([^"]*)/(\d+)"', problems)]
    assert len(shown) == 2 * (min(won, 8) + min(lost, 8))
    assert shown or trial != "L1-P1-T1"  # After two updates, a small change to that one may tie with it everywhere.
    for one, other in zip(shown[::2], shown[1::2], strict=True):
        assert one["problem_id"] == other["problem_id"]
        assert one["correct"] != other["correct"]


def test_every_link_leads_somewhere_and_every_citation_to_its_record(sound_run, marked_up, pages):
    assert not [*links_that_lead_nowhere(pages), *links_that_lead_nowhere(pages_of(marked_up.folder))]
    analyses = stored(sound_run.folder, "Analyzed")
    assert set(analyses) == {"baseline", *TRIALS}
    for trial, analyzed in analyses.items():
        for citation in (each for finding in analyzed["analysis"]["findings"] for each in finding["citations"]):
            assert f'href="#/record/{citation["record"]}"' in pages[f"trial/{trial}"]
            table, _, key = citation["record"].rpartition("/")
            shown = text_of(pages[f"record/{citation['record']}"])
            for name, value in records_of(sound_run.folder, table)[key].items():
                if isinstance(value, int | float | str):
                    assert " ".join(f"{name}{value}".lower().split()) in shown.lower()


def test_a_pages_downloads_are_what_the_command_prints(sound_run, pages, ade_command):
    downloads = {each["download"]: each["href"] for _, each in reading.tags_of(pages[""]) if "download" in each}
    for name in ("leaderboard", "held-out", "memory", "ledger"):
        for suffix, flags in (("csv", []), ("json", ["--json"])):
            content = base64.b64decode(downloads[f"{name}.{suffix}"].partition(",")[2]).decode()
            assert content == ade_command("report", sound_run.folder, "--table", name, *flags)[1]


def test_planted_markup_is_text_on_every_page(marked_up):
    pages = pages_of(marked_up.folder)
    for page in pages.values():
        for tag, attributes in reading.tags_of(page):
            assert tag not in ("script", "img")
            assert attributes.get("href", "#/").startswith(("#/", "data:"))
        assert "\x1b" not in page
    assert reading.IN_A_PLAN in text_of(pages[""])
    assert reading.IN_A_FILE_NAME in text_of(pages[""])
    assert reading.IN_A_PLAN in text_of(reading.element(pages[f"trial/{SCORED}"], "section", "strategy"))
    assert reading.IN_A_ROLLOUT in text_of(pages[f"record/{SCORED}/groups/0"])


def test_a_failed_trial_says_what_failed(marked_up):
    pages = pages_of(marked_up.folder)
    verdict = text_of(reading.element(pages[f"trial/{FAILED}"], "div", "verdict"))
    assert verdict.startswith("This Trial failed: no admissible strategy was delivered")
    assert " ".join(stored(marked_up.folder, "TrialFailed")[FAILED]["reason"].split()) in verdict
    assert [row[4] for row in rows_of(pages[""], "leaderboard") if row[0] == FAILED] == ["builder failed"]


def test_a_long_closing_audit_has_a_page_of_its_own(quick):
    closing = {"summary": "Long.", "uncertain": [{"trial": TRIALS[0], "text": f"Doubt {n}."} for n in range(9)]}
    run = quick.run(agents=Scripted({("run", ReviewerView): [closing]}).roles)
    pages, audit = pages_of(run.folder), stored(run.folder, "Audited")["run"]["audit"]
    findings = [item["text"] for part in ("supported", "uncertain") for item in audit[part]]
    assert len(findings) == 9
    assert 'href="#/audit"' in pages[""]
    assert all(each in text_of(pages["audit"]) and each not in text_of(pages[""]) for each in findings)


def test_a_version_of_the_memory_shows_what_it_added_and_retired(marked_up):
    version = reading.element(pages_of(marked_up.folder)["memory"], "section", "v1")
    retired = stored(marked_up.folder, "RunMemoryPublished")["baseline"]["added"][0]["text"]
    assert retired in [text_of(each) for each in re.findall("<del>.*?</del>", version)]
    assert "<ins>+M1.1</ins>" in version


def test_a_bounded_report_says_so_and_keeps_every_cited_record(sound_run, pages, quick, ade_command, monkeypatch):
    monkeypatch.setattr("ade.report.pages.site.WHOLE", 1)
    folder = quick.copy(sound_run)
    ade_command("report", folder)
    bounded = pages_of(folder)
    assert 'id="bounded"' in bounded[""]
    assert 'id="bounded"' not in pages[""]
    assert set(bounded) < set(pages)
    assert set(re.findall(r'"record": "([^"]*)"', json.dumps(stored(folder, "Analyzed")))) <= {
        route.removeprefix("record/") for route in bounded
    }
    assert not list(links_that_lead_nowhere(bounded))


def test_a_damaged_blob_spoils_only_the_served_pages_that_need_it(sound_run, quick, serve):
    folder = quick.copy(sound_run)
    digest = stored(folder, "EvidencePackaged")[TRIALS[1]]["tables"][0]["blob"]
    (folder / "blobs" / digest[:2] / f"{digest}.gz").write_bytes(b"damaged")
    address = f"{serve(folder)}runs/{folder.name}/?page="
    routes = ("table/baseline/responses", f"table/{TRIALS[1]}/overview")
    whole, spoiled = (urlopen(address + route).read().decode() for route in routes)
    assert f"{digest}.gz cannot be read" in spoiled
    assert len(rows_of(whole, "rows")) == 48


def test_files_that_followed_a_run_event_by_event_equal_those_built_at_once(marked_up, tmp_path):
    def derived_files():
        paths = [path for path in tmp_path.rglob("*") if path.suffix in (".md", ".html", ".json", ".py")]
        return {path: path.read_bytes() for path in paths}

    seen = set()
    for event, following in reading.replayed(marked_up.folder, tmp_path):
        if type(event).__name__ not in ("ViewShown", "DeliveryJudged"):
            following.write()
            pages = pages_of(tmp_path)
            assert not list(links_that_lead_nowhere(pages)), event
            seen |= {words for words in ("no Trial has begun", "has not ended") if words in "".join(pages.values())}
    assert len(seen) == 2
    followed = derived_files()
    for path in followed:
        path.unlink()
    Derived(tmp_path).write()
    assert derived_files() == followed


def test_a_graphs_nodes_never_overlap_and_its_edges_run_rightwards():
    pairs = ["ab", "ac", "bd", "be", "cf", "df", "fg", "ah", "gh"]
    drawing = lay_out([Node(name, "") for name in "abcdefghi"], [Edge(*pair) for pair in pairs])
    corners = {node.id: (x, y) for node, x, y in drawing.boxes}
    width, height = drawing.box
    assert len(set(corners.values())) == 9
    assert all(corners[source][0] + width < corners[target][0] for source, target in pairs)
    assert all(x + width <= drawing.width and y + height <= drawing.height for x, y in corners.values())
