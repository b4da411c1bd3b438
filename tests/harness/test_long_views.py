"""A long Run's views keep a bounded catalog, and lose nothing by it."""

import pytest

from ade.harness import views as view_parts
from ade.records import views
from ade.roles.prompting.tables import ViewTables
from tests.support.agents import Scripted, choices, proposal
from tests.support.runs import history_of


@pytest.mark.integration
def test_earlier_plans_leave_the_catalog_and_can_still_be_read_cited_audited_and_built_on(quick, monkeypatch):
    for name, size in (("BEST", 0), ("LATEST", 1), ("PAGE", 1)):
        monkeypatch.setattr(view_parts, name, size)
    building_on = proposal(choices(rarity=1.0, brevity=0.25), "revisit", ["L1-P1"], motivation=["L1-P1-T1/F1"])
    asking = {"audit": {"trials": ["L1-P1-T1"], "question": "Is it sound?"}}
    agent = Scripted(
        {("L1-P3", views.CoordinatorView): [lambda each: asking if each.view.may_request_audit else building_on]}
    )
    run = quick.run(agents=agent.roles, plans=3)

    assert not agent.sent_back
    assert run.summary.trials[-1].comparator == "L1-P1-T1"
    *_, assignment = (each for each in agent.assignments if each.view.subject == "L1-P3")
    view, view_tables = assignment.view, ViewTables(assignment.view, assignment.evidence)
    assert [entry.id for entry in view.catalog] == ["L1-P2"]
    assert list(view.archived) == ["L1-P1"]
    assert "L1-P3" in [audit.id for audit in view.audits]
    assert list(view_tables.table("plans")) == ["L1-P1", "L1-P2"]
    source = history_of(run.folder).strategy("L1-P1-T1").source
    assert view_tables.table("trials")["L1-P1-T1"]["strategy"]["source"] == source
    assert "L1-P1-T1/F1" in view_tables.table("findings")
    assert run.audit() == []
