"""What a mode removes is in no view, whoever plays the roles."""

import json

import pytest

from ade.errors import InputError
from ade.harness.invariants import mode_faults
from ade.memory.history import History
from ade.memory.store import Store
from ade.orchestrator.agent_settings import check_agent_specs
from ade.records import events as ev
from ade.records import views
from ade.records.config import MODES
from ade.roles.prompting.excerpts import Room
from ade.roles.prompting.prompts import Prompts, prompt_sources
from ade.roles.prompting.schemas import delivery_schema
from ade.roles.prompting.tables import ViewTables
from tests.support.agents import Scripted, honest, proposal
from tests.support.runs import history_of

REDUCED = [mode for mode in MODES if mode != "ade"]
SEARCHING = {"coordinator", "builder"}


def noting(text):
    return lambda assignment: honest(assignment) | {"notes": text}


SCRIPTS = {
    "unified": {
        ("baseline", views.FindingsView): [noting("FIRST_NOTE")],
        ("L1-P1", views.CoordinatorView): [
            lambda assignment: proposal(sources=["L9-P9"]).model_dump(mode="json") | {"notes": "REJECTED_NOTE"},
            noting("SECOND_NOTE"),
        ],
    },
    "independent": {
        ("L1-P1", views.CoordinatorView): [proposal()],
        ("L1-P2", views.CoordinatorView): [proposal(relation="revisit", sources=["L1-P1"]), proposal()],
    },
}


@pytest.fixture(scope="module")
def played(quick):
    agents = {mode: Scripted(SCRIPTS.get(mode)) for mode in REDUCED}
    return {
        mode: (quick.run(agents=agent.roles, mode=mode, plans=2, reuse="all"), agent) for mode, agent in agents.items()
    }


def prompt(assignment, mode, access="tools"):
    view_tables, schema = (
        ViewTables(assignment.view, assignment.evidence),
        delivery_schema(assignment.view, assignment.shape),
    )
    rendered = Prompts(prompt_sources(None), 2000, mode).render(view_tables, schema, access, Room())
    return f"{rendered.system}\n{rendered.view}\n{json.dumps(schema)}"


def second_plan(agent):
    return next(each for each in agent.assignments if each.view.subject == "L1-P2")


@pytest.mark.parametrize("mode", REDUCED)
def test_every_mode_ends_sound_with_one_memory_version_for_each_trial(played, mode):
    run, agent = played[mode]
    assert [trial.status for trial in run.summary.trials] == ["scored", "scored"]
    assert run.summary.run_memory_version == 2
    assert run.audit() == []
    assert agent.assignments
    for assignment in agent.assignments:
        told = prompt(assignment, mode, access="files")
        if assignment.view.role == "coordinator":
            assert ("a Reviewer audits" in told) == MODES[mode].audits
            assert "No `audit` can be asked for" in told


@pytest.mark.parametrize(
    ("mode", "roles"),
    [
        ("outcome-only", SEARCHING),
        ("raw-evidence", SEARCHING),
        ("unified", SEARCHING | {"analyzer", "review_worker"}),
    ],
)
def test_a_role_that_the_mode_lacks_is_never_asked(played, mode, roles):
    assert {each.view.role for each in played[mode][1].assignments} == roles


def test_an_independent_candidate_hears_nothing_of_another_not_even_by_a_refusal(played):
    run, agent = played["independent"]
    later = [each for each in agent.assignments if each.view.role in SEARCHING and "P2" in each.view.subject]
    assert {each.view.role for each in later} == SEARCHING
    for assignment in later:
        assert "L1-P1" not in assignment.view.model_dump_json()
    assert "The catalog has: none yet" in agent.sent_back["L1-P2", views.CoordinatorView][0]
    history = history_of(run.folder)
    assert history.strategy("L1-P1-T1").source == history.strategy("L1-P2-T1").source
    assert second_plan(agent).evidence.record("baseline/responses/0")


def test_the_built_in_researchers_independent_candidates_differ_by_seed(played):
    assignment = second_plan(played["independent"][1])

    def moves(seed):
        view = assignment.view.model_copy(update={"seed": seed})
        return json.dumps(honest(type(assignment)(view, assignment.evidence, assignment.shape, None))["plan"]["moves"])

    assert moves(0) == moves(0)
    assert len({moves(seed) for seed in range(10)}) >= 9


def test_only_raw_evidence_opens_the_packages_and_both_remember_the_scores(played):
    for mode, readable in (("outcome-only", False), ("raw-evidence", True)):
        run, agent = played[mode]
        assignment = second_plan(agent)
        assert (assignment.evidence.record("L1-P1-T1/responses/0") is not None) == readable
        assert not assignment.view.analyses
        assert not assignment.view.may_request_audit
        (lesson,) = assignment.view.memory.lessons
        assert f"{run.summary.trials[0].delta_baseline} against baseline on 1 seed" in prompt(assignment, mode)
        assert lesson.effects[0].delta == run.summary.trials[0].delta_baseline
        assert "summary is unavailable" not in prompt(assignment, mode)


def test_a_continuing_agent_has_its_admitted_notes_and_no_other_memory(played):
    _, agent = played["unified"]
    notes = {(each.view.subject, type(each.view)): each.view.notes for each in agent.assignments}
    assert notes["baseline", views.DesignView] == ""
    assert notes["L1-P1", views.CoordinatorView] == "FIRST_NOTE"
    for kind in (views.BuilderView, views.RevisionView, views.DesignView, views.FindingsView):
        assert notes["L1-P1-T1", kind] == "SECOND_NOTE"
    assert notes["L1-P1-T1", views.LabellingView] is None
    later = second_plan(agent)
    assert (later.view.memory, later.view.analyses) == (None, {})
    for assignment in agent.assignments:
        if assignment.view.notes:
            assert assignment.view.notes in prompt(assignment, "unified")
            assert "notes" in delivery_schema(assignment.view, assignment.shape)["properties"]


@pytest.mark.parametrize(
    ("mode", "fault"),
    [
        ("independent", "L1-P2/plan holds other Plans"),
        ("outcome-only", "L1-P1/plan holds evidence"),
        ("raw-evidence", "is for the analyzer"),
        ("unified", "L1-P1/plan holds structured memory"),
    ],
)
def test_the_audit_finds_a_run_that_did_not_keep_to_its_mode(quick, sound_run, mode, fault):
    folder = quick.copy(sound_run)
    started, *rest = Store.open(folder).log
    claimed = started.event.model_copy(update={"config": started.event.config.model_copy(update={"mode": mode})})
    assert isinstance(claimed, ev.RunStarted)
    assert fault in "\n".join(mode_faults(History(Store.create(folder, claimed, *rest))))


@pytest.mark.parametrize(
    ("settings", "cure"),
    [
        ({"mode": "unified", "agents": {"builder": "openai:m"}}, "Name it with --agent"),
        ({"mode": "unified", "memory_from": "earlier"}, "Leave out --memory-from"),
        ({"mode": "independent", "trials_per_plan": 2}, "raise --plans"),
    ],
)
def test_settings_that_would_undo_a_mode_are_refused(quick, settings, cure):
    with pytest.raises(InputError, match=cure):
        check_agent_specs(quick.config(**settings))
