"""Markers are planted where a role may not look, and sought in every view and in every table that a view can read."""

import json

import pytest

from ade.harness.evidence import blind
from ade.records import events as ev
from ade.records import views
from ade.records.config import ROLES
from tests.support.agents import Scripted, honest, proposal, shaped, strategy
from tests.support.runs import HELD_OUT_MARKER, history_of

PLAN, COMMENT, DOCSTRING, RATIONALE, MEMORY, CODE = (
    f"{name}_MARKER" for name in ("PLAN", "COMMENT", "DOCSTRING", "RATIONALE", "MEMORY", "CODE")
)
BLIND_ROLES = {"analyzer", "review_worker"}


def marked_strategy(weight):
    source = f'"""{DOCSTRING}"""\n{CODE} = 1  # {COMMENT}\n' + shaped(weight, f'"""{DOCSTRING}"""')
    return strategy(source, inherits=RATIONALE, changes=RATIONALE)


@pytest.fixture(scope="module")
def agent():
    texts = dict.fromkeys(("title", "hypothesis", "mechanism", "intervention"), PLAN)
    lists = {name: [PLAN] for name in ("expected_observations", "rejection_conditions", "controls", "rivals")}
    return Scripted(
        {
            ("L1-P1", views.CoordinatorView): [proposal(**texts, **lists)],
            ("L1-P1-T1", views.BuilderView): [marked_strategy(0.05)],
            ("L1-P1-T1", views.RunSummaryView): [lambda assignment: honest(assignment) | {"overview": MEMORY}],
            ("L1-P2", views.CoordinatorView): [proposal(relation="revisit", sources=["L1-P1"], **texts, **lists)],
            ("L1-P2-T1", views.BuilderView): [marked_strategy(0.1)],
        }
    )


@pytest.fixture(scope="module")
def run(quick, agent):
    return quick.run(agents=agent.roles, plans=2, confirm={"enabled": True, "seeds": None})


def readable(assignment):
    tables = [assignment.evidence.table(table.id) for table in assignment.view.tables]
    return assignment.view.model_dump_json() + json.dumps(tables)


@pytest.fixture(scope="module")
def who_sees(run, agent):
    seen = [(assignment.view.role, readable(assignment)) for assignment in agent.assignments]
    assert {role for role, _ in seen} == set(ROLES)
    return lambda marker: {role for role, text in seen if marker in text}


@pytest.mark.parametrize("marker", [PLAN, COMMENT, DOCSTRING, RATIONALE, MEMORY])
def test_the_analysis_never_learns_what_was_intended(who_sees, marker):
    assert "coordinator" in who_sees(marker)
    assert not who_sees(marker) & BLIND_ROLES


def test_the_analyzer_does_see_the_code(who_sees):
    assert who_sees(CODE) & BLIND_ROLES == {"analyzer"}


def test_the_analyzer_can_read_no_comparator(run, agent):
    second = [each for each in agent.assignments if each.view.subject == "L1-P2-T1" and each.view.role in BLIND_ROLES]
    assert len(second) == 4
    for assignment in second:
        assert "L1-P1" not in readable(assignment)
        assert assignment.evidence.table("baseline/responses") == assignment.evidence.table("L1-P1-T1/responses") == {}


def test_no_role_sees_anything_held_out(quick, run, who_sees):
    history = history_of(run.folder)
    scored = history.store.need(ev.HeldOutEvaluated, "baseline/s0/test")
    assert HELD_OUT_MARKER in history.store.files.get(scored.responses).decode()
    in_loop = json.loads(history.store.files.get(history.started.in_loop.blob))[0]["text"]
    assert "analyzer" in who_sees(in_loop)
    for secret in (HELD_OUT_MARKER, *(problem.text for problem in quick.held_out)):
        assert not who_sees(secret)
        assert not any(secret in page.read_text() for page in (run.folder / "memory").iterdir())


def test_no_role_is_asked_anything_once_the_held_out_sets_are_open(run):
    kinds = [type(entry.event) for entry in history_of(run.folder).store.log]
    assert not {ev.ViewShown, ev.RunMemoryPublished, ev.Adjudicated} & set(kinds[kinds.index(ev.HeldOutEvaluated) :])


def test_blinding_removes_remarks_at_any_depth_and_keeps_behaviour():
    source = """
class Shaper:
    "secret"
    async def later(self):
        "secret"
def value(flag):
    try:
        "secret"
    except ValueError:
        f"secret {flag}"
    else:
        "secret"
    return "# kept" if flag else 0  # secret
"""
    names = {}
    exec(blind(source), names)
    assert "secret" not in blind(source)
    assert names["value"](True) == "# kept"
