"""The agent behind `ade try`: its one Plan is to train the user's own strategy."""

from dataclasses import dataclass

from ade.records import views
from ade.records.base import Record
from ade.records.deliveries import Expectations, Plan, Proposal, Revision, Strategy
from ade.roles.agent import Assignment, Deliveries


@dataclass(frozen=True)
class GivenStrategy:
    source: str

    def work(self, assignment: Assignment) -> Deliveries:
        yield assignment.delivery(self._answer(assignment.view))

    def _answer(self, view: views.View) -> Record:
        if isinstance(view, views.RevisionView):
            return Revision(strategy=None)
        if not isinstance(view, views.CoordinatorView):
            return Strategy(source=self.source, inherits="Not stated.", changes="The strategy given to `ade try`.")
        first, second = view.task.order
        plan = Plan(
            title="Your strategy",
            hypothesis=f"The given strategy raises {first.capitalize()} above the baseline's.",
            mechanism="Not stated.",
            intervention="Train with the file given to `ade try`, unchanged.",
            expected_observations=("An interval above zero against the baseline.",),
            rejection_conditions=("An interval below zero against the baseline.",),
            controls=("The model, data, recipe, training seed and evaluation of the baseline.",),
            motivation=(),
            rivals=("Any difference is seed and sampling noise.",),
            expectations=Expectations.model_validate({first: "improve", second: "no_regression"}),
            relation="new",
        )
        return Proposal(plan=plan)
