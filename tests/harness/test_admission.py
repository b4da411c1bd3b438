"""One Run whose agents make every kind of mistake once, are told so, and mend it."""

import pytest

from ade.harness.evidence import blind
from ade.records import events as ev
from ade.records import views
from ade.records.deliveries import AuditRequest, Proposal, Revision
from tests.support.agents import Scripted, choices, honest, proposal, shaped, strategy
from tests.support.runs import history_of

FIRST = "L1-P1-T1"
HALVED_OUTCOME = """
def assign_group_credit(group_input):
    return {"rewards": {each["record_id"]: each["outcome_score"] / 2 for each in group_input["records"]}}
"""
GOOD_PLAN = proposal(
    choices(brevity=0.5), trials=2, motivation=["M0.1"], expectations={"average": "improve", "pass": "improve"}
)
REQUEST = Proposal(audit=AuditRequest(trials=(FIRST, "L1-P1-T2"), question="Are these two sound?"))


def misaddressed(assignment):
    stamps = {"role": "builder", "subject": "L9-P9", "view": "stale"}
    return assignment.delivery(GOOD_PLAN).model_copy(update=stamps)


def thin_design(assignment):
    design = honest(assignment)
    return design | {"reviews": [review | {"sample": 1} for review in design["reviews"]]}


def citing(record, **figures):
    return {"findings": [{"claim": "It is so.", "citations": [{"record": record, "figures": figures}]}]}


def one_bad_label(assignment):
    content = honest(assignment)
    first = content["labels"][next(iter(content["labels"]))]
    first[next(iter(first))] = "perhaps"
    return content


def amended(**fields):
    return lambda assignment: honest(assignment) | fields


SCRIPT = {
    ("L1-P1", views.CoordinatorView): [
        {"plan": {"title": "Half a Plan", "hunch": 1}},
        misaddressed,
        proposal(choices(magic=1), "combine", ["L7-P7"], trials=3, motivation=["M9.9"]),
        GOOD_PLAN,
    ],
    (FIRST, views.BuilderView): [strategy("def broken(:"), strategy(HALVED_OUTCOME), strategy(shaped(0.05))],
    (FIRST, views.RevisionView): [
        lambda assignment: Revision(strategy=strategy(shaped((5 + assignment.view.revisions_left) / 100)))
    ],
    (FIRST, views.DesignView): [thin_design, honest],
    (FIRST, views.LabellingView): [one_bad_label],
    (FIRST, views.FindingsView): [
        citing(f"{FIRST}/responses/9999"),
        citing("baseline/overview/score"),
        citing(f"{FIRST}/overview/score", average=99.5),
        honest,
    ],
    (FIRST, views.PlanSummaryView): [amended(hypothesis="supported"), honest],
    (FIRST, views.RunSummaryView): [
        amended(retire=["M7.7"], add=[{"kind": "works", "text": "It works.", "trials": ["L5-P5-T5"]}]),
        honest,
    ],
    ("L1-P1-T2", views.BuilderView): [strategy("# Only the words differ.\n" + shaped(0.06)), honest],
    ("L1-P2", views.CoordinatorView): [REQUEST, proposal(choices(rarity=0.5), "revisit", ["L1-P1"])],
    ("L1-P2", views.ReviewerView): [
        {"summary": "No.", "violations": [{"trial": "L1-P9-T1", "text": "Bad.", "citations": [{"record": "x/y/z"}]}]},
        honest,
    ],
    ("L1-P3", views.CoordinatorView): [proposal(choices(sound_steps=0.5), "contradict", ["L1-P2"])],
    ("L1-P4", views.CoordinatorView): [proposal(choices(sound_steps=0.5, rarity=0.5), "combine", ["L1-P3", "L1-P2"])],
    ("L1-P5", views.CoordinatorView): [{}, {}, {}, {}, proposal(choices(shown_work=0.5))],
}


@pytest.fixture(scope="module")
def agent():
    return Scripted(SCRIPT)


@pytest.fixture(scope="module")
def run(quick, agent):
    return quick.run(agents=agent.roles, plans=5, trials_per_plan=2)


@pytest.fixture(scope="module")
def history(run):
    return history_of(run.folder)


@pytest.mark.parametrize(
    ("subject", "view", "turn", "named"),
    [
        ("L1-P1", views.CoordinatorView, 0, ["plan.hypothesis", "plan.hunch"]),
        ("L1-P1", views.CoordinatorView, 1, ["'builder'", "'L9-P9'", "'stale'"]),
        ("L1-P1", views.CoordinatorView, 2, ["`combine`", "no Plan 'L7-P7'", "at most 2", "'M9.9'", "'magic'"]),
        (FIRST, views.BuilderView, 0, ["SyntaxError", "line 1"]),
        (FIRST, views.BuilderView, 1, ["exactly as baseline"]),
        ("L1-P1-T2", views.BuilderView, 0, [f"exactly as {FIRST}"]),
        (FIRST, views.DesignView, 0, ["responses:", "48 and 48", "groups:", "4 and 16"]),
        (FIRST, views.FindingsView, 0, ["responses/9999' is not a record"]),
        (FIRST, views.FindingsView, 1, ["'baseline/overview/score' is not a record in your view"]),
        (FIRST, views.FindingsView, 2, ["you quoted 99.5"]),
        (FIRST, views.PlanSummaryView, 0, ["`supported` needs the interval"]),
        (FIRST, views.RunSummaryView, 0, ["'M7.7'", "'L5-P5-T5'"]),
        ("L1-P2", views.CoordinatorView, 0, ["had this Plan's audit"]),
        ("L1-P2", views.ReviewerView, 0, ["'L1-P9-T1' is outside your scope", "'x/y/z'"]),
    ],
)
def test_a_rejected_delivery_goes_back_with_all_its_faults(run, agent, subject, view, turn, named):
    for words in named:
        assert words in agent.sent_back[subject, view][turn]


def test_only_the_mended_deliveries_change_state(run, history):
    assert history.plan_of(FIRST).plan == GOOD_PLAN.plan
    assert "It is so." not in history.analysis(FIRST).model_dump_json()
    assert run.summary.trials[0].hypothesis != "supported"
    assert "It works." not in history.run_memory().model_dump_json()
    assert run.audit() == []


def test_a_delivery_goes_back_three_times_and_then_its_plan_is_lost(run, agent, history):
    assert len(agent.sent_back["L1-P5", views.CoordinatorView]) == 3
    assert "exactly one of" in history.store.need(ev.PlanAbandoned, "L1-P5").reason
    assert [entry.id for entry in history.catalog()] == ["L1-P1", "L1-P2", "L1-P3", "L1-P4"]
    assert run.summary.state == "finished"


def test_the_builder_revises_twice_after_seeing_what_its_draft_does(agent, history):
    shown = agent.views(FIRST, views.RevisionView)
    assert [view.draft.source for view in shown] == [shaped(0.05), shaped(0.07)]
    assert all("mixed:" in view.realization.report for view in shown)
    assert history.strategy(FIRST).source == shaped(0.06)
    assert history.store.need(ev.EvidencePackaged, FIRST).strategy == blind(shaped(0.06))


def test_each_relation_sets_its_comparator(run, history):
    best_of_first = max((FIRST, "L1-P1-T2"), key=lambda trial: history.score(trial).rank(history.order))
    assert [(trial.id, trial.relation, trial.comparator) for trial in run.summary.trials] == [
        (FIRST, "new", "baseline"),
        ("L1-P1-T2", "new", "baseline"),
        ("L1-P2-T1", "revisit", best_of_first),
        ("L1-P3-T1", "contradict", "L1-P2-T1"),
        ("L1-P4-T1", "combine", "L1-P3-T1"),
    ]
    for trial in run.summary.trials:
        assert trial.delta.value == pytest.approx(trial.average - history.score(trial.comparator).average)
        assert trial.delta.covers == "sampling_only"


def test_a_plan_freezes_the_best_so_far_as_its_target_and_only_a_higher_score_leads(run, history):
    best = "baseline"
    for trial in run.summary.trials:
        if trial.id.endswith("-T1"):
            assert history.store.need(ev.Adjudicated, trial.id).outcome.against_target.against == best
        leads = history.score(trial.id).rank(history.order) > history.score(best).rank(history.order)
        assert trial.portfolio == ("new_best" if leads else "not_new_best")
        assert (history.audit(trial.id) is not None) == leads
        best = trial.id if leads else best


def test_a_plans_next_trial_starts_from_what_its_last_one_published(agent, history):
    frozen = history.store.need(ev.TrialFrozen, "L1-P1-T2")
    assert (frozen.plan_memory_version, frozen.run_memory_version) == (1, 1)
    (view,) = agent.views("L1-P1-T2", views.BuilderView)
    assert [earlier.outcome.trial for earlier in view.memory.trials] == [FIRST]
    assert [source.trial for source in view.sources] == ["baseline", FIRST]
    assert (history.plan_memory("L1-P1").version, history.run_memory().version) == (2, 5)


def test_a_coordinator_reads_the_audit_that_it_asked_for_before_it_plans(run, agent):
    asking, planning = agent.views("L1-P2", views.CoordinatorView)
    assert [entry.scope for entry in planning.audits if entry not in asking.audits] == [REQUEST.audit.trials]


def test_a_label_outside_the_rubric_is_kept_as_a_failed_row(run, agent):
    findings = next(each for each in agent.assignments if each.view in agent.views(FIRST, views.FindingsView))
    rows = findings.evidence.table(f"{FIRST}/labels").values()
    assert sorted(row["table"] for row in rows if row["status"] == "failed") == ["groups", "responses"]
    assert len(rows) == 48 + 4
    assert "perhaps" not in str(rows)


def test_a_strategy_that_names_an_unknown_move_goes_back(quick):
    drafts = [strategy(shaped(0.05), moves=choices(magic=1)), strategy(shaped(0.05), moves=choices(brevity=0.4))]
    agent = Scripted({(FIRST, views.BuilderView): drafts})
    assert quick.run(agents=agent.roles).summary.trials[0].status == "builder_failed"
    assert ["moves" in faults for faults in agent.sent_back[FIRST, views.BuilderView]] == [True, True]


def test_a_strategy_nested_too_deeply_to_blind_does_not_end_the_run(quick):
    deep = strategy(f"TOTAL = {' + '.join(['1'] * 600)}\n{shaped(0.05)}")
    assert quick.run(agents=Scripted({(FIRST, views.BuilderView): [deep]}).roles).summary.state == "finished"


def test_a_label_called_failed_is_refused_or_counted_rightly(quick):
    def design(assignment):
        content = honest(assignment)
        content["reviews"][0]["criteria"] = [{"id": "check", "question": "Is it?", "labels": ["passed", "failed"]}]
        return content

    def labels(assignment):
        return {"labels": {record: {"check": "failed"} for record in assignment.view.records}}

    script = {("baseline", views.DesignView): [design, honest], ("baseline", views.LabellingView): [labels]}
    agent = Scripted(script | {("L1-P1", views.CoordinatorView): []})
    quick.run(agents=agent.roles)
    counts = agent.assignments[-1].evidence.record("baseline/label_counts/check")
    assert agent.sent_back["baseline", views.DesignView] or counts["failed"] == 48
