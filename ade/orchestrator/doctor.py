"""`ade doctor`: whether this machine, and the configured models, can carry a Run."""

import platform
from collections.abc import Callable
from contextlib import closing
from functools import partial
from importlib.metadata import version

from ade.engine.engines import environments_of, refusals
from ade.engine.executors import describe_compute, open_executor
from ade.engine.external.environment import Environment
from ade.engine.external.gpus import on_gpu
from ade.errors import AdeError, StrategyError
from ade.experiment.tuning import measure, once
from ade.llm.client import open_client
from ade.orchestrator.agent_settings import check_agent_specs, coding_agents_of, models_of
from ade.orchestrator.agents import check_model
from ade.records.compute import Compute
from ade.records.config import RunConfig
from ade.records.operating import Check
from ade.roles.command import check_answers
from ade.roles.model.agent import ModelAgent
from ade.roles.programs.coding_agent import CodingAgent
from ade.roles.prompting.prompts import Prompts, prompt_sources
from ade.sandbox.isolation import isolation
from ade.sandbox.process import Sandbox
from ade.tasks.run_data import run_data
from ade.tasks.task import Task

READS_A_FILE = "def read(path):\n    return open(path).read(1)\n"


def examine(task: Task, config: RunConfig) -> list[Check]:
    check_agent_specs(config)
    compute = config.compute
    environments = environments_of(compute) if compute.executor == "local" else []
    checks: dict[str, Callable[[], str]] = {
        "Python": platform.python_version,
        "torch": lambda: f"{version('torch')}, with transformers {version('transformers')}",
        "sandbox": partial(_sandbox, config),
        "compute": partial(describe_compute, compute),
        "engine settings": partial(_settings, task, config),
        **{f"{each.name} environment": partial(_environment, each, compute) for each in environments},
        f"{compute.engine.name} engine": partial(_loading, task, config),
        **{spec: partial(_model, config, spec) for spec in models_of(config)},
        **{agent.spec: partial(_coding_agent, agent) for agent in coding_agents_of(config)},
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


def _settings(task: Task, config: RunConfig) -> str:
    if faults := refusals(config, task.contract.method):
        raise AdeError(" ".join(faults))
    return f"{config.compute.engine.name} can train {config.task}"


def _environment(environment: Environment, compute: Compute) -> str:
    if lacking := environment.lacks(on_gpu(compute)):
        raise AdeError(" ".join(lacking))
    return f"{environment.describe()}, at {environment.python}"


def _loading(task: Task, config: RunConfig) -> str:
    """As a Run's first job would, so on a cluster it also finds what a node lacks."""
    read = run_data(task, config, notes=[])
    config, data = read.config, read.training
    with open_executor(config.compute.model_copy(update={"workers": 1})) as executor:
        return f"loaded {config.model} on {measure(once(executor), task, config, data, evaluation=()).platform}"


def _model(config: RunConfig, spec: str) -> str:
    with closing(open_client(spec, config.llm)) as client:
        priced = "" if spec in config.llm.prices else "; it has no price, so --max-cost cannot be used"
        prompts = Prompts(prompt_sources(None), config.agents.memory_tokens, config.mode)
        agent = ModelAgent(spec, client, prompts, config.llm, config.scoring.sandbox, config.agents.max_turns)
        return f"answered a request of {check_model(agent, config, spec).total} tokens{priced}"


def _coding_agent(agent: CodingAgent) -> str:
    agent.check()
    return f"wrote a file in its folder when asked, with {check_answers(agent).usage.total:,} tokens"
