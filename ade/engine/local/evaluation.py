"""Sampling and grading an evaluation."""

from collections.abc import Callable

from ade.engine.common.playing import MOST_LOST_IN_EVALUATION, require_most
from ade.engine.common.prompts import Prompter
from ade.engine.common.responses import Written, graded
from ade.engine.local.episodes import Samplers
from ade.engine.local.policy import Policy
from ade.records.jobs import Evaluation
from ade.records.problems import Response
from ade.scoring.graders.grades import Grader


def evaluate(
    samplers: Samplers,
    policy: Policy,
    prompter: Prompter,
    grader: Grader,
    evaluation: Evaluation,
    on_done: Callable[[int], None] = lambda done: None,
) -> tuple[Response, ...]:
    def sample() -> list[list[Written]]:
        sampler = samplers.of(policy, evaluation.decoding)
        groups = sampler.sample(prompter.asking(evaluation.problems), evaluation.samples, evaluation.seed, on_done)
        require_most([each.episode for group in groups for each in group], MOST_LOST_IN_EVALUATION, samplers.scoring)
        return [
            [Written(each.text, len(each.exchange.response), each.truncated, each.episode) for each in group]
            for group in groups
        ]

    return graded(grader, evaluation.problems, sample)
