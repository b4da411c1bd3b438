"""Admission alone, outside any Run."""

from functools import partial

from ade.engine.executor import LocalExecutor
from ade.orchestrator.measuring import measure
from ade.records.config import RunConfig
from ade.scoring.judge import open_judge
from ade.tasks.contract import Bench, Pool
from ade.tasks.problem_files import problem_sets
from ade.tasks.task import Task


def check_strategy(task: Task, config: RunConfig, source: str) -> None:
    """Raises `StrategyError` with the reasons if a Run with this configuration would not admit the strategy."""

    def load_pool() -> Pool:
        train = problem_sets(config, task.profiles[config.profile], notes=[]).train
        with LocalExecutor(config.compute.model_copy(update={"workers": 1})) as executor:
            tokens = measure(executor, config, train, evaluation=()).prompt_tokens
        return Pool(tuple(problem for problem in train if problem.id in tokens), tokens)

    task.contract.bind(source, Bench(config, load_pool, partial(open_judge, config.scoring.judge)))
