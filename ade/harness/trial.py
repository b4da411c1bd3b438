"""A Trial, as a state machine.

Each step commits its record in one transaction and does nothing if that record exists. So the graph needs no
checkpointer: a resumed Trial walks it from the start and passes through what is done.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Literal, TypedDict

from langgraph.graph import END, START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.runtime import get_runtime
from langsmith import tracing_context

from ade.errors import JobFailed
from ade.experiment.budget import BudgetSpent
from ade.experiment.context import Context
from ade.experiment.training import evaluate
from ade.harness.adjudication import adjudicate
from ade.harness.analysis import analyze, design_review
from ade.harness.audit import audit_trial
from ade.harness.building import build
from ade.harness.evidence import package
from ade.harness.labelling import label
from ade.harness.pilot import lost_pilot
from ade.harness.publication import drain_queue, publish_plan_memory
from ade.harness.racing import race
from ade.harness.training import train
from ade.records import events as ev
from ade.records.ids import TrialId


class TrialState(TypedDict):
    trial: str


def freeze(context: Context, trial: str) -> None:
    history, store = context.history, context.store
    if not store.get(ev.TrialFrozen, trial):
        admitted = store.need(ev.PlanAdmitted, TrialId(trial).plan)
        frozen = ev.TrialFrozen(
            key=trial,
            plan=admitted.key,
            plan_digest=store.entry(ev.PlanAdmitted, admitted.key).digest_of("plan"),
            plan_memory_version=history.plan_memory(admitted.key).version,
            run_memory_version=history.run_memory().version,
            config_digest=store.entries(ev.RunStarted, ev.Configured, ev.Forked)[-1].digest_of("config"),
        )
        store.append(frozen)


def execute(context: Context, trial: str) -> None:
    training = context.history.training(trial)
    context.activity(trial, None)
    try:
        if (
            context.config.search.pilot
            and not context.store.has(ev.Trained, training)
            and (reason := lost_pilot(context, trial))
        ):
            context.store.append(ev.TrialFailed(key=trial, status="lost_pilot", reason=reason))
            return
        train(context, training)
        evaluate(context, training)
    except BudgetSpent as failure:
        context.store.append(ev.TrialFailed(key=trial, status="cancelled", reason=str(failure)))
    except JobFailed as failure:
        status = "evaluation_missing" if context.store.get(ev.Trained, training) else "engine_failed"
        context.store.append(ev.TrialFailed.model_validate({"key": trial, "status": status, "reason": str(failure)}))


def publish(context: Context, trial: str) -> None:
    publish_plan_memory(context, trial)
    drain_queue(context)


def run_trial(context: Context, trial: str) -> None:
    if context.store.get(ev.RunMemoryPublished, trial):
        return
    with tracing_context(enabled=False):  # LangSmith's variables would otherwise send each step to a third party.
        trial_graph().invoke({"trial": trial}, context=context)
    context.activity(trial, None)


@cache
def trial_graph() -> CompiledStateGraph[TrialState, Context, TrialState, TrialState]:
    """`docs/how-it-works/architecture.md` is drawn from it."""
    graph = StateGraph(TrialState, context_schema=Context)
    for stage in (
        freeze,
        build,
        execute,
        race,
        package,
        design_review,
        label,
        analyze,
        audit_trial,
        adjudicate,
        publish,
    ):
        graph.add_node(stage.__name__, partial(_run_stage, stage))

    graph.add_edge(START, "freeze")
    # A Trial that fails goes straight to adjudication, and is still published.
    graph.add_conditional_edges("freeze", _health, {"ok": "build", "failed": "adjudicate"})
    graph.add_conditional_edges("build", _health, {"ok": "execute", "failed": "adjudicate"})
    # Further seeds train while the first one's evidence is packaged.
    graph.add_conditional_edges("execute", _after_training, {"ok": "package", "scored": "race", "failed": "adjudicate"})
    graph.add_edge("package", "design_review")
    graph.add_edge("design_review", "label")
    graph.add_edge("label", "analyze")
    graph.add_edge(["analyze", "race"], "audit_trial")
    graph.add_edge("audit_trial", "adjudicate")
    graph.add_edge("adjudicate", "publish")
    graph.add_edge("publish", END)
    return graph.compile()


def _run_stage(stage: Callable[[Context, str], None], state: TrialState) -> None:
    stage(get_runtime(Context).context, state["trial"])


def _after_training(state: TrialState) -> list[str]:
    return ["ok", "scored"] if _health(state) == "ok" else ["failed"]


def _health(state: TrialState) -> Literal["ok", "failed"]:
    return "failed" if get_runtime(Context).context.store.has(ev.TrialFailed, state["trial"]) else "ok"
