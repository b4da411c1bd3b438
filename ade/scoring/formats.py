"""What each kind of grader expects a response to look like."""

from ade.records.problems import Problem
from ade.records.recipe import GraderKind
from ade.scoring.answers import extract_answer, visible_text
from ade.scoring.code_text import extract_code
from ade.scoring.judge_grader import Standard
from ade.scoring.text_graders import find_object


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
