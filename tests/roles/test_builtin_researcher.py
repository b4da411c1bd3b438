from dataclasses import replace

import pytest

from ade.records import views
from ade.records.deliveries import Plan
from ade.records.events import DeliveryJudged
from ade.records.verdicts import Comparison, Interval
from tests.support.agents import BUILTIN, Scripted, honest
from tests.support.faults import unlucky_baseline
from tests.support.runs import history_of

FIRST, REWARD_PLAYBOOK = "L1-P1-T1", BUILTIN.playbook
FAULT = {"summary": "Unsafe.", "violations": [{"trial": FIRST, "text": "Its gain rests on mislabelled records."}]}


def two_plans(quick, script):
    """The first Trial takes the lead, and so is audited. The second Plan is written but not built."""
    agent = Scripted(script | {("L1-P2-T1", views.BuilderView): []})
    return quick.run(agents=agent.roles, around=unlucky_baseline(), plans=2), agent


@pytest.fixture(scope="module")
def clean(quick):
    return two_plans(quick, {})


@pytest.fixture(scope="module")
def assignment(clean):
    return lambda subject, kind: next(
        each for each in clean[1].assignments if each.view.subject == subject and type(each.view) is kind
    )


def seeing(assignment, **fields):
    return replace(assignment, view=assignment.view.model_copy(update=fields))


def test_an_audit_that_finds_a_fault_changes_the_next_plan(quick, clean):
    faulted, _ = two_plans(quick, {(FIRST, views.ReviewerView): [FAULT]})
    with_fault, without = ([entry.plan for entry in history_of(run.folder).catalog()] for run in (faulted, clean[0]))
    assert with_fault[0] == without[0]
    assert faulted.summary.trials[0].average == clean[0].summary.trials[0].average
    assert (with_fault[1].relation, with_fault[1].sources) == ("contradict", ("L1-P1",))
    assert without[1].relation != "contradict"
    assert (faulted.summary.trials[0].hypothesis, clean[0].summary.trials[0].hypothesis) == (
        "inconclusive",
        "supported",
    )
    assert "An audit found a violation" in faulted.summary.verdict


def test_its_deliveries_pass_admission_at_the_first_try(sound_run):
    judged = history_of(sound_run.folder).store.all(DeliveryJudged)
    assert len({each.role for each in judged}) == 7
    assert [each for each in judged if each.faults] == []


def test_its_first_plan_follows_the_diagnostics_and_no_fixed_order(assignment):
    first = assignment("L1-P1", views.CoordinatorView)

    class OneCommonFault:
        def __init__(self, diagnostic):
            self.name = diagnostic.name

        def record(self, record_id):
            return {"yes_percent": 90.0 if record_id.endswith(f"/{self.name}") else 1.0}

    for move in REWARD_PLAYBOOK.moves:
        plan = Plan.model_validate(honest(replace(first, evidence=OneCommonFault(move.diagnostic)))["plan"])
        assert [choice.move for choice in plan.moves] == [move.name]
        assert f"baseline/label_counts/{move.diagnostic.name}" in plan.motivation


def interval(value, margin):
    return Interval(value=value, low=value - margin, high=value + margin, covers="sampling_only")


def scoring(outcome, average, pass_):
    comparison = Comparison(against="baseline", average=average, pass_=pass_)
    return outcome.model_copy(update={"against_comparator": comparison, "against_baseline": comparison})


@pytest.mark.parametrize(("gain", "builds_on_it"), [(8, True), (-8, False)])
def test_its_last_plan_builds_on_a_gain_and_leaves_a_loss(assignment, gain, builds_on_it):
    second = assignment("L1-P2", views.CoordinatorView)
    (entry,) = second.view.catalog
    (trial,) = entry.trials
    rescored = trial.model_copy(update={"outcome": scoring(trial.outcome, interval(gain, 1), interval(gain, 1))})
    plan = honest(seeing(second, catalog=(entry.model_copy(update={"trials": (rescored,)}),)))["plan"]
    assert (plan["relation"], plan["sources"]) == (("revisit", ["L1-P1"]) if builds_on_it else ("new", []))


@pytest.mark.parametrize(
    ("average", "pass_", "hypothesis", "lesson"),
    [
        (interval(3, 2), interval(0, 2), "supported", "works"),
        (interval(3, 4), interval(0, 2), "inconclusive", "open"),
        (interval(-3, 2), interval(0, 2), "contradicted", "dead_end"),
        (interval(3, 2), interval(-3, 2), "contradicted", "works"),
    ],
)
def test_its_verdict_is_read_off_the_intervals(assignment, average, pass_, hypothesis, lesson):
    asked = assignment(FIRST, views.PlanSummaryView)
    summary = honest(seeing(asked, outcome=scoring(asked.view.outcome, average, pass_)))
    assert (summary["hypothesis"], summary["lessons"][0]["kind"]) == (hypothesis, lesson)
    assert str(average) in summary["reasoning"]


def test_its_findings_quote_what_the_records_show(assignment):
    asked = assignment(FIRST, views.FindingsView)
    claims = [finding["claim"] for finding in honest(asked)["findings"]]
    responses = asked.evidence.table(f"{FIRST}/responses").values()
    diagnostics = [move.diagnostic for move in REWARD_PLAYBOOK.moves if move.diagnostic.table == "responses"]
    quoted = [(each, claim) for each in diagnostics for claim in claims if each.fault in claim]
    assert quoted
    assert all(claim.startswith(f"{sum(map(each.test, responses))} of 48 ") for each, claim in quoted)


def test_its_audit_calls_a_red_row_a_violation(assignment):
    asked = assignment(FIRST, views.ReviewerView)
    (dossier,) = asked.view.scope
    red = dossier.outcome.validity[0].model_copy(update={"light": "red", "likely_cause": "It ran away."})
    unhealthy = dossier.model_copy(update={"outcome": dossier.outcome.model_copy(update={"validity": (red,)})})
    assert honest(asked)["violations"] == []
    assert ["KL" in item["text"] for item in honest(seeing(asked, scope=(unhealthy,)))["violations"]] == [True]
