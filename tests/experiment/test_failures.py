"""One Run in which each Trial goes wrong in its own way."""

from unittest import mock

import pytest

from ade.errors import JobFailed
from ade.records import events as ev
from ade.records import views
from ade.records.jobs import EvalJob
from ade.scoring.strategies.reward import advantages
from tests.support.agents import Scripted, going_bad, honest, proposal, shaped, strategy
from tests.support.faults import is_trial_training
from tests.support.runs import history_of

UNBUILT, NOT_A_NUMBER, READS_A_FILE, UNEVALUATED, UNSUMMARIZED, INVERTED, RESHUFFLED = (
    f"L1-P{number}-T1" for number in range(1, 8)
)
SOURCES = {
    UNBUILT: "import no_such_module",
    NOT_A_NUMBER: going_bad(0.01, 'return {"rewards": {r["record_id"]: float("nan") for r in group_input["records"]}}'),
    READS_A_FILE: going_bad(0.02, f"open({__file__!r})"),
    UNEVALUATED: shaped(0.03),
    UNSUMMARIZED: shaped(0.04),
    INVERTED: shaped(0.05),
    RESHUFFLED: shaped(0.06),
}


class FaultyEngine:
    def __init__(self):
        self.trial = None
        self.crashed = []
        self.retried = None

    def __call__(self, job, run):
        if is_trial_training(job):
            self.trial = next(trial for trial, source in SOURCES.items() if source == job.reward_source)
            return self._train(job, run)
        if isinstance(job, EvalJob) and self.trial == UNEVALUATED:
            raise JobFailed("crash", "The worker was killed.")
        return run(job)

    def _train(self, job, run):
        if self.trial == UNSUMMARIZED and not self.crashed:
            self.crashed.append(job)
            raise JobFailed("crash", "The worker was killed.")
        if self.trial == UNSUMMARIZED:
            self.retried = job
        if self.trial == INVERTED:
            with mock.patch("ade.engine.common.rollouts.advantages", lambda *given: [-a for a in advantages(*given)]):
                return run(job)
        return run(job.model_copy(update={"schedule": job.schedule[::-1]}) if self.trial == RESHUFFLED else job)


@pytest.fixture(scope="module")
def agent():
    script = {}
    for trial, source in SOURCES.items():
        script[trial.removesuffix("-T1"), views.CoordinatorView] = [proposal()]
        script[trial, views.BuilderView] = [strategy(source)]
    script["L1-P2", views.CoordinatorView].insert(0, proposal(relation="revisit", sources=["L1-P1"]))
    for view in (views.FindingsView, views.PlanSummaryView, views.RunSummaryView):
        script[UNSUMMARIZED, view] = ["nonsense"] * 4
    script[INVERTED, views.PlanSummaryView] = [lambda given: honest(given) | {"hypothesis": "contradicted"}, honest]
    script[RESHUFFLED, views.DesignView] = []
    script["run", views.ReviewerView] = []
    return Scripted(script)


@pytest.fixture(scope="module")
def engine():
    return FaultyEngine()


@pytest.fixture(scope="module")
def run(quick, agent, engine):
    return quick.run(agents=agent.roles, around=engine, plans=len(SOURCES), grpo={"steps": 3, "checkpoint_every": 3})


@pytest.fixture(scope="module")
def history(run):
    return history_of(run.folder)


def failed_attempts(history, trial):
    return [each.fault for each in history.store.all(ev.AttemptFailed) if each.step.startswith(trial)]


@pytest.mark.parametrize(
    ("trial", "status", "reason", "attempts"),
    [
        (UNBUILT, "builder_failed", "no_such_module", []),
        (NOT_A_NUMBER, "engine_failed", "nan", ["strategy"]),
        (READS_A_FILE, "engine_failed", "cannot open files", ["strategy"]),
        (UNEVALUATED, "evaluation_missing", "killed", ["crash"] * 4),
    ],
)
def test_a_failed_trial_has_a_typed_status_and_no_score(run, history, trial, status, reason, attempts):
    (row,) = (each for each in run.summary.trials if each.id == trial)
    assert (row.status, row.average, row.delta) == (status, None, None)
    assert (row.realization, row.hypothesis, row.portfolio) == ("unverified", "inconclusive", "not_comparable")
    assert failed_attempts(history, trial) == attempts
    assert reason in (run.folder / "trials" / trial / "report.md").read_text().lower()


def test_every_trial_yields_one_version_of_each_memory_and_the_run_goes_on(run, history):
    assert (run.summary.state, run.summary.run_memory_version) == ("finished", len(SOURCES))
    for version, trial in enumerate(SOURCES, start=1):
        assert history.plan_memory(trial.removesuffix("-T1")).version == 1
        assert any(trial in lesson.trials for lesson in history.run_memory(version).lessons)
        assert not any(trial in lesson.trials for lesson in history.run_memory(version - 1).lessons)
    assert run.audit() == []


def test_a_plan_with_no_scored_trial_cannot_be_a_comparator(run, agent):
    assert "no scored Trial" in agent.sent_back["L1-P2", views.CoordinatorView][0]


def test_a_crash_is_retried_with_the_same_frozen_job(history, engine):
    assert engine.crashed == [engine.retried]
    assert failed_attempts(history, UNSUMMARIZED) == ["crash"]
    assert history.store.need(ev.Adjudicated, UNSUMMARIZED).outcome.realization.verdict == "verified"


def test_failed_analysis_and_summaries_leave_the_measured_facts(run, history):
    assert history.analysis(UNSUMMARIZED) is None
    assert history.analysis(RESHUFFLED) is None
    (remembered,) = history.plan_memory("L1-P5").trials
    assert (remembered.summary, remembered.outcome.score) == (None, history.score(UNSUMMARIZED))
    (lesson,) = (each for each in history.run_memory().lessons if UNSUMMARIZED in each.trials)
    assert lesson.effects[0].delta == remembered.outcome.against_baseline.average
    for page in (f"trials/{UNSUMMARIZED}/report.md", "memory/L1-P5-v1.md", "report.md"):
        assert "unavailable" in (run.folder / page).read_text().lower()


@pytest.mark.parametrize(("trial", "reason"), [(INVERTED, "with advantage"), (RESHUFFLED, "scheduled")])
def test_training_that_departs_from_the_strategy_is_deviated(history, trial, reason):
    adjudicated = history.store.need(ev.Adjudicated, trial)
    assert (adjudicated.outcome.realization.verdict, adjudicated.portfolio) == ("deviated", "not_comparable")
    assert reason in adjudicated.outcome.realization.reason


def test_a_deviated_trial_can_settle_no_hypothesis(run, agent):
    assert "`inconclusive`" in agent.sent_back[INVERTED, views.PlanSummaryView][0]


def test_only_comparable_trials_are_ranked(history):
    assert {entry.trial for entry in history.ranking()} == {"baseline", UNSUMMARIZED}
