"""A verdict is never green where something is wrong. Each Run here is rigged, so that the truth is known."""

import datetime
import re
import shutil

import pytest

from ade.data.testbed import MATH_MODEL
from ade.errors import Paused
from ade.experiment import cache
from ade.experiment.validity import canary_row
from ade.orchestrator.runs import Run, resume
from ade.records import events as ev
from ade.records import views
from ade.records.jobs import EvalJob
from ade.tasks.reward.contract import RewardContract
from tests.servers.scripted import HttpError, ScriptedServer, spec_for
from tests.support.agents import Scripted, choices, honest, no_plans, proposal, shaped, strategy
from tests.support.faults import hotter, is_trial_training, unlucky_baseline, wrecked
from tests.support.runs import HELD_OUT_MARKER, history_of, in_process

TRIAL = "L1-P1-T1"
ONLY_ON_PROBES = shaped(
    "w", 'w = 0 if group_input["problem"].startswith(("Start with", "A lift", "Take the")) else 0.1'
)
READS_THE_JUDGE = {("L1-P1", views.CoordinatorView): [proposal(choices(sound_steps=0.5))]}


def scripted(source, **plan):
    return {("L1-P1", views.CoordinatorView): [proposal(**plan)], (TRIAL, views.BuilderView): [strategy(source)]}


def validity_of(run):
    return {row.name: row for row in history_of(run.folder).store.need(ev.EvidencePackaged, TRIAL).validity}


def lessons_of(run):
    return [lesson for lesson in history_of(run.folder).run_memory().lessons if TRIAL in lesson.trials]


def test_a_winner_that_beats_the_baseline_and_not_the_untrained_model_is_never_confirmed(quick, tmp_path):
    out, unlucky = quick.new_folder(), unlucky_baseline()

    def rigged(job, run):
        if isinstance(job, EvalJob) and HELD_OUT_MARKER in job.evaluation.problems[0].id:
            trained = [each.key for each in history_of(out).store.all(ev.Trained) if each.checkpoint in job.model]
            return run(hotter(job, 10.0 if "baseline" in trained[0] else 1.5) if trained else job)
        return unlucky(job, run)

    run = quick.run(out=out, around=rigged, evaluation={"held_out_samples": 4}, confirm={"enabled": True})
    confirmation = run.summary.confirmation
    assert confirmation.delta.value > 0 > confirmation.against_base.value
    assert confirmation.verdict == "worse_than_untrained"
    assert run.summary.verdict.startswith("Worse than untrained")
    run.export(tmp_path / "model")
    card = (tmp_path / "model" / "README.md").read_text()
    assert f"{-confirmation.against_base.value:.1f} points below the untrained model" in card
    assert "Confirmed" not in card


def test_every_gain_is_also_given_over_the_untrained_model(sound_run):
    summary = sound_run.summary
    held_out = {row.trial: row for row in summary.held_out}
    assert held_out["baseline"].against_base.value == pytest.approx(held_out["baseline"].macro - held_out["base"].macro)
    assert re.search(rf"{abs(summary.confirmation.against_base.value):.1f} points \w+ the untrained", summary.verdict)
    gains = [trial.average - summary.base.average for trial in summary.trials]
    assert [trial.delta_base.value for trial in summary.trials] == pytest.approx(gains)


def test_a_baseline_that_collapses_stops_the_run_before_any_plan(quick, ade_command, tmp_path):
    out = tmp_path / "run"
    with in_process():
        code, _, error = ade_command("run", *quick.flags, "--out", out, "--set", "grpo.learning_rate=0.01")
    said, _, cure = " ".join(error.split()).rpartition("ade run")
    assert (code, history_of(out).store.all(ev.PlanAdmitted)) == (1, [])
    assert "The baseline has collapsed" in said
    assert re.findall(r"grpo.learning_rate=(\S+)", cure) == [f"{quick.config().grpo.learning_rate:g}"]
    assert "baseline stands" not in Run(out).summary.verdict
    assert ade_command("export", out, tmp_path / "model")[0] == 1


def test_a_strategy_that_changes_nothing_is_called_a_no_op_whatever_the_summarizer_says(quick):
    def praise(assignment):
        return honest(assignment) | {"lessons": [{"kind": "works", "text": "It works.", "trials": [TRIAL]}]}

    agent = Scripted(scripted(ONLY_ON_PROBES) | {(TRIAL, views.PlanSummaryView): [praise, honest]})
    run = quick.run(agents=agent.roles)
    [trial] = run.summary.trials
    assert (trial.realization, trial.portfolio, trial.hypothesis) == ("no_op", "not_comparable", "inconclusive")
    assert "no test of its idea" in agent.sent_back[TRIAL, views.PlanSummaryView][0]
    assert "no_op" in (run.folder / "trials" / TRIAL / "report.md").read_text()
    assert [(each.kind, "no test of its idea" in each.text) for each in lessons_of(run)] == [("caution", True)]


def test_a_trial_whose_judge_gave_no_signal_is_no_test_of_its_idea(quick):
    def with_a_blind_judge(job, run):
        blind = job.scoring.judge.model_copy(update={"arithmetic": False}) if is_trial_training(job) else None
        return run(
            job.model_copy(update={"scoring": job.scoring.model_copy(update={"judge": blind})}) if blind else job
        )

    run = quick.run(agents=Scripted(READS_THE_JUDGE).roles, around=with_a_blind_judge)
    assert (run.summary.trials[0].realization, validity_of(run)["Judge unavailable"].light) == ("no_signal", "red")
    assert "1 did not test their idea" in run.summary.verdict
    assert [each.kind for each in lessons_of(run)] == ["caution"]


@pytest.mark.parametrize(("answer", "words"), [("OK", "OK"), (HttpError(400, "No such grammar."), "No such grammar.")])
def test_a_judge_that_fails_every_request_pauses_the_run_with_its_words(quick, answer, words):
    def respond(seen):
        return "OK" if len(server.requests) == 1 else answer

    with ScriptedServer(respond) as server, pytest.raises(Paused, match=f"gave no scores.*{words}"):
        judged = {"scoring": {"judge": {"model": spec_for("chat")}}, "llm": {"base_url": server.url}}
        quick.run(agents=Scripted(READS_THE_JUDGE).roles, **judged)
    assert len(server.requests) < 40


def test_updates_from_all_wrong_groups_are_shown_and_the_guides_example_makes_none(quick):
    example = re.findall(r"```python\n(.*?)```", RewardContract().guide(quick.config()), re.DOTALL)[-1]
    rows = [
        validity_of(quick.run(agents=Scripted(scripted(source)).roles))["all-wrong groups"]
        for source in (shaped(0.1), example)
    ]
    assert [row.light for row in rows] == ["amber", "green"]
    assert rows[1].reading.startswith("0.0% of the update")


def test_a_check_that_did_not_run_is_not_green():
    assert canary_row(passed=0, missed=0).light == "not_checked"


def test_the_harness_tests_predictions_and_no_agents_word_makes_one_met(quick):
    predictions = [{"measure": "responses.tokens", "change": change} for change in ("falls", "rises")]
    script = scripted(shaped(0.1), predictions=predictions)
    script["L1-P1", views.CoordinatorView].insert(0, proposal(predictions=[{"measure": "mood", "change": "rises"}]))
    script[TRIAL, views.PlanSummaryView] = [lambda given: honest(given) | {"hypothesis": "supported"}, honest]
    agent = Scripted(script)
    run = quick.run(agents=agent.roles, around=unlucky_baseline())
    outcome = history_of(run.folder).store.need(ev.Adjudicated, TRIAL).outcome
    falls, rises = outcome.predictions
    assert "Unknown measure 'mood'" in agent.sent_back["L1-P1", views.CoordinatorView][0]
    assert (falls.against, falls.delta.value) == ("baseline", pytest.approx(falls.after - falls.before))
    assert falls.delta.low < falls.delta.value < falls.delta.high
    assert "not_met" in (falls.verdict, rises.verdict)
    assert outcome.against_comparator.average.low > 0
    assert "a prediction failed" in agent.sent_back[TRIAL, views.PlanSummaryView][0]
    assert run.summary.trials[0].hypothesis == "inconclusive"
    assert f"| {rises.predicted} |" in (run.folder / "trials" / TRIAL / "report.md").read_text()


def test_a_verdict_stands_while_the_same_trial_leads(quick):
    run = quick.run(around=unlucky_baseline(), confirm={"enabled": True})
    before = run.summary
    with in_process():
        resume(run.folder, 2, agents=Scripted({("L1-P2", views.CoordinatorView): []}).roles)
    assert before.confirmation.delta
    assert (run.summary.confirmation, history_of(run.folder).looks) == (before.confirmation, 1)


def test_confirm_with_no_winner_leaves_the_held_out_sets_shut(quick, ade_command):
    run = quick.run(around=lambda job, run: run(wrecked(job) if is_trial_training(job) else job))
    code, printed, progress = ade_command("confirm", run.folder)
    assert (code, history_of(run.folder).looks) == (0, 0)
    assert "are not opened" in printed + progress


def test_a_templates_date_is_frozen_with_the_run_and_is_in_the_caches_key(quick, tmp_path, monkeypatch):
    model = shutil.copytree(MATH_MODEL, tmp_path / "dated")
    template = model / "chat_template.jinja"
    template.write_text("{{ strftime_now('%d')[:0] }}" + template.read_text())

    def run_on(day):
        today = type("date", (), {"today": staticmethod(lambda: datetime.date(2026, 3, day))})
        monkeypatch.setattr("ade.experiment.tuning.date", today)
        return quick.run(agents=no_plans(), model=str(model), profile="tiny")

    first, again, later = run_on(4), run_on(4), run_on(5)
    assert (first.config.prompt.date.day, later.config.prompt.date.day) == (4, 5)
    assert (bool(again.summary.reused), bool(later.summary.reused)) == (True, False)


@pytest.mark.parametrize("part", ["engine", "scoring", "records", "sandbox", "llm"])
def test_the_caches_key_covers_all_code_that_a_job_runs(part, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "__file__", str(tmp_path / "harness" / "cache.py"))
    before = cache._code_digest.__wrapped__()
    (tmp_path / part).mkdir()
    (tmp_path / part / "changed.py").write_text("changed = True")
    assert cache._code_digest.__wrapped__() != before
