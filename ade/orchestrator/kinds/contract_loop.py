"""A Run of Plans and Trials, whose task fixes the recipe and leaves agents one strategy to write."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from typing import TYPE_CHECKING

from ade.errors import AdeError, InputError, command, unknown
from ade.memory.history import History
from ade.orchestrator.kinds.kind import Export, Forecast, Rule, RunKind, seeds_to_confirm
from ade.records import events as ev
from ade.records.config import BUILTIN, Role, RunConfig
from ade.records.deliveries import Proposal
from ade.records.ids import PlanId
from ade.records.jobs import EvalJob, Selection
from ade.records.verdicts import BASELINE
from ade.report.layout import PATCH_FILE

if TYPE_CHECKING:
    from ade.experiment.context import Context
    from ade.orchestrator.estimate import Sizes
    from ade.roles.agent import Agent
    from ade.tasks.task import Task

OF_OPEN_RESEARCH = ("goal", "research", "agents.worker")
OTHER_METHOD = {
    "grpo": ("sft", "selection", "script"),
    "sft": ("grpo", "script"),
    "script": ("grpo", "sft", "selection"),
}
OF_OWN_TRAINING = ("grpo", "sft", "selection", "search.pilot", "evaluation.pick_samples", "data.features", "reuse")


class ContractLoop(RunKind):
    largest_delivery = Proposal

    def check(self, task: Task, config: RunConfig) -> None:
        if config.goal is not None:
            raise InputError(f"`goal` is for open research, and {task.name} has a fixed recipe. Use --task posttrain.")

    def idle_settings(self, task: Task, config: RunConfig) -> Iterator[Rule]:
        yield OF_OPEN_RESEARCH, f"it is for open research, and {task.name} has a fixed recipe. Use --task posttrain"
        yield ("compare",), "it is for `ade compare`"
        yield ("script.sources", "script.digests"), "ADE reads it from script.folder"
        if task.contract.method == "script":
            yield OF_OWN_TRAINING, "your script does the training"
        else:
            yield ("script",), "it is for --task script"
        if task.contract.method == "grpo":
            of_sft = ("sft", "selection", "data.trajectory_columns")
            yield (*of_sft, "compute.engine.sft"), f"{task.name} trains by GRPO, whose keys are under `grpo`"
        elif task.contract.method == "sft":
            of_grpo = ("grpo", "scoring.sign_rule", "compute.engine.grpo")
            yield of_grpo, f"{task.name} trains by SFT, whose keys are under `sft`"
        if not task.contract.shapes_rewards:
            yield ("scoring.sign_rule",), f"a strategy of {task.name} shapes no reward"
        if not config.grpo.dynamic_sampling:
            yield ("grpo.max_draws",), "grpo.dynamic_sampling is off"
        if not config.evaluation.pick_samples:
            yield ("sft.patience",), "no checkpoint is scored while evaluation.pick_samples is 0"
        if not config.parts.audits:
            yield ("review.audit", "agents.reviewer"), f"the mode {config.mode} has no audits"
        if not config.parts.summaries:
            yield ("agents.plan_summarizer", "agents.run_summarizer"), f"the mode {config.mode} has no Summarizers"

    def unused_sections(self, task: Task) -> tuple[str, ...]:
        return OTHER_METHOD[task.contract.method]

    def check_agents(self, task: Task, config: RunConfig, given: Collection[Role] = ()) -> None:
        searching: tuple[Role, ...] = ("coordinator", "builder")
        unplayed = [role for role in searching if config.agents.of(role) == BUILTIN and role not in given]
        if unplayed and task.contract.method == "script" and not config.script.tune and config.strategy is None:
            raise InputError(
                "The built-in researcher searches the numbers that you name. Add --tune NAME, such as --tune "
                "learning_rate, or bring a language model with --agent."
            )
        if unplayed and task.playbook is None and config.strategy is None:
            raise InputError(
                f"{task.name} has no playbook for the built-in researcher, so it needs a model agent as its "
                f"{' and '.join(unplayed)}. Add --agent openai:MODEL, anthropic:MODEL or command:CMD, or train a "
                "strategy of your own with `ade try`."
            )

    def builtin_agent(self, task: Task, config: RunConfig) -> Agent:
        from ade.roles.builtin.researcher import BuiltinResearcher

        return BuiltinResearcher(task.playbook and task.playbook.fitting(config))

    def forecast(self, task: Task, config: RunConfig, sizes: Sizes, evaluation: EvalJob) -> Forecast:
        from ade.engine import engines
        from ade.experiment.methods import METHODS
        from ade.orchestrator.estimate import estimate, typical_training

        method, size = task.contract.method, config.selection.size
        if method == "script":
            return Forecast(jobs={"evaluation": evaluation}, trainings=(), estimate=estimate(task, config, sizes))
        if wrong := engines.mismatch(config, method):
            raise InputError(wrong)
        too_few = f"The pool has {sizes.training} trajectories. Give {size} or more, or lower selection.size."
        selection = Selection(evaluation=evaluation.evaluation, order=task.order)
        training, pool = typical_training(config, method, sizes.training, selection)
        return Forecast(
            jobs={
                "pre-flight": METHODS[method].rehearsal(training, pool),
                "training": training,
                "evaluation": evaluation,
            },
            trainings=(training,),
            lacks=(too_few,) if method == "sft" and sizes.training < size else (),
            estimate=estimate(task, config, sizes),
        )

    def conduct(self, context: Context) -> None:
        from ade.harness.campaign import conduct

        conduct(context)

    def wind_up(self, context: Context) -> None:
        from ade.harness.campaign import wind_up

        wind_up(context)

    def guide(self, history: History, guided: ev.Guided, over: bool) -> str:
        store = history.store
        if not store.has(ev.Guided, guided.key):
            store.append(guided)
        decided = {*store.keys(ev.PlanAdmitted), *store.keys(ev.PlanAbandoned)}
        begun = [plan for plan in history.begun_plans() if plan not in decided]
        missed = f" It comes too late for {', '.join(begun)}, which `ade fork --guide` can reach." if begun else ""
        if over:
            extending = command("resume", store.folder, "--plans", "N")
            return f"Noted. No more Plans are due, so it is read once you extend the Run: {extending}.{missed}"
        return f"Noted. Each Plan that is begun from now on will have it.{missed}"

    def ask_confirmation(self, history: History, seeds: int | None, say: Callable[[str], None]) -> str | None:
        store, planned = history.store, seeds_to_confirm(history, seeds)
        if not history.closed:
            raise AdeError(
                f"Research has not closed, so the held-out sets stay shut. Run {command('resume', store.folder)}."
            )
        if history.best() == BASELINE:
            say("No Trial beat the baseline, so the held-out sets are not opened for one.")
            return None
        if history.is_tested(seeds):
            return None
        store.append(ev.ConfirmationAsked(key=str(len(store.log)), seeds=planned))
        return f"Confirmation on {planned} seeds was asked for."

    def export(self, history: History, subject: str | None, adapter: bool) -> Export:
        from ade.report.markdown import model_card

        store, status = history.store, command("status", history.store.folder)
        if subject is None and store.has(ev.BaselineCompared, BASELINE) and not history.published():
            raise AdeError(
                f"The Run stopped at its baseline, and has no result. See {status}, or give --trial baseline."
            )
        trial = subject or history.best()
        if trial not in (known := [BASELINE, *history.trials()]):
            raise InputError(unknown("Trial", trial, known))
        if not store.get(ev.Evaluated, history.training(trial)):
            raise AdeError(f"{trial} has no scored checkpoint. See {status} for the Trials that do.")
        source = store.need(ev.StrategyAdmitted, trial).strategy.source
        files = {"strategy.py": source, "README.md": model_card(history, trial, adapter)}
        patch = history.patch(trial)
        return Export(trial, history.training(trial), files | ({PATCH_FILE: patch} if patch else {}))

    def faults(self, history: History) -> list[str]:
        from ade.harness.invariants import invariant_faults

        return invariant_faults(history)

    def extend(self, history: History, plans: int) -> bool:
        from ade.experiment.budget import shortfall

        store, folder = history.store, history.store.folder
        if not history.has_ended and plans == history.plans and not history.ending:
            return False
        if history.config.strategy is not None:
            raise InputError(f"{folder} trained one given strategy, and has no Coordinator to write more Plans.")
        limit = store.get(ev.LimitReached, ev.RUN)
        if reason := limit.reason if limit else shortfall(history, history.wall_seconds):
            raise AdeError(
                f"{folder} cannot be extended, because its limits never change. {reason} "
                f"Start a new Run with --memory-from {shlex.quote(str(folder))}."
            )
        if history.cancelling and not history.has_ended:
            raise AdeError(
                f"{folder} is being cancelled. Complete that with {command('cancel', folder)}, then extend it."
            )
        used = Counter(PlanId(key).lane for kind in (ev.PlanAdmitted, ev.PlanAbandoned) for key in store.keys(kind))
        most = max(used.values(), default=0)
        no_room = sum(used.values()) >= plans * history.config.lanes
        if plans < max(most, 1) or (no_room and history.closed):
            raise InputError(
                f"--plans counts all of a lane's Plans, and {folder} has had {most}. "
                f"For {max(plans, 1)} more, give --plans {most + max(plans, 1)}."
            )
        store.append(ev.Extended(key=str(store.count(ev.Extended) + 1), plans=plans))
        return True

    def fork_points(self, history: History) -> list[PlanId]:
        return history.begun_plans()

    def merge_candidates(self, history: History) -> list[str]:
        if history.started.contract.startswith("harness."):
            raise InputError(
                "Each of these models was trained under a harness of its own, so a merge has none to be scored in."
            )
        return [each.trial for each in history.ranking()]
