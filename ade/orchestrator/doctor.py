"""`ade doctor`: whether this machine, and the configured models, can carry a Run."""

import platform
from collections.abc import Callable
from contextlib import closing
from functools import partial
from importlib.metadata import version

from ade.engine.executor import LocalExecutor
from ade.errors import AdeError, StrategyError
from ade.llm.client import open_client
from ade.orchestrator.casting import check_casting, models_of
from ade.orchestrator.measuring import measure
from ade.records.base import Record
from ade.records.config import RunConfig
from ade.sandbox.isolation import isolation
from ade.sandbox.process import Sandbox
from ade.tasks.run_data import run_data
from ade.tasks.task import Task

READS_A_FILE = "def read(path):\n    return open(path).read(1)\n"


class Check(Record):
    name: str
    ok: bool
    detail: str


def examine(task: Task, config: RunConfig) -> list[Check]:
    check_casting(config)
    checks: dict[str, Callable[[], str]] = {
        "Python": platform.python_version,
        "torch": lambda: f"{version('torch')}, with transformers {version('transformers')}",
        "sandbox": partial(_sandbox, config),
        "local engine": partial(_engine, task, config),
        **{spec: partial(_model, config, spec) for spec in models_of(config)},
    }
    return [_run(name, check) for name, check in checks.items()]


def _run(name: str, check: Callable[[], str]) -> Check:
    try:
        return Check(name=name, ok=True, detail=check())
    except (AdeError, ImportError) as error:
        return Check(name=name, ok=False, detail=str(error))


def _sandbox(config: RunConfig) -> str:
    with Sandbox(READS_A_FILE, config.scoring.sandbox) as sandbox:
        try:
            sandbox.call("read", __file__)
        except StrategyError:
            return f"{isolation().describe()}; a strategy that tried to read a file was refused"
    raise AdeError(f"Strategies can read your files ({isolation().describe()}).")


def _engine(task: Task, config: RunConfig) -> str:
    data = run_data(task, config, notes=[]).training
    with LocalExecutor(config.compute.model_copy(update={"workers": 1})) as executor:
        return f"loaded {config.model} on {measure(executor, task, config, data, evaluation=()).platform}"


def _model(config: RunConfig, spec: str) -> str:
    with closing(open_client(spec, config.llm)) as client:
        priced = "" if spec in config.llm.prices else "; it has no price, so --max-cost cannot be used"
        return f"answered a request of {client.check().total} tokens{priced}"
