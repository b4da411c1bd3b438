"""A Run of open research, whose agents also choose the data, the method and the starting checkpoint."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from typing import TYPE_CHECKING, get_args

from ade.errors import AdeError, InputError, command, unknown
from ade.memory.history import History
from ade.orchestrator.kinds.kind import Export, Forecast, Rule, RunKind, seeds_to_confirm
from ade.records import events as ev
from ade.records.config import Role, RunConfig
from ade.records.jobs import EvalJob, Selection
from ade.records.recipe import MethodName
from ade.records.research.actions import ACTIONS, SubmitReport
from ade.records.research.views import Integrity

if TYPE_CHECKING:
    from ade.experiment.context import Context
    from ade.orchestrator.estimate import Sizes
    from ade.research.outside import RemoteActionApi
    from ade.roles.agent import Agent
    from ade.tasks.task import Task

OF_THE_LOOP = (
    *(
        "strategy",
        "mode",
        "lanes",
        "plans",
        "trials_per_plan",
        "memory_from",
        "baseline",
        "script",
        "compare",
        "review",
        "selection",
    ),
    *(
        "reuse",
        "automatic",
        "search.replications",
        "search.pilot",
        "search.time_s",
        "confirm.controls",
        "confirm.control_seeds",
        "data.features",
        "operator.keep_best",
        "agents.memory_tokens",
    ),
    *(f"agents.{role}" for role in ("builder", "analyzer", "review_worker", "plan_summarizer", "run_summarizer")),
)


class OpenResearch(RunKind):
    largest_delivery = SubmitReport
    agents_actions = tuple(ACTIONS.values())

    def check(self, task: Task, config: RunConfig) -> None:
        if config.goal is None:
            raise InputError(f"{task.name} needs a goal. Give --goal, or leave it out for the task's own.")
        if config.sft.added_tokens:
            raise InputError("Open research keeps the model's vocabulary as it is. Leave out sft.added_tokens.")

    def idle_settings(self, task: Task, config: RunConfig) -> Iterator[Rule]:
        yield OF_THE_LOOP, f"{task.name} is open research, whose limits are under `research`"
        set_by_agents = ("grpo.dynamic_sampling", "grpo.max_draws", "grpo.checkpoint_every")
        yield set_by_agents, "open research sets it for each experiment"

    def unused_sections(self, task: Task) -> tuple[str, ...]:
        return ()

    def check_agents(self, task: Task, config: RunConfig, given: Collection[Role] = ()) -> None:
        """The built-in researcher plays every role here without a playbook."""

    def builtin_agent(self, task: Task, config: RunConfig) -> Agent:
        from ade.research.builtin.researcher import BuiltinOpenResearcher

        return BuiltinOpenResearcher()

    def forecast(self, task: Task, config: RunConfig, sizes: Sizes, evaluation: EvalJob) -> Forecast:
        """It has no training of its own: its agents choose each one."""
        from ade.orchestrator.estimate import Budget, typical_training

        selection, methods = Selection(evaluation=evaluation.evaluation, order=task.order), get_args(MethodName)
        trainings = tuple(typical_training(config, method, sizes.training, selection)[0] for method in methods)
        counts = config.research.model_dump(include={"samples", "experiments", "workers", "reviews"})
        budget = Budget(**counts, seconds=config.limits.max_time_s, usd=config.limits.max_cost)
        return Forecast(
            jobs={} if config.research.evaluator else {"evaluation": evaluation}, trainings=trainings, budget=budget
        )

    def conduct(self, context: Context) -> None:
        from ade.research.campaign import conduct

        conduct(context)

    def wind_up(self, context: Context) -> None:
        from ade.research.campaign import wind_up

        wind_up(context)

    def guide(self, history: History, guided: ev.Guided, over: bool) -> str:
        store = history.store
        if over:
            raise AdeError(
                f"The research of {store.folder} has closed, so nobody would read it. Start a Run with --goal."
            )
        if not store.has(ev.Guided, guided.key):
            store.append(guided)
        return "Noted. It wakes the Main Agent."

    def ask_confirmation(self, history: History, seeds: int | None, say: Callable[[str], None]) -> str | None:
        from ade.memory.research import Research

        can_replay = Research(history.store).can_replay()
        if seeds is not None and not can_replay:
            raise InputError("This Run has no result, or no default recipe to replay it against. Leave out --seeds.")
        if not history.started.held_out or not history.closed:
            raise AdeError("A Run can be tested only if it has held-out sets, and once its research has closed.")
        replays = can_replay and (seeds is not None or history.config.confirm.seeds)
        planned = seeds_to_confirm(history, seeds) if replays else 0
        if history.is_tested(seeds) if replays else history.current_looks():
            return None
        history.store.append(ev.ConfirmationAsked(key=str(len(history.store.log)), seeds=planned))
        return f"A replay on {planned} seeds was asked for." if replays else "The held-out sets were asked for."

    def export(self, history: History, subject: str | None, adapter: bool) -> Export:
        """Never a checkpoint that is flagged."""
        from ade.memory.research import Research, training_of
        from ade.report.research.markdown import research_card
        from ade.research.integrity import audited

        research = Research(history.store)
        experiment = subject or research.best()
        if experiment is None:
            status = command("status", history.store.folder)
            raise AdeError(f"No accepted checkpoint beats the untrained model. See {status}.")
        if experiment not in (scored := [each.id for each in research.experiments().values() if each.score]):
            raise InputError(unknown("scored experiment", experiment, scored))
        for flag in audited(history.store).flags:
            if flag.experiment == experiment:
                raise AdeError(f"{flag} Export an accepted experiment.")
            if flag.experiment is None:
                raise AdeError(f"{flag} Nothing is exported from a flagged Run; `ade audit` lists every flag.")
        return Export(experiment, training_of(experiment), {"README.md": research_card(history, experiment)})

    def faults(self, history: History) -> list[str]:
        """The other invariants are about Plans, and the integrity categories stand in for them."""
        from ade.experiment.invariants import one_configuration

        return [f"Invariant 1: {fault}" for fault in one_configuration(history)]

    def flags(self, history: History) -> Integrity:
        from ade.research.integrity import audited

        return audited(history.store)

    def actions(self, history: History, actor: str | None) -> RemoteActionApi:
        from ade.research.outside import RemoteActionApi

        return RemoteActionApi(history, actor)
