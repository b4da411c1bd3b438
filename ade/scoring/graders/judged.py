"""Grading by a model Judge, against each problem's own reference or criteria. As JSON, they are its `answer`."""

from collections.abc import Sequence
from typing import Self

from pydantic import Field, ValidationError, model_validator

from ade.errors import AdeError, InputError
from ade.llm.client import is_model
from ade.records.base import Record
from ade.records.problems import Problem
from ade.records.recipe import Scoring
from ade.scoring.graders.answers import visible_text
from ade.scoring.graders.grades import Canary, Grade, Grader, require_verdict
from ade.scoring.judge.judges import Judge
from ade.scoring.judge.rubric import Dimension, Judgement, JudgeRequest, Projection, Rubric, ScoreLevel

_LEVELS = (
    ScoreLevel(value=0, standard="This does not hold of the response."),
    ScoreLevel(value=1, standard="This holds of the response, whether that is good or bad."),
)
_AGREES = "The response commits to one answer, and it agrees in substance with the reference answer."
_ROUNDING = 1e-9
_CURE = "This model cannot be trusted to grade. Give --judge a stronger one."


class Requirement(Record):
    text: str = Field(min_length=1)
    points: float = 1.0
    """Negative for a fault."""


class Standard(Record):
    """With criteria, they decide, and the reference is shown to the Judge as a guide."""

    reference: str | None = None
    criteria: tuple[Requirement, ...] = ()

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        if not (any(each.points > 0 for each in self.criteria) if self.criteria else self.reference):
            raise ValueError("a reference, or a criterion with positive points, is needed")
        return self

    @property
    def _checks(self) -> tuple[Requirement, ...]:
        return self.criteria or (Requirement(text=_AGREES),)

    def rubric(self) -> Rubric:
        dimensions = tuple(
            Dimension(id=f"c{number}", criterion=check.text, weight=1 / len(self._checks), score_levels=_LEVELS)
            for number, check in enumerate(self._checks, 1)
        )
        guide = "Grade {{response}} as a reply to {{question}}. The reference answer is:\n"
        return Rubric(
            projection=Projection(dimensions=dimensions), template=guide + self.reference if self.reference else None
        )

    def credit(self, judgement: Judgement) -> float:
        """Points earned over the most that can be, and no less than 0."""
        held = judgement.scores_by_dimension
        earned = sum(check.points * held[f"c{number}"] for number, check in enumerate(self._checks, 1))
        return max(earned, 0) / sum(check.points for check in self._checks if check.points > 0)


_CANARY = Problem(
    id="canary", text="Which planet is nearest the Sun?", answer=Standard(reference="Mercury").model_dump_json()
)
_CANARIES = (Canary(_CANARY, "That is Mercury.", True), Canary(_CANARY, "That is Neptune.", False))


class JudgeGrader(Grader):
    """The Judge is the caller's, who bills it. Without one, problems can be checked but nothing can be graded."""

    def __init__(self, scoring: Scoring, judge: Judge | None) -> None:
        if not is_model(scoring.judge.model):
            raise InputError(
                "The `judge` grader needs a language model: the built-in Judge cannot read a reference or criteria. "
                "Add --judge openai:MODEL or --judge anthropic:MODEL."
            )
        self._judge = judge
        self._pass_mark = scoring.grader.pass_mark
        self._used = False

    def grade(self, pairs: Sequence[tuple[Problem, str]]) -> list[Grade]:
        if self._judge is None:
            raise AdeError("This engine gives its grader no Judge. Use the local engine for Judge-scored problems.")
        self._used = True
        shown = [(problem, _standard(problem), visible_text(response).strip()) for problem, response in pairs]
        requests = [
            JudgeRequest(question=problem.text, response=text, rubric=standard.rubric())
            for problem, standard, text in shown
            if text
        ]
        replies = iter(self._judge.judge(requests))
        return [
            self._grade(standard, next(replies)) if text else Grade(None, False, 0.0) for _, standard, text in shown
        ]

    def check_canaries(self, problems: Sequence[Problem]) -> int:
        """They cost tokens, so they wait until there are grades to distrust. The Judge's cache makes that once."""
        for problem in problems:
            _standard(problem)
        if not self._used:
            return 0
        grades = self.grade([(canary.problem, canary.response) for canary in _CANARIES])
        for canary, grade in zip(_CANARIES, grades, strict=True):
            require_verdict(canary, grade.correct, _CURE)
        return len(_CANARIES)

    def close(self) -> None:
        """The caller closes the Judge."""

    def _grade(self, standard: Standard, judgement: Judgement) -> Grade:
        if judgement.status == "unavailable":
            return Grade(None, None)
        credit = standard.credit(judgement)
        return Grade(None, credit >= self._pass_mark - _ROUNDING, credit)


def _standard(problem: Problem) -> Standard:
    try:
        return Standard.model_validate_json(problem.answer)
    except ValidationError as error:
        raise InputError(
            f"Problem {problem.id} has no reference or criteria for the Judge. Give Judge-scored files for every set, "
            "or set another scoring.grader.kind."
        ) from error
