"""Sampling and grading an evaluation."""

from collections.abc import Callable

from ade.engine.common.prompts import Prompter
from ade.engine.common.responses import Written, graded
from ade.engine.local.models import LoadedModel
from ade.engine.local.policy import Policy
from ade.engine.local.sampler import Sampler
from ade.records.jobs import Evaluation
from ade.records.problems import Response
from ade.scoring.graders.registry import Grader


def evaluate(
    model: LoadedModel,
    policy: Policy,
    prompter: Prompter,
    grader: Grader,
    evaluation: Evaluation,
    on_done: Callable[[int], None] = lambda done: None,
) -> tuple[Response, ...]:
    def sample() -> list[list[Written]]:
        prompts = prompter.prompts([problem.text for problem in evaluation.problems])
        sampler = Sampler(model, policy, evaluation.decoding)
        return [
            [Written(each.text, len(each.exchange.response), each.truncated) for each in group]
            for group in sampler.sample(prompts, evaluation.samples, evaluation.seed, on_done)
        ]

    return graded(grader, evaluation.problems, sample)
