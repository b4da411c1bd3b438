"""Admission alone, outside any Run."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial

from ade.engine.executor import LocalExecutor
from ade.engine.protocols import Executor
from ade.orchestrator.measuring import measure, once, run_alone
from ade.records.config import RunConfig
from ade.scoring.judge import open_judge
from ade.tasks.contract import Bench, Pool
from ade.tasks.features import losses_job, row_features
from ade.tasks.pools import TrainingData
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
    if config.automatic or config.scoring.grader.kind in ("json", "judge", "custom"):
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
