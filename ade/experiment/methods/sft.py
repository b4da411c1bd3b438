"""Training by SFT on trajectories from a pool."""

import math
import random
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import fmean

from ade.data.overlap.repeats import duplicates
from ade.errors import InputError
from ade.experiment.figures import fields_of, figure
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
from ade.experiment.methods.realization import check_sft_realization
from ade.experiment.validity import Limits, canary_row, gradient_row
from ade.records.config import RunConfig
from ade.records.evidence import Fields, Table
from ade.records.jobs import CONSUMED_FILE, Consumed, MeasureResult, Selection, SftJob, SftStep, TrainResult
from ade.records.problems import Group, Trajectory
from ade.records.recipe import Binding, SftBinding
from ade.records.verdicts import ValidityRow
from ade.scoring.graders.registry import is_readable
from ade.tasks.contract import Pool
from ade.tasks.pools import TrainingData
from ade.tasks.task import locate_model

LARGEST_SAMPLE_VARIANCE = 50.0**2
"""SFT samples nothing, and the untrained model says little of the trained one, so pre-flight assumes the worst."""
KNOWN_BY_HEART = 1e-3
"""A loss below this leaves nothing to learn."""
MOST_KINDS_LISTED = 20

LOSS = Limits("loss", 1.1, 2.0, "The loss rose: lower sft.learning_rate.")
GRADIENT = Limits("gradient norm", 10.0, 100.0, "The gradient vanished, spiked or overflowed: lower sft.learning_rate.")
TRUNCATED = Limits("truncation", 0.0, 0.1, "Trajectories lost their ends, and teach not to stop: raise sft.max_tokens.")
FEATURES = (
    " `base_loss` is the untrained model's, and `first_loss` is from the row's first update. `label` is the row's "
    "class. `label_agreement` is the share of the pool's most alike rows that have it, `label_count` how many selected "
    "rows do, and `label_share_ratio` that count over an even share. `nearest_selected` is the similarity to the "
    "closest selected row among those alike ones, or 0 if none was selected."
)


class SftMethod(OwnMethod):
    record_file = CONSUMED_FILE

    def recipe(self, config: RunConfig) -> str:
        recipe = config.sft
        can_stop = recipe.patience and recipe.patience + 1 < recipe.epochs
        stopping = f", stopping after {recipe.patience} without a gain" if can_stop else ""
        kind = f"LoRA SFT (rank {recipe.lora_rank})" if recipe.lora_rank else "Full-parameter SFT"
        return (
            f"{kind} of {config.model}, with loss on the assistant's turns: {recipe.epochs} epochs"
            f"{stopping}, in batches of {recipe.batch_size} at a peak learning rate of {recipe.learning_rate:g}. "
            f"Evaluated responses have up to {config.decoding.max_tokens} tokens."
        )

    def fit(self, config: RunConfig, data: TrainingData, measured: MeasureResult, prompt_limit: int) -> Fit:
        limit = min(config.sft.max_tokens, measured.context_tokens or config.sft.max_tokens)
        counts = zip(data.trajectories, measured.trajectory_tokens, strict=True)
        fitting = {trajectory.id: count for trajectory, count in counts if count <= limit}
        if len(fitting) < config.selection.size:
            room = "raise sft.max_tokens" if limit == config.sft.max_tokens else "give a model with a longer context"
            raise InputError(
                f"A selection needs {config.selection.size} trajectories, and {len(fitting)} of "
                f"{len(data.trajectories)} fit in {limit} tokens. Give more, lower selection.size, or {room}."
            )
        left_out = len(data.trajectories) - len(fitting)
        return Fit(fitting, [f"Left out {left_out} trajectories that exceed {limit} tokens."] if left_out else [])

    def job(self, config: RunConfig, pool: Pool, binding: Binding, selection: Selection | None, seed: int) -> SftJob:
        assert isinstance(binding, SftBinding)
        by_id = {trajectory.id: trajectory for trajectory in pool.trajectories}
        return SftJob(
            model=locate_model(config.model),
            prompting=config.prompt,
            scoring=config.scoring,
            recipe=config.sft,
            trajectories=tuple(by_id[each] for each in binding.trajectory_ids),
            selection=selection,
            seed=seed,
        )

    def rehearsal(self, job: TrainingJob, pool: Pool) -> SftJob:
        """On trajectories of every length, the longest among them: a later strategy may choose any."""
        assert isinstance(job, SftJob)
        longest_first = sorted(pool.trajectories, key=lambda each: -pool.tokens[each.id])
        chosen = evenly_spaced(longest_first, REHEARSED_UPDATES * job.recipe.batch_size)
        epochs = REHEARSED_UPDATES // math.ceil(len(chosen) / job.recipe.batch_size)
        recipe = job.recipe.model_copy(update={"epochs": epochs})
        return job.model_copy(update={"recipe": recipe, "trajectories": chosen, "selection": None})

    def halved(self, job: TrainingJob, learning_rate: float, selection: Selection) -> SftJob:
        """As one epoch, because each epoch's end is scored."""
        assert isinstance(job, SftJob)
        order = random.Random(job.seed).sample(job.trajectories, len(job.trajectories))
        seen = (order * job.recipe.epochs)[: math.ceil(len(order) * job.recipe.epochs / 2)]
        recipe = job.recipe.model_copy(update={"learning_rate": learning_rate, "epochs": 1})
        return job.model_copy(update={"recipe": recipe, "trajectories": tuple(seen), "selection": selection})

    def forecast(self, config: RunConfig, rehearsed: Done) -> Forecast:
        steps, consumed = rehearsed.result.sft_steps, _consumed(rehearsed)
        passes = config.sft.epochs * config.selection.size
        # The first update also makes the optimizer's state, and one of the two holds the pool's longest trajectory.
        row_seconds = min(step.seconds / sum(each.step == step.step for each in consumed) for step in steps)
        return Forecast(
            refusal=_refusal(config, steps, consumed),
            samples=(),
            sample_variance=LARGEST_SAMPLE_VARIANCE,
            update_seconds=row_seconds * passes,
            reply_tokens=fmean(each.tokens for each in consumed),
            checkpoints=config.sft.epochs,
            stored_samples=passes,
        )

    def validity(self, result: TrainResult, canary_misses: int) -> tuple[ValidityRow, ...]:
        steps = result.sft_steps
        rows = (
            _loss_row(steps),
            gradient_row(GRADIENT, steps),
            TRUNCATED.row(fmean(step.truncated for step in steps), "{:.1%} of trajectories"),
        )
        graded = result.checkpoints or canary_misses
        return (*rows, canary_row(sum(step.canaries for step in steps), canary_misses)) if graded else rows

    def examine(self, done: Done, pool: Pool) -> Examined:
        assert isinstance(done.job, SftJob)
        consumed = _consumed(done)
        drawn: dict[int, list[str]] = {}
        for each in consumed:
            drawn.setdefault(each.step, []).append(each.trajectory_id)
        steps = {str(step.step): fields_of(step) for step in done.result.sft_steps}
        return Examined(
            tables=(Table("steps", "Telemetry of each update.", steps), _examples(done.job, consumed, pool)),
            realization=check_sft_realization(done.job, consumed, pool.tokens),
            consumed=tuple(map(tuple, drawn.values())),
        )

    def recorded_groups(self, config: RunConfig, pool: Pool, record: bytes) -> list[Group]:
        return []

    def examples(self, pool: Pool) -> tuple[Trajectory, ...]:
        return evenly_spaced(pool.trajectories, EXAMPLES)

    def statistics(self, pool: Pool) -> Fields:
        trajectories, tokens = pool.trajectories, sorted(pool.tokens.values())
        return {
            "trajectories": len(trajectories),
            "problems": len({each.problem_id for each in trajectories}),
            "tokens": {"least": tokens[0], "median": tokens[len(tokens) // 2], "most": tokens[-1]},
            "domains": dict(
                Counter(each.domain or "unlabeled" for each in trajectories).most_common(MOST_KINDS_LISTED)
            ),
            "difficulties": dict(Counter(str(each.difficulty) for each in trajectories).most_common(MOST_KINDS_LISTED)),
        }


def _consumed(done: Done) -> list[Consumed]:
    return [Consumed.model_validate_json(line) for line in done.record.splitlines()]


def _refusal(config: RunConfig, steps: Sequence[SftStep], consumed: Sequence[Consumed]) -> Refusal | None:
    losses = [step.loss for step in steps if step.loss is not None and not step.skipped]
    if not losses:
        cure = "check the model's weights and its chat template"
        return Refusal(f"No update had a finite loss and gradient. To mend it: {cure}.")
    if max(losses) < KNOWN_BY_HEART:
        known = f"The model knows these trajectories already (loss {max(losses):.1e})."
        return Refusal(f"{known} To mend it: give harder ones.")
    limit, longest = config.decoding.max_tokens, max(each.tokens for each in consumed)
    if (too_long := fmean(each.tokens > limit for each in consumed)) > NEARLY_ALL:
        key = "evaluation.max_tokens" if config.evaluation.max_tokens else "max_tokens"
        return Refusal(
            f"{too_long:.0%} of the trajectories teach a response that an evaluation would cut off. To mend it: "
            f"raise {key} from {limit} (the longest has {longest}).",
            ("--set", f"{key}={longest}"),
        )
    return None


def _loss_row(steps: Sequence[SftStep]) -> ValidityRow:
    """By epoch, because two batches differ by more than training changes them."""
    epochs: dict[int, list[float]] = {}
    for step in steps:
        if step.loss is not None:
            epochs.setdefault(step.epoch, []).append(step.loss)
    if not epochs:
        return LOSS.row(None, "")
    means = [fmean(losses) for losses in epochs.values()]
    reading = (
        f"from {means[0]:.3f} in the first epoch to {means[-1]:.3f} in the last" if means[1:] else f"{means[0]:.3f}"
    )
    return LOSS.row(means[-1] / max(means[0], KNOWN_BY_HEART), reading)


def _examples(job: SftJob, consumed: Sequence[Consumed], pool: Pool) -> Table:
    lengths, repeats = sorted(pool.tokens.values()), duplicates(each.prompt for each in job.trajectories)
    losses: dict[str, list[float]] = {}
    for each in consumed:
        if each.loss is not None:
            losses.setdefault(each.trajectory_id, []).append(each.loss)
    records: dict[str, Fields] = {}
    for number, (trajectory, measured) in enumerate(zip(job.trajectories, _features(job, pool), strict=True)):
        tokens, own = pool.tokens[trajectory.id], losses.get(trajectory.id)
        records[str(number)] = {
            "trajectory_id": trajectory.id,
            "problem": trajectory.prompt,
            "response": trajectory.response,
            **fields_of(trajectory, only={"problem_id", "domain", "difficulty"}),
            "tokens": tokens,
            "length_percentile": figure(100 * bisect_left(lengths, tokens) / len(lengths)),
            "repeats_a_problem": number in repeats,
            "first_loss": figure(own[0]) if own else None,
            "last_loss": figure(own[-1]) if own else None,
            **measured,
        }
    description = "Every selected trajectory, with its length's place in the pool and its loss in training."
    description += FEATURES if pool.features else ""
    return Table("examples", description, records, review_share=1.0)


def _features(job: SftJob, pool: Pool) -> Iterator[Fields]:
    """Each selected trajectory's features, and how it stands among the others that were selected."""
    grader, rows = job.scoring.grader.kind, pool.features
    selected = {each.id for each in job.trajectories}
    counts = Counter(rows[each].label for each in selected if each in rows)
    even_share = len(selected) / max(len({row.label for row in rows.values()} - {None}), 1)
    losses = sorted(row.base_loss for row in rows.values() if row.base_loss is not None)
    for trajectory in job.trajectories:
        row = rows.get(trajectory.id)
        if row is None:
            yield {} if grader in ("math", "code") else {"valid_format": is_readable(trajectory.response, grader)}
            continue
        loss = row.base_loss
        yield {
            **fields_of(row, only={"base_loss", "label", "label_agreement", "valid_format"}),
            "loss_percentile": None if loss is None else figure(100 * bisect_left(losses, loss) / len(losses)),
            "label_count": counts[row.label] if row.label else None,
            "label_share_ratio": figure(counts[row.label] / even_share) if row.label else None,
            "nearest_selected": max((each.similarity for each in row.neighbours if each.id in selected), default=0.0),
        }
