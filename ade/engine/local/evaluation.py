"""Sampling and grading an evaluation."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from ade.engine.local.models import LoadedModel
from ade.engine.local.policy import Policy
from ade.engine.local.prompts import Prompter
from ade.engine.local.sampler import Sampler
from ade.errors import JobFailed
from ade.records.jobs import Evaluation
from ade.records.problems import Response, Score
from ade.scoring.grader import Grader


def evaluate(
    model: LoadedModel,
    policy: Policy,
    prompter: Prompter,
    grader: Grader,
    evaluation: Evaluation,
    on_done: Callable[[int], None] = lambda done: None,
) -> tuple[Response, ...]:
    problems = evaluation.problems
    grader.check_canaries(problems)
    prompts = prompter.prompts([problem.text for problem in problems])
    groups = Sampler(model, policy, evaluation.decoding).sample(prompts, evaluation.samples, evaluation.seed, on_done)
    drawn = [
        (problem, number, sample)
        for problem, group in zip(problems, groups, strict=True)
        for number, sample in enumerate(group)
    ]
    grades = grader.grade([(problem, sample.text) for problem, _, sample in drawn])
    responses = []
    for (problem, number, sample), grade in zip(drawn, grades, strict=True):
        if grade.correct is None:
            message = f"The grader died on a response to {problem.id!r}, so this evaluation has no score. Run it again."
            raise JobFailed("crash", message)
        responses.append(
            Response(
                problem_id=problem.id,
                sample=number,
                text=sample.text,
                tokens=len(sample.exchange.response),
                truncated=sample.truncated,
                answer=grade.answer,
                correct=grade.correct,
            )
        )
    grader.check_canaries(problems)
    return tuple(responses)


def score_of(responses: Sequence[Response]) -> Score:
    """Every problem has as many samples as any other. Scores come from counts, so equal counts tie exactly."""
    solved: defaultdict[str, bool] = defaultdict(bool)
    for response in responses:
        solved[response.problem_id] |= response.correct
    correct = sum(response.correct for response in responses)
    return Score(average=100 * correct / len(responses), pass_=100 * sum(solved.values()) / len(solved))
