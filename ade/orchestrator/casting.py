"""Who plays each role."""

from typing import get_args

from ade.records.config import Role, RunConfig
from ade.roles.agent import Agent
from ade.roles.builtin.researcher import BuiltinResearcher
from ade.roles.given import GivenStrategy
from ade.tasks.task import Task


def cast(task: Task, config: RunConfig) -> dict[Role, Agent]:
    agents: dict[Role, Agent] = dict.fromkeys(get_args(Role), BuiltinResearcher(task.playbook))
    if config.strategy is not None:
        agents["coordinator"] = agents["builder"] = GivenStrategy(config.strategy)
    return agents
