"""Lane 2 is held in its first Trial until lane 1 has published both of its own."""

import threading

import pytest

from ade.orchestrator.watcher import Watcher
from ade.records import views
from tests.support.agents import Scripted, choices, honest, proposal
from tests.support.runs import history_of

PATIENCE_S = 300
SLOW_PLAN = proposal(choices(brevity=0.5), intervention="Prefer short answers.")


class Standings(Watcher):
    def __init__(self):
        self.two_published = threading.Event()

    def standing(self, summary, seconds_left):
        if summary.run_memory_version == 2:
            self.two_published.set()


@pytest.fixture(scope="module")
def lanes(quick):
    building, standings = threading.Event(), Standings()

    def slow_build(assignment):
        building.set()
        assert standings.two_published.wait(PATIENCE_S), "Lane 1 waited for lane 2."
        return honest(assignment)

    def same_words(_):
        assert building.wait(PATIENCE_S), "Lane 2 waited for lane 1."
        return proposal(intervention="prefer  SHORT answers.")

    agent = Scripted(
        {
            ("L2-P1", views.CoordinatorView): [SLOW_PLAN],
            ("L2-P1-T1", views.BuilderView): [slow_build],
            ("L2-P2", views.CoordinatorView): [],
            ("L1-P1", views.CoordinatorView): [
                same_words,
                proposal(choices(brevity=0.5)),
                proposal(choices(brevity=1), "revisit", ["L2-P1"]),
                proposal(choices(rarity=0.5)),
            ],
        }
    )
    return quick.run(agents=agent.roles, watcher=standings, lanes=2, plans=2), agent


def test_a_lane_never_waits_for_another(lanes):
    run, _ = lanes
    assert history_of(run.folder).published() == ["baseline", "L1-P1-T1", "L1-P2-T1", "L2-P1-T1"]
    assert run.audit() == []


def test_a_running_plan_can_be_neither_repeated_nor_built_on(lanes):
    same_words, same_moves, built_on = lanes[1].sent_back["L1-P1", views.CoordinatorView]
    assert "repeats L2-P1" in same_words
    assert "repeats L2-P1" in same_moves
    assert "L2-P1 is still running" in built_on


def test_a_coordinator_sees_the_other_lanes_plans_and_only_published_results(lanes):
    early, late = (lanes[1].views(plan, views.CoordinatorView)[0] for plan in ("L1-P2", "L2-P2"))
    assert [(entry.id, entry.finished) for entry in early.catalog] == [("L2-P1", False), ("L1-P1", True)]
    assert set(early.analyses) == {"baseline", "L1-P1-T1"}
    assert late.memory.version == 3
