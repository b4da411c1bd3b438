import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import pytest

from ade.errors import AdeError
from ade.memory.ownership import owning
from ade.orchestrator.runs import Run
from ade.records import events as ev
from ade.records.jobs import EvalJob
from tests.report import reading
from tests.report.reading import SCORED, stored
from tests.support.faults import hotter, is_baseline_training, is_trial_training, wrecked
from tests.support.runs import history_of, in_process

pytestmark = pytest.mark.integration
playwright = pytest.importorskip("playwright.sync_api", reason="needs Playwright, which the dev extra installs")
expect = playwright.expect
PATIENCE_MS = 120_000
expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not program:
        pytest.skip("needs Chromium on PATH: apt install chromium")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def page(browser, serve):
    """Fails its test on any console error, script error, dialog, or request to another machine.

    It asks for `serve` so that it closes first: a live page that outlasts its server logs a refused connection.
    """
    faults = []
    with browser.new_context(viewport={"width": 1200, "height": 700}) as context:
        context.set_default_timeout(PATIENCE_MS)
        page = context.new_page()
        page.on("console", lambda message: message.type in ("error", "warning") and faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        own = ("file:", "data:", "http://127.0.0.1:")
        page.on("request", lambda request: request.url.startswith(own) or faults.append(request.url))
        yield page
    assert not faults


@pytest.fixture(params=["file", "server"])
def address_of(request, serve):
    if request.param == "file":
        return lambda run: (run.folder / "report.html").as_uri()
    return lambda run: f"{serve(run.folder)}runs/{run.folder.name}/"


def charts_are_drawn(page):
    expect(page.locator(".chart").first).to_be_visible()
    expect(page.locator(".chart:not(:has(.trace))")).to_have_count(0)


def test_a_reader_follows_run_trial_citation_record_and_comes_back(page, sound_run, address_of):
    page.goto(address_of(sound_run))
    charts_are_drawn(page)
    outcomes = [each["outcome"] for each in stored(sound_run.folder, "Adjudicated").values()]
    scores = [sound_run.summary.baseline.average + each["against_baseline"]["average"]["value"] for each in outcomes]
    drawn = page.locator(".chart").first.evaluate("chart => chart.data.flatMap(trace => trace.marker ? trace.y : [])")
    assert set(scores) <= set(drawn)

    page.locator("#plans a", has_text="L1-P2").click()
    expect(page.locator("h1")).to_contain_text("L1-P2-T1")
    charts_are_drawn(page)
    findings = stored(sound_run.folder, "Analyzed")["L1-P2-T1"]["analysis"]["findings"]
    citation = findings[-1]["citations"][0]
    link = page.locator(f"#F{len(findings)} a").first
    link.scroll_into_view_if_needed()
    place = link.bounding_box()["y"]
    link.press("Enter")
    expect(page.locator("h1")).to_have_text(citation["record"])
    assert citation["figures"]
    for name, figure in citation["figures"].items():
        assert json.loads(page.locator(f"dt:text-is('{name}') + dd").inner_text()) == figure

    page.go_back()
    expect(link).to_be_focused()
    assert link.bounding_box()["y"] == pytest.approx(place, abs=2)


def test_planted_scripts_show_as_text(page, marked_up, address_of):
    address = address_of(marked_up)
    page.goto(address)
    charts_are_drawn(page)
    expect(page.locator("#leaderboard")).to_contain_text(reading.IN_A_PLAN)
    expect(page.locator("#setup")).to_contain_text(reading.IN_A_FILE_NAME)
    page.locator(".chart").first.scroll_into_view_if_needed()
    score = marked_up.summary.trials[0].average
    page.locator(".chart").first.evaluate("(chart, yval) => Plotly.Fx.hover(chart, {xval: 2, yval})", score)
    expect(page.locator(".hovertext")).to_contain_text(reading.IN_A_PLAN)

    page.locator("#leaderboard a", has_text=SCORED).click()
    expect(page.locator("h1")).to_contain_text(reading.IN_A_PLAN)
    page.locator("#F1 a", has_text="groups").click()
    expect(page.locator("#record td").first).to_contain_text(reading.IN_A_ROLLOUT)
    assert page.locator("main script, main img").count() == 0


def test_a_live_run_updates_and_the_reader_keeps_their_place(page, sound_run, quick, serve):
    run = Run(quick.copy(sound_run))
    page.goto(serve(run.folder.parent))
    page.get_by_role("link", name=run.folder.name, exact=True).click()
    expect(page.locator("#connection")).to_have_text("live")
    summary = page.locator("#lessons-observation summary")
    summary.click()
    summary.evaluate("element => element.scrollIntoView()")
    place, scrolled = summary.bounding_box()["y"], page.evaluate("scrollY")

    with in_process(), ThreadPoolExecutor(1) as pool:
        resumed = pool.submit(run.resume, plans=3)
        expect(page.locator("#leaderboard")).to_contain_text("L1-P3-T1")
        resumed.result()
    expect(page.locator(".title .pill")).to_have_text("finished")
    expect(page.locator("#memory h2")).to_have_text("Run Memory, version 3")
    assert page.evaluate("scrollY") != scrolled, "what lies above the reader has changed in height"
    assert summary.bounding_box()["y"] == pytest.approx(place, abs=2)
    expect(page.locator("#lessons-observation")).to_have_attribute("open", "")
    expect(summary).to_be_focused()
    charts_are_drawn(page)


def test_the_pages_fit_a_phone_follow_the_theme_and_print_light(page, marked_up):
    def paper():
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme="dark")
    for route in ("", "memory", f"trial/{SCORED}", f"trial/{reading.FAILED}", f"table/{SCORED}/groups"):
        page.goto(f"{(marked_up.folder / 'report.html').as_uri()}#/{route}")
        page.evaluate("go()")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, route
    dark, white = paper(), "rgb(255, 255, 255)"
    assert dark != white
    page.emulate_media(media="print")
    assert paper() == white
    page.emulate_media(media="screen")
    page.locator("#theme").press("Enter")
    assert paper() == white


def test_a_table_sorts_by_keyboard_and_downloads(page, sound_run, ade_command):
    page.goto((sound_run.folder / "report.html").as_uri())
    for descending in (True, False):
        page.locator("#leaderboard").get_by_role("button", name="Pass").press("Enter")
        passes = list(map(float, page.locator("#leaderboard td:nth-child(4)").all_inner_texts()))
        assert passes == sorted(passes, reverse=descending)
    with page.expect_download() as download:
        page.get_by_label("leaderboard as CSV").click()
    printed = ade_command("report", sound_run.folder, "--table", "leaderboard")[1]
    assert Path(download.value.path()).read_text() == printed


def test_a_reader_follows_an_open_runs_graphs_and_a_reviewers_citation(page, open_run, serve):
    page.goto(f"{serve(open_run.folder)}runs/{open_run.folder.name}/")
    charts_are_drawn(page)
    page.locator("#experiment-graph a[href$='/E1']").click()
    expect(page.locator("h1")).to_contain_text("E1:")
    page.locator(".above a[href*=worker]").click()
    expect(page.locator("#actions")).to_contain_text("submit_")
    page.locator(".home").click()
    page.locator("#research-graph a[href$=R1]").click()
    citation = page.locator("#R1 .citation a").first
    record = citation.inner_text()
    citation.click()
    expect(page.locator("h1")).to_have_text(record)


@pytest.fixture(scope="module")
def runs(quick):
    """One in each state, side by side. The confirmed one wins because its baseline is wrecked."""
    folder = quick.new_folder().parent

    def rigged(job, run):
        is_untrained = isinstance(job, EvalJob) and "checkpoints" not in job.model
        return run(hotter(job, 10.0) if is_untrained else wrecked(job) if is_baseline_training(job) else job)

    def interrupted(job, run):
        if is_trial_training(job):
            raise KeyboardInterrupt
        return run(job)

    quick.run(folder / "confirmed", around=rigged, confirm={"enabled": True, "seeds": 3})
    with pytest.raises(AdeError):
        quick.run(folder / "paused", around=interrupted)
    with pytest.raises(AdeError):
        quick.run(folder / "failed", grpo={"learning_rate": 0.01})
    store = history_of(shutil.copytree(folder / "paused", folder / "running")).store
    store.append(ev.StateChanged(key=str(store.count(ev.StateChanged) + 1), state="running", reason="Resumed."))
    return folder


WIDTHS = pytest.mark.parametrize("width", [1200, 360], ids=["desktop", "phone"])


@WIDTHS
@pytest.mark.parametrize(
    ("name", "state", "words"),
    [
        ("running", "running", "L1-P1-T1"),
        ("paused", "paused", "The Run is paused"),
        ("failed", "failed", "The baseline has collapsed"),
        ("confirmed", "finished", "above the untrained model held out"),
    ],
)
def test_a_runs_pages_say_what_state_it_is_in_and_fit_the_screen(page, runs, serve, width, name, state, words):
    page.set_viewport_size({"width": width, "height": 700})
    with owning(runs / name) if name == "running" else nullcontext():
        page.goto(f"{serve(runs)}runs/{name}")
        expect(page.locator(".title .pill")).to_have_text(state)
        expect(page.locator("main")).to_contain_text(words)
        assert page.locator("#top .verdict.green").count() == (name == "confirmed")
        for route in ("", "trial/baseline", *[f"trial/{SCORED}"] * (name != "failed")):
            page.evaluate("route => { location.hash = `/${route}`; return go() }", route)
            assert page.evaluate("document.documentElement.scrollWidth") <= width, route


@WIDTHS
def test_the_winners_page_alone_tells_the_story_and_back_and_reload_keep_the_place(page, runs, address_of, width):
    run = Run(runs / "confirmed")
    page.set_viewport_size({"width": width, "height": 700})
    page.goto(address_of(run))
    charts_are_drawn(page)
    link = page.locator("#leaderboard a", has_text=SCORED)
    link.evaluate("element => element.scrollIntoView({block: 'center'})")
    place = link.bounding_box()["y"]
    link.click()
    expect(page.locator("#standing")).to_contain_text(f"This Trial won the Run. Confirmed: {SCORED}")
    [prediction] = history_of(run.folder).store.need(ev.Adjudicated, SCORED).outcome.predictions
    for words in (prediction.predicted, prediction.verdict.replace("_", " "), prediction.happened):
        expect(page.locator("#predictions")).to_contain_text(words)
    for returning in (page.go_back, page.reload):
        returning()
        expect(link).to_be_in_viewport()
        assert link.bounding_box()["y"] == pytest.approx(place, abs=2)


def test_the_index_has_figures_on_a_phone(page, runs, serve):
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(serve(runs))
    expect(page.locator("#runs .narrow-only", has_text="Held out vs untrained")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_decimals_and_negatives_sort_as_numbers(page, sound_run):
    page.goto(f"{(sound_run.folder / 'report.html').as_uri()}#/table/{SCORED}/steps")
    for name in ("loss", "tokens"):
        column = page.locator("#rows th").all_inner_texts().index(name) + 1
        page.locator(f"#rows th:nth-child({column}) button").click()
        values = list(map(float, page.locator(f"#rows td.number:nth-child({column})").all_inner_texts()))
        assert len(values) > 1
        assert values == sorted(values, reverse=True)


def test_a_live_page_says_when_it_has_stopped_updating(page, runs, quick, serve):
    run = Run(quick.copy(Run(runs / "paused")))
    page.goto(f"{serve(run.folder)}runs/{run.folder.name}/")
    expect(page.locator("#connection")).to_have_text("live")
    page.locator("h1").select_text()
    run.guide("Look at lengths.")
    expect(page.locator("#connection")).to_have_text("paused while text is selected")
    page.evaluate("getSelection().removeAllRanges()")
    expect(page.locator("#connection")).to_have_text("live")
    page.route("**/*page=*", lambda request: None)  # A server that hangs.
    expect(page.locator("#connection")).to_have_text("offline")
