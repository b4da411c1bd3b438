"""A Run of `ade compare`, in which nothing is searched: the user brings the arms."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from typing import TYPE_CHECKING, NoReturn

from ade.errors import AdeError, InputError, command, unknown
from ade.memory.history import History
from ade.orchestrator.kinds.kind import Export, Forecast, Rule, RunKind, seeds_to_confirm
from ade.records import events as ev
from ade.records.arms import TRAINED
from ade.records.base import Record
from ade.records.comparing import ArmReady, ArmsJudged
from ade.records.config import Role, RunConfig
from ade.records.ids import PlanId, TrainingId
from ade.records.jobs import EvalJob

if TYPE_CHECKING:
    from ade.experiment.context import Context
    from ade.orchestrator.estimate import Sizes
    from ade.roles.agent import Agent
    from ade.tasks.task import Task

OF_A_SEARCH = (
    *("goal", "research", "agents", "strategy", "mode", "lanes", "plans", "trials_per_plan", "memory_from", "review"),
    *("reuse", "baseline.seeds", "search.replications", "search.pilot", "search.time_s", "operator.keep_best"),
    *("confirm.enabled", "confirm.controls", "confirm.control_seeds"),
)


class Comparison(RunKind):
    largest_delivery = Record

    def check(self, task: Task, config: RunConfig) -> None:
        if config.goal is not None:
            raise InputError(f"{task.name} has no fixed recipe for arms to vary. Give another --task.")

    def idle_settings(self, task: Task, config: RunConfig) -> Iterator[Rule]:
        kinds = {arm.kind for arm in config.compare.arms}
        yield OF_A_SEARCH, "`ade compare` searches nothing"
        yield self.unused_sections(task), f"{task.name} does not train by it"
        yield (
            tuple(f"script.{key}" for key in type(config.script).model_fields if key != "time_s"),
            "it is for --task script",
        )
        if "command" not in kinds:
            yield ("script.time_s",), "no arm is a command"
        if not kinds.intersection(TRAINED):
            yield ("confirm.seeds",), "no arm is trained"
        if "samples" in kinds:
            yield (
                ("model", "data.train", "data.val", "data.test", "scoring", "evaluation", "prompt"),
                "the arms are scored already",
            )
        else:
            yield ("compare.metric", "compare.filter"), "no arm is a file of logged samples"

    def unused_sections(self, task: Task) -> tuple[str, ...]:
        return {"grpo": ("sft", "selection"), "sft": ("grpo",), "script": ("grpo", "sft", "selection")}[
            task.contract.method
        ]

    def check_agents(self, task: Task, config: RunConfig, given: Collection[Role] = ()) -> None:
        """It has none."""

    def builtin_agent(self, task: Task, config: RunConfig) -> Agent:
        from ade.roles.builtin.researcher import BuiltinResearcher

        return BuiltinResearcher(None)

    def forecast(self, task: Task, config: RunConfig, sizes: Sizes, evaluation: EvalJob) -> Forecast:
        raise InputError("A comparison has no dry run. Each arm is checked before any is trained.")

    def conduct(self, context: Context) -> None:
        from ade.comparison.campaign import conduct

        conduct(context)

    def wind_up(self, context: Context) -> None:
        """What its last stage found stands."""

    def guide(self, history: History, guided: ev.Guided, over: bool) -> str:
        _has_no(history, "agent to guide")

    def ask_confirmation(self, history: History, seeds: int | None, say: Callable[[str], None]) -> str | None:
        store, last = history.store, history.store.last(ArmsJudged)
        if not history.has_ended:
            raise AdeError(f"The comparison has not ended. Run {command('resume', store.folder)}.")
        if not any(arm.kind in TRAINED for arm in history.config.compare.arms):
            _has_no(history, "arm that is trained, so more seeds would add nothing")
        planned, most = (
            seeds_to_confirm(history, seeds),
            max((arm.seeds for arm in last.arms), default=0) if last else 0,
        )
        if last and last.is_final and (seeds is None or seeds <= most):
            return None
        store.append(ev.ConfirmationAsked(key=str(len(store.log)), seeds=max(planned, most)))
        return f"A comparison on {planned} seeds was asked for."

    def export(self, history: History, subject: str | None, adapter: bool) -> Export:
        from ade.report.arms.markdown import arm_card
        from ade.report.arms.summary import best_arm

        trained = [
            arm.name
            for arm in history.config.compare.arms
            if history.store.has(ev.Trained, TrainingId.fresh(arm.name, 0))
        ]
        if (name := subject or best_arm(history)) is None:
            raise AdeError(
                f"No arm was confirmed. To export one all the same, give --trial {' or '.join(trained) or 'NAME'}."
            )
        if name not in trained:
            raise InputError(unknown("trained arm", name, trained))
        arm = next(each for each in history.config.compare.arms if each.name == name)
        digest = history.store.need(ArmReady, name).model_digest
        base = (history.config.of_arm(arm).model, digest) if digest else None
        return Export(name, TrainingId.fresh(name, 0), {"README.md": arm_card(history, name, adapter)}, base)

    def faults(self, history: History) -> list[str]:
        from ade.experiment.invariants import one_configuration

        return [f"Invariant 1: {fault}" for fault in one_configuration(history)]

    def extend(self, history: History, plans: int) -> bool:
        _has_no(history, "Plans")

    def fork_points(self, history: History) -> list[PlanId]:
        _has_no(history, "Plans")

    def merge_candidates(self, history: History) -> list[str]:
        _has_no(history, "Trials to merge")


def _has_no(history: History, what: str) -> NoReturn:
    raise InputError(f"{history.store.folder} is a comparison, and has no {what}.")
