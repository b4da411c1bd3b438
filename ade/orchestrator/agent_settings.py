"""Who is named for each role and for the Judge, what they cost, and whether those settings can work."""

import os
import re
from contextlib import suppress
from pathlib import Path

from ade.errors import InputError
from ade.llm.client import is_model
from ade.llm.endpoint import find_endpoint
from ade.llm.prices import list_price, price_at_its_server
from ade.llm.wire import Misconfigured
from ade.records.config import AGENT_NAMES, BUILTIN, COMMAND, Role, RunConfig
from ade.records.llm import Price
from ade.roles.programs.coding_agent import CodingAgent
from ade.roles.programs.named import coding_agent
from ade.sandbox.commands import can_hide

SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASSWORD")
SHORTEST_SECRET = 16


def specs_of(config: RunConfig) -> dict[Role, str]:
    return {role: config.agents.of(role) for role in config.roles}


def models_of(config: RunConfig) -> list[str]:
    return [spec for spec in dict.fromkeys((*specs_of(config).values(), config.scoring.judge.model)) if is_model(spec)]


def coding_agents_of(config: RunConfig) -> list[CodingAgent]:
    return [agent for spec in dict.fromkeys(specs_of(config).values()) if (agent := coding_agent(spec))]


def list_prices(config: RunConfig) -> dict[str, Price]:
    """For each model that has no price of the user's. The Run stores them, so that its bill never changes."""
    prices: dict[str, Price | None] = {}
    for spec in (*models_of(config), *filter(is_model, config.research.teachers)):
        with suppress(InputError):  # A wrong name is refused later, in better words.
            prices[spec] = price_at_its_server(spec, config.llm)
    for agent in coding_agents_of(config):
        if agent.model and not agent.reports_dollars:
            prices[agent.spec] = list_price(agent.model, agent.provider)
    return {spec: price for spec, price in prices.items() if price and spec not in config.llm.prices}


def check_agent_specs(config: RunConfig) -> None:
    for role, spec in specs_of(config).items():
        is_whole = (is_model(spec) or spec.startswith(COMMAND)) and spec.partition(":")[2].strip()
        if not (spec == BUILTIN or is_whole or coding_agent(spec)):
            raise InputError(f"{spec!r} names no agent for the {role}. Give {AGENT_NAMES}.")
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
    for agent in coding_agents_of(config):
        try:
            agent.check()
        except InputError as fault:
            lacks.append(str(fault))
    return lacks


def agent_notes(config: RunConfig) -> list[str]:
    if can_hide() or not _has_command(config):
        return []
    return [
        "This system has no Landlock (it needs Linux 5.13 or later), so nothing keeps the command agent from reading "
        "the Run's folder or the held-out data."
    ]


def _has_command(config: RunConfig) -> bool:
    return any(spec.startswith(COMMAND) for spec in specs_of(config).values())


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
    by_tokens = [agent.spec for agent in coding_agents_of(config) if not agent.reports_dollars]
    for spec in (*models_of(config), *filter(is_model, config.research.teachers), *by_tokens):
        if ":" not in spec and spec not in config.llm.prices:
            raise InputError(f"--max-cost needs to know the model of {spec}. Give it as {spec}:MODEL.")
        if spec not in config.llm.prices:
            raise InputError(
                f"--max-cost needs a price for {spec}, and ADE knows none. Give its dollars for a million tokens in a "
                "--config file:\n"
                f'[llm.prices."{spec}"]\ninput = ...\ncached_input = ...\noutput = ...'
            )
