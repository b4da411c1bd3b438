"""Opening the agents that play a Run's roles, each after a small test."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ade.caching import cache_folder
from ade.data import testbed
from ade.data.readers.sources import places_of
from ade.experiment.context import Context
from ade.experiment.metering import Account
from ade.llm.client import is_model, open_client
from ade.orchestrator.agent_settings import specs_of
from ade.orchestrator.kinds import kind_of
from ade.records import events as ev
from ade.records.config import BUILTIN, Role, RunConfig
from ade.records.deliveries import Labels
from ade.records.llm import Usage
from ade.roles.agent import Agent
from ade.roles.command import CommandAgent, check_answers
from ade.roles.given import GivenStrategy
from ade.roles.model.agent import ModelAgent
from ade.roles.programs.coding_agent import CodingAgent
from ade.roles.programs.named import program_of
from ade.roles.prompting.prompts import Prompts, prompt_sources
from ade.scoring.graders.evaluator import evaluator_files
from ade.scoring.judge.model import SCORES_SAMPLE

BESIDE_A_RUN = ("*/run.db", "*/study.json", "*.credit-*/original")
"""What marks a folder as a Run, a study or the playouts of `ade credit`."""


def frozen_prompts(config: RunConfig) -> dict[str, str]:
    if set(specs_of(config).values()) == {BUILTIN} and not config.research.outside:
        return {}
    return prompt_sources(Path(config.agents.prompts) if config.agents.prompts else None)


@contextmanager
def open_agents(context: Context) -> Iterator[dict[Role, Agent]]:
    """Tries each model and coding agent first, so that a wrong set-up fails before any training.

    Once research has closed no role is played, so a Run can be confirmed without its agents' keys.
    """
    config = context.config
    specs = {} if context.history.closed else specs_of(config)
    with ExitStack() as stack:
        players = {spec: _agent(context, spec, stack) for spec in dict.fromkeys(specs.values())}
        if is_model(judge := config.scoring.judge.model):
            with open_client(judge, config.llm, context.halted) as client:
                _bill_check(context, judge, client.check(schema=SCORES_SAMPLE))
        agents = {role: players[spec] for role, spec in specs.items()}
        if config.strategy is not None:
            agents["coordinator"] = agents["builder"] = GivenStrategy(config.strategy)
        yield agents


def check_model(agent: ModelAgent, config: RunConfig, spec: str) -> Usage:
    """With the largest delivery of its roles, and with the labels, which go by a schema in place of tools."""
    roles = {role for role, each in specs_of(config).items() if each == spec}
    kind = kind_of(config)
    spent = agent.check(kind.largest_delivery, kind.agents_actions) if roles - {"review_worker"} else Usage()
    return spent + agent.check(Labels, ()) if "review_worker" in roles or not roles else spent


def _bill_check(context: Context, spec: str, usage: Usage, usd: float | None = None) -> None:
    Account(context.history, "key_check", ev.RUN, spec).bill(usage, exchanges="", usd=usd)


def _agent(context: Context, spec: str, stack: ExitStack) -> Agent:
    if spec == BUILTIN:
        return kind_of(context.config).builtin_agent(context.task, context.config)
    config, files = context.config, context.store.files
    sources = {prompt.name: files.get(prompt.blob).decode() for prompt in context.history.prompts}
    prompts = Prompts(sources, config.agents.memory_tokens, config.mode)
    if not (program := program_of(spec)):
        client = stack.enter_context(open_client(spec, config.llm, context.halted))
        agent = ModelAgent(spec, client, prompts, config.llm, config.scoring.sandbox, config.agents.max_turns)
        _bill_check(context, spec, check_model(agent, config, spec))
        return agent
    program.check()
    hidden = _hidden(context)
    if isinstance(program, CodingAgent):
        spent = check_answers(program, hidden, context.halted)
        _bill_check(context, spec, spent.usage, spent.usd)
    return CommandAgent(program, prompts, hidden, config.agents.command_timeout_s, context.halted)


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
    logs = [Path(f"{run}.log") for run in (*runs, *other_runs)]  # `ade mcp` writes them.
    places = [*runs, *other_runs, *filter(Path.exists, logs), *files, cache_folder(), Path(testbed.__file__).parent]
    return list(dict.fromkeys(place.resolve() for place in places))
