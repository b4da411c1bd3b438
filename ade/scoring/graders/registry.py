"""Each kind of grader: what it expects a response to look like, and opening the one that the settings name."""

from ade.records.problems import Problem
from ade.records.recipe import GraderKind, Scoring
from ade.scoring.graders.answers import extract_answer, visible_text
from ade.scoring.graders.choice import ChoiceGrader
from ade.scoring.graders.code import CodeGrader
from ade.scoring.graders.code_blocks import extract_code
from ade.scoring.graders.custom import CustomGrader
from ade.scoring.graders.environment import EnvironmentGrader
from ade.scoring.graders.grades import Grade, Grader
from ade.scoring.graders.judged import JudgeGrader, Standard
from ade.scoring.graders.math import MathGrader
from ade.scoring.graders.text import ExactGrader, JsonGrader, find_object
from ade.scoring.judge.judges import Judge


def reference_response(problem: Problem, grader: GraderKind) -> str | None:
    """The plainest response that the grader should accept. Tests, or criteria alone, give none away."""
    match grader:
        case "math":
            return rf"\boxed{{{problem.answer}}}"
        case "choice":
            return f"Answer: {problem.answer}"
        case "code":
            return problem.solution
        case "judge":
            return Standard.model_validate_json(problem.answer).reference
        case "custom":
            return problem.solution or problem.answer or None
        case "exact" | "json":
            return problem.answer
        case "environment":
            return None


def training_target(problem: Problem, grader: GraderKind) -> str | None:
    """The response to teach: the worked solution, unless the grader takes nothing but the bare answer."""
    return (problem.solution if grader != "exact" else None) or reference_response(problem, grader)


def is_readable(response: str, grader: GraderKind) -> bool | None:
    """Whether the grader would find an answer in it. None for a grader that reads any text."""
    match grader:
        case "math":
            return extract_answer(response) is not None
        case "code":
            return extract_code(response) is not None
        case "json":
            return find_object(visible_text(response)) is not None
    return None


__all__ = ["Grade", "Grader", "open_grader"]


def open_grader(scoring: Scoring, judge: Judge | None = None) -> Grader:
    """Only the `judge` kind uses `judge`, which the caller opens, bills and closes."""
    match scoring.grader.kind:
        case "judge":
            return JudgeGrader(scoring, judge)
        case "environment":
            return EnvironmentGrader()
        case "exact":
            return ExactGrader()
        case "json":
            return JsonGrader()
        case "choice":
            return ChoiceGrader()
        case "custom":
            return CustomGrader(scoring)
        case "code":
            return CodeGrader(scoring.sandbox)
        case "math":
            return MathGrader(scoring.grader.timeout_s)
