"""Checking a strategy or a whole task, outside any Run."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from os import PathLike

from ade.engine.executors import LocalExecutor
from ade.engine.protocols import Executor
from ade.errors import InputError, unknown
from ade.experiment.tuning import measure, once, run_alone
from ade.orchestrator.configuration import Layer, configure
from ade.records.compute import Compute
from ade.records.config import RunConfig
from ade.scoring.judge.judges import open_judge
from ade.tasks.conformance import Check, attempt, conformance
from ade.tasks.contract import Bench, Pool
from ade.tasks.features import losses_job, row_features
from ade.tasks.pools import TrainingData
from ade.tasks.registry import find_task
from ade.tasks.run_data import run_data, with_tested_grader
from ade.tasks.task import Task


def bench_of(task: Task, config: RunConfig, executor: Executor) -> Bench:
    """The inputs that a Run with this configuration would probe a strategy on."""
    return _bench(task, config, lambda: nullcontext(executor))


def check_strategy(task: Task, config: RunConfig, source: str) -> None:
    """Raises `StrategyError` with the reasons if a Run with this configuration would not admit the strategy."""
    task.contract.bind(source, _bench(task, config, partial(LocalExecutor, config.compute.for_measuring())))


def _bench(task: Task, config: RunConfig, open_executor: Callable[[], AbstractContextManager[Executor]]) -> Bench:
    """A contract that never reads the pool starts no worker."""
    if (
        config.automatic
        or config.script.folder
        or config.scoring.environment.name
        or config.scoring.grader.kind in ("json", "judge", "custom")
    ):
        config = with_tested_grader(run_data(task, config, notes=[]), notes=[]).config

    def load_pool() -> Pool:
        data = run_data(task, config, notes=[]).training
        with open_executor() as executor:
            pool = data.pool(measure(once(executor), task, config, data, evaluation=()).prompt_tokens)
            if not config.data.features:
                return pool
            data = TrainingData(pool.problems, pool.trajectories)
            job = losses_job(config, data)
            losses = zip((each.id for each in job.trajectories), run_alone(once(executor), job).losses, strict=True)
        return data.pool(pool.tokens, row_features(data, config.scoring.grader.kind, dict(losses)))

    return Bench(config, load_pool, partial(open_judge, config.scoring.judge))


TOKEN_COUNTING = Compute(device="cpu", workers=1, threads=1)


def task_checks(task: Task, executor: Executor, profile: str | None = None) -> Iterator[Check]:
    """Every profile's settings are read, but only one's model and data are loaded: the first, unless one is named."""
    profile = profile or next(iter(task.profiles))
    if profile not in task.profiles:
        raise InputError(unknown("profile", profile, task.profiles))
    settings = {
        name: attempt(f"The settings of the profile {name} are valid", partial(_config, task, name))
        for name in task.profiles
    }
    yield from settings.values()
    if not settings[profile].fault:
        yield from conformance(task, bench_of(task, _config(task, profile), executor))


def check_task(task: str | PathLike[str], profile: str | None = None) -> list[str]:
    """The faults that `ade task check` finds in the task of this name or file. None, in a sound one."""
    found = find_task(task)
    with LocalExecutor(TOKEN_COUNTING) as executor:
        return [check.fault for check in task_checks(found, executor, profile) if check.fault]


def _config(task: Task, profile: str) -> RunConfig:
    return configure(task, [Layer.of_key("--profile", "profile", profile)])
