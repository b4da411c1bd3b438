"""Opens the grader that the settings name."""

from ade.records.recipe import Scoring
from ade.scoring.choice_grader import ChoiceGrader
from ade.scoring.code_grader import CodeGrader
from ade.scoring.custom_grader import CustomGrader
from ade.scoring.grades import Grade, Grader
from ade.scoring.judge import Judge
from ade.scoring.judge_grader import JudgeGrader
from ade.scoring.math_grader import MathGrader
from ade.scoring.text_graders import ExactGrader, JsonGrader

__all__ = ["Grade", "Grader", "open_grader"]


def open_grader(scoring: Scoring, judge: Judge | None = None) -> Grader:
    """Only the `judge` kind uses `judge`, which the caller opens, bills and closes."""
    if scoring.grader.kind == "judge":
        return JudgeGrader(scoring, judge)
    if scoring.grader.kind == "exact":
        return ExactGrader()
    if scoring.grader.kind == "json":
        return JsonGrader()
    if scoring.grader.kind == "choice":
        return ChoiceGrader()
    if scoring.grader.kind == "custom":
        return CustomGrader(scoring)
    if scoring.grader.kind == "code":
        return CodeGrader(scoring.sandbox)
    return MathGrader(scoring.grader.timeout_s)
