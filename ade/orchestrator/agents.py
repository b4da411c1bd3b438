"""Who plays each role."""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from ade.caching import cache_folder
from ade.data import testbed
from ade.data.readers.sources import places_of
from ade.errors import InputError
from ade.experiment.context import Context
from ade.experiment.metering import Account
from ade.llm.client import ModelClient, is_model, open_client
from ade.llm.endpoint import find_endpoint
from ade.llm.wire import Misconfigured
from ade.orchestrator.kinds import kind_of
from ade.records import events as ev
from ade.records.config import BUILTIN, COMMAND, Role, RunConfig
from ade.roles.agent import Agent
from ade.roles.command import CommandAgent
from ade.roles.given import GivenStrategy
from ade.roles.model.agent import ModelAgent
from ade.roles.prompting.prompts import Prompts, prompt_sources
from ade.sandbox.commands import can_hide
from ade.scoring.graders.evaluator import evaluator_files

SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASSWORD")
SHORTEST_SECRET = 16
BESIDE_A_RUN = ("*/run.db", "*/study.json", "*.credit-*/original")
"""What marks a folder as a Run, a study or the playouts of `ade credit`."""


def models_of(config: RunConfig) -> list[str]:
    return [spec for spec in dict.fromkeys((*_specs(config).values(), config.scoring.judge.model)) if is_model(spec)]


def check_agent_specs(config: RunConfig) -> None:
    for role, spec in _specs(config).items():
        if spec != BUILTIN and not ((is_model(spec) or spec.startswith(COMMAND)) and spec.partition(":")[2].strip()):
            raise InputError(
                f"{spec!r} names no agent for the {role}. Give builtin, openai:MODEL, anthropic:MODEL or command:CMD."
            )
    _check_mode(config)
    judge = config.scoring.judge.model
    if judge != BUILTIN and not (is_model(judge) and judge.partition(":")[2].strip()):
        raise InputError(
            f"The Judge is {judge!r}, which names no model. Give builtin, openai:MODEL or anthropic:MODEL."
        )
    if config.limits.max_cost is not None:
        _check_prices(config)
    stored = config.model_dump_json()
    for name, value in os.environ.items():
        if (
            SECRET_NAME.search(name)
            and len(value) >= SHORTEST_SECRET
            and value in stored
            and not Path(value).is_absolute()
        ):
            raise InputError(
                f"The configuration holds the value of {name}, and would store it. Leave it in the environment."
            )


def judge_lacks(config: RunConfig) -> list[str]:
    if not config.require_model_judge or config.scoring.judge.model != BUILTIN:
        return []
    return [
        f"The profile {config.profile} needs a model Judge, since the built-in one checks little but arithmetic. Give "
        "--judge openai:MODEL or anthropic:MODEL, or --set require_model_judge=false to go on with the built-in one."
    ]


def key_lacks(config: RunConfig) -> list[str]:
    """Nothing is sent, so a key that is set may still be wrong."""
    lacks = []
    for spec in models_of(config):
        try:
            find_endpoint(spec, config.llm).credential()
        except Misconfigured as fault:
            lacks.append(str(fault))
    return lacks


def agent_notes(config: RunConfig) -> list[str]:
    if can_hide() or not _has_command(config):
        return []
    return [
        "This system has no Landlock (it needs Linux 5.13 or later), so nothing keeps the command agent from reading "
        "the Run's folder or the held-out data."
    ]


def frozen_prompts(config: RunConfig) -> dict[str, str]:
    if set(_specs(config).values()) == {BUILTIN} and not config.research.outside:
        return {}
    return prompt_sources(Path(config.agents.prompts) if config.agents.prompts else None)


@contextmanager
def open_agents(context: Context) -> Iterator[dict[Role, Agent]]:
    """Asks each model one small question first, so that a wrong key fails before any training.

    Once research has closed no role is played, so a Run can be confirmed without its agents' keys.
    """
    config = context.config
    specs = {} if context.history.closed else _specs(config)
    with ExitStack() as stack:
        clients = {}
        for spec in filter(is_model, dict.fromkeys((*specs.values(), config.scoring.judge.model))):
            clients[spec] = stack.enter_context(closing(open_client(spec, config.llm, context.halted)))
            Account(context.history, "key_check", ev.RUN, spec).bill(clients[spec].check(), exchanges="")
        players = {spec: _agent(context, spec, clients.get(spec)) for spec in set(specs.values())}
        agents = {role: players[spec] for role, spec in specs.items()}
        if config.strategy is not None:
            agents["coordinator"] = agents["builder"] = GivenStrategy(config.strategy)
        yield agents


def _specs(config: RunConfig) -> dict[Role, str]:
    return {role: config.agents.of(role) for role in config.roles}


def _has_command(config: RunConfig) -> bool:
    return any(spec.startswith(COMMAND) for spec in _specs(config).values())


def _check_mode(config: RunConfig) -> None:
    parts, agents = config.parts, config.agents
    if parts.notes and not agents.of("coordinator") == agents.of("builder") == agents.of("analyzer"):
        raise InputError(
            f"In the mode {config.mode}, one agent plans, builds and analyzes. Name it with --agent, and leave out "
            "agents.coordinator, agents.builder and agents.analyzer."
        )
    if not parts.peers and config.trials_per_plan > 1:
        raise InputError(
            f"In the mode {config.mode}, a Plan has one Trial, since a second would know of the first. Leave out "
            "trials_per_plan, and raise --plans."
        )
    if parts.notes and config.memory_from:
        raise InputError(f"The mode {config.mode} shows no Run Memory to any role. Leave out --memory-from.")


def _check_prices(config: RunConfig) -> None:
    if _has_command(config):
        raise InputError("--max-cost cannot see what a command: agent spends. Set the limit in that program instead.")
    for spec in models_of(config):
        if spec not in config.llm.prices:
            raise InputError(
                f"--max-cost needs a price for {spec}. Give its dollars for a million tokens in a --config file:\n"
                f'[llm.prices."{spec}"]\ninput = ...\ncached_input = ...\noutput = ...'
            )


def _agent(context: Context, spec: str, client: ModelClient | None) -> Agent:
    if spec == BUILTIN:
        return kind_of(context.config).builtin_agent(context.task, context.config)
    config, files = context.config, context.store.files
    sources = {prompt.name: files.get(prompt.blob).decode() for prompt in context.history.prompts}
    prompts = Prompts(sources, config.agents.memory_tokens, config.mode)
    if client:
        return ModelAgent(spec, client, prompts, config.llm, config.scoring.sandbox, config.agents.max_turns)
    timeout_s = config.agents.command_timeout_s
    agent = CommandAgent(spec.removeprefix(COMMAND), prompts, _hidden(context), timeout_s, context.halted)
    agent.check()
    return agent


def _hidden(context: Context) -> list[Path]:
    """Every place that holds held-out problems, or results that no view shows."""
    config, folder = context.config, context.store.folder.resolve()
    runs = [folder, *(Path(forked.parent) for forked in context.store.all(ev.Forked))]
    beside = {run.parent for run in runs}
    other_runs = [found.parent for place in beside for name in BESIDE_A_RUN for found in place.glob(name)]
    sources = filter(None, (config.data.train, config.data.val, *config.data.test, config.memory_from))
    files = [place for source in sources for place in places_of(source)]
    files += map(Path, context.history.started.task_inputs)
    files += context.task.reads
    if command := config.research.evaluator:
        files += evaluator_files(command)
    places = [*runs, *other_runs, *files, cache_folder(), Path(testbed.__file__).parent]
    return list(dict.fromkeys(place.resolve() for place in places))
