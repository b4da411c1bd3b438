"""The built-in researcher as an agent of open research: it hands each view to the part that plays that role."""

from ade.errors import DeliveryFailed
from ade.records.research.views import MainView, OpenReviewerView, WorkerView
from ade.research.builtin import main_agent, moves, reviewer
from ade.roles.agent import Assignment, Deliveries


class BuiltinOpenResearcher:
    def work(self, assignment: Assignment) -> Deliveries:
        match assignment.view:
            case MainView() as view if assignment.api:
                yield assignment.delivery(main_agent.turn(view, assignment.api))
            case WorkerView() as view if assignment.api:
                yield assignment.delivery(moves.work(view, assignment.api))
            case OpenReviewerView() as view if assignment.api:
                yield assignment.delivery(reviewer.report(view, assignment.evidence, assignment.api))
            case view:
                raise DeliveryFailed(f"Open research has no {view.role}.")
