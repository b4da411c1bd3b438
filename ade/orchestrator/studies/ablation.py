"""What each component of an algorithm contributed, found by retraining without it.

It adds nothing to the Run's log, so it may run beside the Run, and no agent sees it. Its seeds are new, since the
Trial's own score was picked for being high, and it scores on the in-loop problems, so the held-out sets stay shut.
"""

import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from ade import stats
from ade.engine.common.responses import by_problem
from ade.engine.executors import open_executor
from ade.errors import AdeError, InputError, JobFailed
from ade.experiment.attempts import in_precision
from ade.experiment.context import Context, Halted
from ade.experiment.training import evaluation_job
from ade.harness.bindings import binding_of
from ade.harness.training import job_for
from ade.memory.files import write_atomically
from ade.memory.history import History
from ade.memory.store import Store
from ade.records import events as ev
from ade.records.base import Record
from ade.records.jobs import MODEL_FOLDER, TrainResult
from ade.records.recipe import Binding, GrpoBinding
from ade.records.study import Ablation, Contribution, result_file
from ade.report.showing import rebuild
from ade.scoring.strategies.algorithm import read_card, switched_off
from ade.tasks.algorithm.contract import curve_gain
from ade.tasks.registry import task_of


class _Retrained(Record):
    result: TrainResult
    scores: list[float]
    """Percent correct for each in-loop problem."""


def ablate(folder: Path, trial: str, seeds: int | None, say: Callable[[str], None]) -> Ablation:
    """`seeds` is for each variant; by default as many as the baseline had."""
    store = Store.open(folder)
    config = History(store).config
    seeds = config.baseline.seeds if seeds is None else seeds
    if seeds < 1:
        raise InputError("An ablation needs a seed or more. Give --seeds 3, say.")
    if not store.get(ev.StrategyAdmitted, trial):
        known = ", ".join(each.key for each in store.all(ev.StrategyAdmitted)) or "none yet"
        raise InputError(f"{folder} has no Trial {trial!r} with an admitted strategy. It has: {known}.")
    if config.task_file:
        say(f"This ablation executes the task file {config.task_file.path}.")
    with open_executor(config.compute) as executor:
        context = Context(store, task_of(config), executor, {}, lambda subject, progress: None)
        binding = binding_of(context, trial)
        source = binding.algorithm_source if isinstance(binding, GrpoBinding) else None
        if source is None or not (components := read_card(source).components):
            raise InputError(f"{trial} has no component to switch off. Give a Trial of an algorithm task.")
        variants = {"the whole method": source} | {
            f"without {each}": switched_off(source, [each]) for each in components
        }
        kept = result_file(folder, trial).with_suffix("")
        try:
            kept.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"{kept} cannot be written: {error.strerror}. Ablate a copy of the Run.") from error
        say(f"Training {len(variants)} variants of {trial} on {seeds} new seed{'s' * (seeds > 1)} each.")

        def retrain(name: str, seed: int) -> _Retrained:
            variant = binding.model_copy(update={"algorithm_source": variants[name]})
            try:
                retrained = _once(kept, context, variant, f"a{seed}")
            except JobFailed as failure:
                if failure.fault == "cancelled":
                    raise Halted("The ablation was halted.") from failure
                raise AdeError(f"Training {trial} on seed {seed + 1}, {name}, failed. {failure}") from failure
            say(f"Seed {seed + 1}, {name}: {np.mean(retrained.scores):.1f}")
            return retrained

        done = context.together(partial(retrain, name, seed) for name in variants for seed in range(seeds))
    whole, *others = (done[start : start + seeds] for start in range(0, len(done), seeds))
    contributions = tuple(
        Contribution(
            component=component,
            average=stats.paired(_arm(whole) - _arm(without)),
            curve=curve_gain([each.result for each in whole], [each.result for each in without]),
        )
        for component, without in zip(components, others, strict=True)
    )
    average = float(_arm(whole).seed_means.mean())
    found = Ablation(trial=trial, seeds=seeds, average=average, contributions=contributions)
    write_atomically(result_file(folder, trial), found.model_dump_json(indent=2))
    rebuild(folder)
    return found


def _once(kept: Path, context: Context, binding: Binding, seed_name: str) -> _Retrained:
    file = kept / f"{binding.digest()}-{seed_name}.json"
    with suppress(OSError, ValueError):
        return _Retrained.model_validate_json(file.read_bytes())
    retrained = _retrain(context, binding, seed_name)
    write_atomically(file, retrained.model_dump_json())
    return retrained


def _retrain(context: Context, binding: Binding, seed_name: str) -> _Retrained:
    config, problems = context.config, context.in_loop
    samples = config.evaluation.in_loop_samples
    with tempfile.TemporaryDirectory(prefix="ade-ablate-") as scratch:
        folder = Path(scratch)
        result = context.executor.run(
            in_precision(context.history, job_for(context, binding, seed_name)), folder, lambda progress: None
        )
        job = evaluation_job(config, str(folder / MODEL_FOLDER), problems, samples, "score", seed_name)
        responses = context.executor.run(in_precision(context.history, job), folder, lambda progress: None).responses
    totals, _ = by_problem(problems, responses)
    return _Retrained(result=result, scores=[100 * total / samples for total in totals])


def _arm(trainings: Sequence[_Retrained]) -> stats.Arm:
    return stats.Arm([np.array([training.scores for training in trainings])])
