"""The jobs that both sides are given, and what each reports of them."""

import random
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple

from ade.experiment.training import evaluation_job
from ade.orchestrator.configuration import Layer, configure
from ade.records.config import RunConfig
from ade.records.jobs import EvalJob, GrpoJob, SftJob
from ade.records.problems import Problem
from ade.records.recipe import Prompting
from ade.tasks.registry import find_task
from ade.tasks.run_data import run_data
from ade.tasks.task import Profile, locate_model

Work = GrpoJob | SftJob | EvalJob


class Done(NamedTuple):
    seconds: float
    """Of one GRPO step, one epoch or the evaluation. Loading and saving are left out."""
    tokens: float
    """The mean length of a response, which shows that both sides did as much."""


class Size(NamedTuple):
    steps: int
    prompts_per_step: int
    trajectories: int
    problems: int


SIZES = {
    "tiny": Size(steps=20, prompts_per_step=16, trajectories=384, problems=500),
    "small": Size(steps=1, prompts_per_step=2, trajectories=16, problems=12),
}
"""`tiny` is as in a Run. `small` is cut down, because the peer takes minutes for a whole step on a CPU."""


def _setting(task_name: str, profile: str) -> tuple[RunConfig, Profile]:
    task = find_task(task_name)
    return configure(task, [Layer("The benchmark", {"profile": profile})]), task.profiles[profile]


def grpo(profile: str, lora_rank: int | None = None) -> GrpoJob:
    (config, source), size = _setting("reward-math", profile), SIZES[profile]
    width = size.prompts_per_step
    problems = random.Random(0).sample(source.problems().train, size.steps * width)
    recipe = config.grpo.model_copy(update={"steps": size.steps, "prompts_per_step": width, "lora_rank": lora_rank})
    return _grpo_job(config.model_copy(update={"grpo": recipe}), problems)


def _grpo_job(config: RunConfig, problems: Sequence[Problem]) -> GrpoJob:
    width = config.grpo.prompts_per_step
    return GrpoJob(
        model=locate_model(config.model),
        prompting=config.prompt,
        scoring=config.scoring,
        recipe=config.grpo,
        max_tokens=config.max_tokens,
        problems=tuple(problems),
        schedule=tuple(tuple(each.id for each in problems[at : at + width]) for at in range(0, len(problems), width)),
        reward_source=None,
        selection=None,
        seed=0,
    )


def grpo_apart(profile: str, lora_rank: int | None = None) -> GrpoJob:
    """Each prompt has worked examples of its own, so they share only the few tokens that open a chat."""
    job = grpo(profile, lora_rank)
    shown = iter(_setting("reward-math", profile)[1].problems().in_loop)
    problems = []
    for each in job.problems:
        examples = "".join(f"{one.text}\n{one.solution}\n\n" for one in islice(shown, len(job.prompting.examples)))
        problems.append(each.model_copy(update={"text": examples + each.text}))
    prompting = Prompting(system="") if job.prompting.examples else job.prompting
    # The model solves few of these, and ADE would skip the backward pass of a group with nothing to learn.
    recipe = job.recipe.model_copy(update={"entropy_bonus": 1e-3})
    return job.model_copy(update={"problems": tuple(problems), "prompting": prompting, "recipe": recipe})


def sft(profile: str, lora_rank: int | None = None) -> SftJob:
    config, source = _setting("selection-math", profile)
    assert source.trajectories
    return SftJob(
        model=locate_model(config.model),
        prompting=config.prompt,
        scoring=config.scoring,
        recipe=config.sft.model_copy(update={"epochs": 1, "lora_rank": lora_rank}),
        trajectories=tuple(random.Random(0).sample(source.trajectories(), SIZES[profile].trajectories)),
        selection=None,
        seed=0,
    )


def evaluation(profile: str) -> EvalJob:
    config, source = _setting("reward-math", profile)
    problems = source.problems().in_loop[: SIZES[profile].problems]
    return evaluation_job(config, locate_model(config.model), problems, config.evaluation.in_loop_samples, "score")


def episodes(profile: str) -> GrpoJob:
    (config, _), size = _setting("reward-tools", profile), SIZES[profile]
    data, width = run_data(find_task("reward-tools"), config, []), size.prompts_per_step
    steps = min(size.steps, config.grpo.steps)
    problems = data.training.problems[: steps * width]
    recipe = config.grpo.model_copy(update={"steps": steps, "prompts_per_step": width})
    return _grpo_job(data.config.model_copy(update={"grpo": recipe}), problems)


RANK = 8
KINDS: dict[str, Callable[[str], Work]] = {
    "grpo": grpo,
    "grpo-apart": grpo_apart,
    "grpo-apart-lora": partial(grpo_apart, lora_rank=RANK),
    "episodes": episodes,
    "sft": sft,
    "sft-lora": partial(sft, lora_rank=RANK),
    "evaluation": evaluation,
}
