"""Training by GRPO on a pool of problems."""

import math
import random
from collections import Counter
from collections.abc import Sequence
from statistics import fmean, variance

from ade.errors import InputError
from ade.experiment.figures import fields_of, sample_fields
from ade.experiment.methods.method import (
    EXAMPLES,
    NEARLY_ALL,
    REHEARSED_UPDATES,
    Done,
    Examined,
    Fit,
    Forecast,
    OwnMethod,
    Refusal,
    TrainingJob,
    evenly_spaced,
)
from ade.experiment.methods.realization import (
    check_realization,
    groups_of,
    has_plain_advantages,
    rewarded,
    unjudged_share,
)
from ade.experiment.validity import SPREADS, UNJUDGED, all_wrong_row, validity_table
from ade.records.config import RunConfig
from ade.records.evidence import Fields, Table
from ade.records.jobs import ROLLOUTS_FILE, GrpoJob, MeasureResult, Selection, StepMetrics, TrainResult
from ade.records.problems import Group, Problem, Rollout
from ade.records.recipe import Binding, GrpoBinding
from ade.records.verdicts import RealizationCheck, ValidityRow
from ade.tasks.contract import Pool
from ade.tasks.pools import TrainingData
from ade.tasks.task import locate_model

ROLLOUT_REVIEW_SHARE = 0.25
RECORDED_GROUPS = 32
STEPS = (
    "Telemetry of each update, with shares from 0 to 1: `spread` of the groups whose rewards differ, `degenerate` of "
    "the responses that loop or are empty."
)


class GrpoMethod(OwnMethod):
    record_file = ROLLOUTS_FILE

    def recipe(self, config: RunConfig) -> str:
        recipe = config.grpo
        kind = f"LoRA GRPO (rank {recipe.lora_rank})" if recipe.lora_rank else "GRPO"
        return (
            f"{kind} on {config.model}: {recipe.steps} updates of {recipe.prompts_per_step} prompts x "
            f"{recipe.group_size} samples at temperature {recipe.temperature:g}, learning rate "
            f"{recipe.learning_rate:g}, {_limits(config)}."
        )

    def fit(self, config: RunConfig, data: TrainingData, measured: MeasureResult, prompt_limit: int) -> Fit:
        counts = zip(data.problems, measured.prompt_tokens, strict=False)
        fitting = {problem.id: count for problem, count in counts if count <= prompt_limit}
        if len(fitting) < config.grpo.prompts_per_step:
            raise InputError(
                f"A step needs {config.grpo.prompts_per_step} training problems, and {len(fitting)} of "
                f"{len(data.problems)} fit in {prompt_limit} prompt tokens. Give more problems, lower "
                "grpo.prompts_per_step, or raise prompt.max_tokens."
            )
        left_out = len(data.problems) - len(fitting)
        note = f"Left out {left_out} training problems whose prompts exceed {prompt_limit} tokens."
        return Fit(fitting, [note] if left_out else [])

    def job(self, config: RunConfig, pool: Pool, binding: Binding, selection: Selection | None, seed: int) -> GrpoJob:
        assert isinstance(binding, GrpoBinding)
        recipe = config.grpo
        return GrpoJob(
            model=locate_model(config.model),
            prompting=config.prompt.under(binding.harness),
            scoring=config.scoring,
            recipe=recipe,
            max_tokens=config.max_tokens,
            thinking_budget=config.thinking_budget,
            problems=pool.problems,
            schedule=binding.schedule or _shuffled(pool.problems, recipe.steps, recipe.prompts_per_step, seed),
            reward_source=binding.reward_source,
            algorithm_source=binding.algorithm_source,
            selection=selection,
            seed=seed,
        )

    def rehearsal(self, job: TrainingJob, pool: Pool) -> GrpoJob:
        assert isinstance(job, GrpoJob)
        return job.model_copy(update={"schedule": job.schedule[:REHEARSED_UPDATES], "selection": None})

    def halved(self, job: TrainingJob, learning_rate: float, selection: Selection) -> GrpoJob:
        assert isinstance(job, GrpoJob)
        steps = math.ceil(min(job.recipe.steps, len(job.schedule)) / 2)
        recipe = job.recipe.model_copy(update={"learning_rate": learning_rate, "checkpoint_every": steps})
        return job.model_copy(update={"recipe": recipe, "schedule": job.schedule[:steps], "selection": selection})

    def forecast(self, config: RunConfig, rehearsed: Done) -> Forecast:
        recipe, steps, groups = config.grpo, rehearsed.result.steps, _trained_groups(rehearsed)
        return Forecast(
            refusal=_refusal(config, steps, groups),
            samples=[rollout for group in groups for rollout in group.rollouts],
            sample_variance=fmean(map(_sample_variance, groups)),
            update_seconds=fmean(step.seconds for step in steps) * recipe.steps,
            reply_tokens=None,
            checkpoints=math.ceil(recipe.steps / recipe.checkpoint_every),
            stored_samples=recipe.steps * recipe.prompts_per_step * recipe.group_size,
        )

    def validity(self, result: TrainResult, canary_misses: int) -> tuple[ValidityRow, ...]:
        return validity_table(result.steps, canary_misses)

    def examine(self, done: Done, pool: Pool) -> Examined:
        assert isinstance(done.job, GrpoJob)
        groups = _trained_groups(done)
        drawn: dict[int, list[str]] = {step.step: [] for step in done.result.steps}
        for group in groups:
            drawn.setdefault(group.rollouts[0].step, []).append(group.rollouts[0].problem_id)
        steps = {str(step.step): fields_of(step) for step in done.result.steps}
        trained, realization = rewarded(groups), check_realization(done.job, done.result, groups)
        unjudged = unjudged_share(done.job, trained) if realization.verdict == "verified" else None
        if unjudged is not None and unjudged > NEARLY_ALL:
            reason = f"The reward reads the Judge's scores, and {unjudged:.0%} of the samples had none"
            realization = RealizationCheck(
                verdict="no_signal", reason=f"{reason}, so this Trial is no test of its idea."
            )
        judge_rows = () if unjudged is None else (UNJUDGED.row(unjudged, "no score for {:.1%} of samples"),)
        return Examined(
            tables=(Table("steps", STEPS, steps), _groups_table(groups)),
            realization=realization,
            consumed=tuple(map(tuple, drawn.values())),
            validity=(all_wrong_row(trained), *judge_rows),
            plain_advantages=has_plain_advantages(done.job, trained),
        )

    def recorded_groups(self, config: RunConfig, pool: Pool, record: bytes) -> list[Group]:
        return rewarded(groups_of(_rollouts(record), pool.problems, config.max_tokens))[:RECORDED_GROUPS]

    def examples(self, pool: Pool) -> tuple[Problem, ...]:
        return evenly_spaced(pool.problems, EXAMPLES)

    def statistics(self, pool: Pool) -> Fields:
        return {
            "training_problems": len(pool.problems),
            "mean_prompt_tokens": round(fmean(pool.tokens.values()), 1),
            "subjects": dict(sorted(Counter(str(problem.subject) for problem in pool.problems).items())),
            "levels": dict(sorted(Counter(str(problem.level) for problem in pool.problems).items())),
        }


def _limits(config: RunConfig) -> str:
    if not config.prompt.tools:
        return f"responses of up to {config.max_tokens} tokens"
    tools = "; ".join(f"`{each.name}`: {each.description}" for each in config.prompt.tools)
    turns = config.scoring.environment.max_turns
    return f"episodes of up to {turns} turns and {config.max_tokens} tokens, results included. The tools are ({tools})"


def _shuffled(problems: Sequence[Problem], steps: int, size: int, seed: int) -> tuple[tuple[str, ...], ...]:
    """Whole batches from one shuffle after another, so that no batch holds a problem twice."""
    dice, ids = random.Random(seed), [problem.id for problem in problems]
    batches: list[tuple[str, ...]] = []
    while len(batches) < steps:
        dice.shuffle(ids)
        batches += [tuple(ids[start : start + size]) for start in range(0, len(ids) - size + 1, size)]
    return tuple(batches[:steps])


def _rollouts(record: bytes) -> list[Rollout]:
    return [Rollout.model_validate_json(line) for line in record.splitlines()]


def _trained_groups(done: Done) -> list[Group]:
    assert isinstance(done.job, GrpoJob)
    return groups_of(_rollouts(done.record), done.job.problems, done.job.max_tokens)


def _sample_variance(group: Group) -> float:
    scores = [100 * rollout.score for rollout in group.graded]
    return variance(scores) if len(scores) > 1 else 0.0


def _refusal(config: RunConfig, steps: Sequence[StepMetrics], groups: Sequence[Group]) -> Refusal | None:
    truncated, spread = fmean(step.truncated for step in steps), fmean(step.spread for step in steps)
    grades = [rollout.correct is True for group in groups for rollout in group.rollouts]
    solved = f"The model got {sum(grades)} of {len(grades)} samples right"
    longer = f"raise max_tokens from {config.max_tokens} ({truncated:.0%} of responses were cut off)"
    more_room = ("--set", f"max_tokens={max(4 * config.max_tokens, 64)}")
    if spread < SPREADS.red:
        is_easy = fmean(grades) > 0.5
        cures = ["give harder problems"] if is_easy else ["give easier problems", "use a stronger model"]
        flags: tuple[str, ...] = ()
        if truncated > SPREADS.red:
            cures, flags = [longer, *cures], more_room
        elif informative := fmean(group.kind == "mixed" for group in groups):
            draws = math.ceil(SPREADS.amber / informative)
            cures = [f"draw up to {draws} times as many prompts, and train on those with a spread", *cures]
            flags = ("--set", "grpo.dynamic_sampling=true", "--set", f"grpo.max_draws={draws}")
        elif config.data.train and not is_easy and all(group.kind == "all_wrong" for group in groups):
            cures = ["teach the answers by SFT, which needs no right sample", *cures]
            grader = config.scoring.grader
            flags = ("--task", "selection", *(() if grader.source else ("--grader", grader.kind)))
        return Refusal(
            f"{solved}, so only {spread:.0%} of groups had any reward spread, and GRPO needs {SPREADS.red:.0%} to "
            f"learn. To mend it: {'; or '.join(cures)}.",
            flags,
        )
    if truncated > NEARLY_ALL:
        reason = f"{solved}, and nearly every response ran out of room before it ended. To mend it: {longer}."
        return Refusal(reason, more_room)
    return None


def _groups_table(groups: Sequence[Group]) -> Table:
    records: dict[str, Fields] = {
        str(number): {
            "step": group.rollouts[0].step,
            "problem_id": group.rollouts[0].problem_id,
            "problem": group.problem,
            "type": group.kind,
            "right": sum(rollout.correct is True for rollout in group.rollouts),
            "rollouts": [_rollout(rollout) for rollout in group.rollouts],
        }
        for number, group in enumerate(groups)
    }
    description = (
        "Every training group: its siblings, their rewards, and their advantages (the reward less the group's mean, "
        "over its std). `process` holds the Judge's scores, where the strategy was given any."
    )
    return Table("groups", description, records, review_share=ROLLOUT_REVIEW_SHARE)


def _rollout(rollout: Rollout) -> Fields:
    judged: Fields = {"process": fields_of(rollout.process)} if rollout.process else {}
    return {**sample_fields(rollout), **fields_of(rollout, only={"reward", "advantage"}), **judged}
