"""What each role returns. The field descriptions are written for the agents that fill them in."""

from typing import Annotated, Literal

from pydantic import Field, JsonValue, StringConstraints

from ade.records.base import Record
from ade.records.config import Role
from ade.records.evidence import Citation
from ade.records.problems import Metric
from ade.records.verdicts import Change, Hypothesis

Line = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=120)]
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=2000)]
Name = Annotated[str, StringConstraints(pattern=r"^[a-z][a-z0-9_]{0,39}$")]
Relation = Literal["new", "revisit", "contradict", "combine"]
Expectation = Literal["improve", "no_regression", "diagnostic"]
LessonKind = Literal["works", "dead_end", "bounded", "open", "caution", "observation"]


class Delivery(Record):
    """An agent's answer, stamped with what it answers. Nothing in it is trusted until it is admitted."""

    role: Role
    subject: str
    view: str
    content: JsonValue


class MoveChoice(Record):
    move: str
    value: float


class Expectations(Record):
    average: Expectation
    pass_: Expectation = Field(alias="pass")

    def of(self, metric: Metric) -> Expectation:
        return self.average if metric == "average" else self.pass_


class Prediction(Record):
    measure: str = Field(description="One of the view's diagnostics, or TABLE.FIELD for the mean of a number or flag.")
    change: Change = Field(description="Against the comparator.")


class Plan(Record):
    title: Line
    hypothesis: Text = Field(description="A claim that this Plan's result could show to be false.")
    mechanism: Text = Field(description="Why the intervention should have that effect.")
    intervention: Text = Field(description="What the strategy must do, precisely enough to be built.")
    expected_observations: tuple[Text, ...] = Field(min_length=1, max_length=8)
    rejection_conditions: tuple[Text, ...] = Field(min_length=1, max_length=8)
    controls: tuple[Text, ...] = Field(min_length=1, max_length=8, description="What stays as in the comparator.")
    motivation: tuple[str, ...] = Field(description="Ids of the lessons, findings or records that motivate it.")
    rivals: tuple[Text, ...] = Field(min_length=1, max_length=8, description="Rival explanations that it separates.")
    expectations: Expectations
    predictions: tuple[Prediction, ...] = Field(default=(), max_length=8, description="The harness tests these.")
    relation: Relation
    sources: tuple[str, ...] = Field(default=(), description="Ids of finished Plans; the first sets the comparator.")
    trials: int = Field(default=1, gt=0, description="Strategies to try in turn.")
    moves: tuple[MoveChoice, ...] = Field(default=(), description="Only when the view lists playbook moves.")


class AuditRequest(Record):
    trials: tuple[str, ...] = Field(min_length=1, description="Ids of finished Trials.")
    question: Text


class Proposal(Record):
    """Exactly one of the three: a Plan, or a request for an audit or a replication to see before planning."""

    plan: Plan | None = None
    audit: AuditRequest | None = None
    replicate: str | None = Field(default=None, description="The id of a Trial that the view offers to replicate.")


class Strategy(Record):
    source: str = Field(min_length=1, max_length=100_000, description="The whole Python file.")
    inherits: Text = Field(description="What it keeps from the source strategies or the baseline.")
    changes: Text = Field(description="What it does differently, and why that tests the Plan.")
    moves: tuple[MoveChoice, ...] = Field(default=(), description="Only for strategies written from a playbook.")


class Revision(Record):
    strategy: Strategy | None = Field(description="A better strategy, or null to keep the draft.")


class Criterion(Record):
    id: Name
    question: Text = Field(description="Answerable from one record alone.")
    labels: tuple[Name, ...] = Field(min_length=2, max_length=8)


class TableReview(Record):
    table: str = Field(description="A table's name, such as `responses`.")
    records: tuple[str, ...] = Field(default=(), description="Ids of records that must be labelled.")
    sample: int = Field(default=0, ge=0, description="How many further records to draw at random.")
    criteria: tuple[Criterion, ...] = Field(min_length=1, max_length=12)


class ReviewDesign(Record):
    question: Text
    reviews: tuple[TableReview, ...] = Field(min_length=1)


class Labels(Record):
    labels: dict[str, dict[str, str]] = Field(description="For each record id, a label for each criterion id.")


class Finding(Record):
    claim: Text
    citations: tuple[Citation, ...] = Field(min_length=1, max_length=12)


class Analysis(Record):
    findings: tuple[Finding, ...] = Field(min_length=1, max_length=16)
    limits: tuple[Text, ...] = Field(default=(), max_length=8, description="What this evidence cannot show.")


class AuditItem(Record):
    trial: str
    text: Text
    citations: tuple[Citation, ...] = Field(default=(), max_length=12)


class Audit(Record):
    summary: Text
    supported: tuple[AuditItem, ...] = Field(default=(), description="Claims that the primary evidence bears out.")
    uncertain: tuple[AuditItem, ...] = Field(default=(), description="Claims that it leaves open.")
    violations: tuple[AuditItem, ...] = Field(default=(), description="Faults that make a Trial unsafe to build on.")
    regressions: tuple[AuditItem, ...] = Field(default=(), description="What got worse.")
    missing_comparisons: tuple[AuditItem, ...] = ()
    next_steps: tuple[Text, ...] = Field(default=(), max_length=8)

    @property
    def items(self) -> tuple[AuditItem, ...]:
        return self.supported + self.uncertain + self.violations + self.regressions + self.missing_comparisons


class Lesson(Record):
    kind: LessonKind
    text: Text = Field(description="Stands alone: what was tried and seen. ADE adds each Trial's effect on the score.")
    trials: tuple[str, ...] = Field(description="Ids of the Trials that it rests on.")


class PlanSummary(Record):
    hypothesis: Hypothesis
    reasoning: Text = Field(description="The commitment against the outcome, expectation by expectation.")
    lessons: tuple[Lesson, ...] = Field(min_length=1, max_length=6)
    next_steps: tuple[Text, ...] = Field(default=(), max_length=6)


class RunSummary(Record):
    overview: Text = Field(description="Where the research stands now.")
    add: tuple[Lesson, ...] = Field(max_length=6)
    retire: tuple[str, ...] = Field(default=(), description="Ids of lessons that the added ones replace.")
