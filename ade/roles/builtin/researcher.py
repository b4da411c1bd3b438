"""The built-in researcher as an agent: it hands each view to the part that plays that role."""

from collections.abc import Iterator
from dataclasses import dataclass

from ade.errors import DeliveryFailed
from ade.records import views
from ade.records.base import Record
from ade.records.deliveries import Revision
from ade.roles.agent import Assignment, Deliveries
from ade.roles.builtin import analyzer, builder, coordinator, reviewer, summarizers
from ade.tasks.playbook import Playbook, diagnostics_of


@dataclass(frozen=True)
class BuiltinResearcher:
    playbook: Playbook | None

    def work(self, assignment: Assignment) -> Deliveries:
        for content in self._answers(assignment):
            yield assignment.delivery(content)

    def _answers(self, assignment: Assignment) -> Iterator[Record]:
        """The best answer first, then the next best for as long as they are rejected."""
        evidence, diagnostics = assignment.evidence, diagnostics_of(self.playbook)
        match assignment.view:
            case views.CoordinatorView() as view if self.playbook:
                yield from coordinator.proposals(view, evidence, self.playbook)
            case views.RevisionView():
                yield Revision(strategy=None)
            case views.BuilderView() as view if self.playbook:
                yield from builder.strategies(view, self.playbook)
            case views.DesignView() as view:
                yield analyzer.design(view, diagnostics)
            case views.LabellingView() as view:
                yield analyzer.labels(view, diagnostics)
            case views.FindingsView() as view:
                yield analyzer.findings(view, evidence, diagnostics)
            case views.ReviewerView() as view:
                yield reviewer.audit(view, evidence, diagnostics)
            case views.PlanSummaryView() as view:
                yield summarizers.plan_summary(view)
            case views.RunSummaryView() as view:
                yield summarizers.run_summary(view)
            case view:
                raise DeliveryFailed(f"The built-in researcher needs a playbook to be the {view.role}.")
