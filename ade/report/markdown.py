"""Reports and memories as Markdown. Every value that a template prints is escaped unless it is `Markdown` already."""

from collections.abc import Sequence
from datetime import UTC, datetime
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

from ade.memory.history import History
from ade.memory.tables import Evidence
from ade.records import events as ev
from ade.records.deliveries import Audit
from ade.records.evidence import Citation
from ade.records.llm import ChatRequest, Exchange
from ade.records.summary import Summary
from ade.records.verdicts import BASELINE
from ade.report.cost import spend_by
from ade.report.research_dag import outline
from ade.report.summary import summarize
from ade.report.text import duration, fenced, inline, size

QUOTED_CHARACTERS = 200


class Markdown(str):
    """Text that a template may print as it is."""


def run_report(history: History, summary: Summary) -> str:
    store = history.store
    measured, preflighted = store.get(ev.ModelMeasured, ev.RUN), store.get(ev.Preflighted, ev.RUN)
    return _render(
        "run",
        summary=summary,
        started=history.started,
        notes=[*history.started.notes, *(measured.notes if measured else ())],
        preflight=preflighted.preflight if preflighted else None,
        baseline_seeds=[each.score for each in store.all(ev.Evaluated) if each.key in history.trainings(BASELINE)],
        trials=sorted(
            summary.trials, key=lambda each: -((each.average if summary.metric == "average" else each.pass_) or 0)
        ),
        outline=list(outline(history)),
        judged=[each for each in store.all(ev.DeliveryJudged) if each.number == 1 and each.role != "review_worker"],
        abandoned=store.all(ev.PlanAbandoned),
        memory=history.run_memory() if history.published() else None,
        audited=store.get(ev.Audited, ev.RUN),
        ledger=[
            (datetime.fromtimestamp(entry.time, UTC).strftime("%Y-%m-%d %H:%M:%S"), entry.event)
            for entry in store.log
            if isinstance(entry.event, ev.StateChanged | ev.HeldOutOpened)
        ],
    )


def trial_report(history: History, trial: str) -> str:
    store, training = history.store, history.training(trial)
    audits = [each for each in store.all(ev.Audited) if trial in each.scope]
    evidence = Evidence(history.tables(trial), store.files)
    return _render(
        "trial",
        trial=trial,
        order=history.order,
        score=history.score(trial),
        admitted=None if trial == BASELINE else history.plan_of(trial),
        built=store.get(ev.StrategyAdmitted, trial),
        trained=store.get(ev.Trained, training),
        packaged=store.get(ev.EvidencePackaged, trial),
        designed=store.get(ev.ReviewDesigned, trial),
        analyzed=store.get(ev.Analyzed, trial),
        audits=[(each, _about(each.audit, trial)) for each in audits if each.key != ev.RUN or len(audits) == 1],
        adjudicated=store.get(ev.Adjudicated, trial),
        published=store.get(ev.PlanMemoryPublished, trial),
        attempts=[each for each in store.all(ev.AttemptFailed) if each.step.startswith(training)],
        agents=history.config.agents,
        spends=spend_by([each for each in store.all(ev.ModelCalled) if each.subject == trial], lambda call: call.role),
        excerpt=lambda citation: _excerpt(citation, evidence),
    )


def run_memory(history: History, version: int) -> str:
    return _render("run_memory", memory=history.run_memory(version))


def plan_memory(history: History, plan: str, version: int) -> str:
    admitted = history.store.need(ev.PlanAdmitted, plan)
    return _render("plan_memory", memory=history.plan_memory(plan, version), plan=admitted.plan, order=history.order)


def calls(turns: Sequence[tuple[ev.ModelCalled, Exchange]]) -> str:
    """Each request without the part that repeats the turn before it."""
    latest: dict[str, ChatRequest] = {}
    shown = []
    for call, exchange in turns:
        request, conversation = exchange.request, call.key.rpartition("/")[0]
        before = latest.get(conversation)
        continues = before and request.messages[: len(before.messages)] == before.messages
        shown.append((call, request, len(before.messages) if before and continues else 0, exchange.reply))
        latest[conversation] = request
    return _render("calls", calls=shown)


def model_card(history: History, trial: str) -> str:
    evaluated = history.store.need(ev.Evaluated, history.training(trial))
    prompt = history.config.prompt.model_dump_json(indent=2, exclude={"max_tokens"})
    summary = summarize(history, live=False)
    return _render(
        "model_card", trial=trial, evaluated=evaluated, config=history.config, prompt=prompt, summary=summary
    )


def _about(audit: Audit | None, trial: str) -> Audit | None:
    """The part of an audit that concerns one Trial."""
    if audit is None or all(item.trial == trial for item in audit.items):
        return audit
    sections = ("supported", "uncertain", "violations", "regressions", "missing_comparisons")
    kept = {name: tuple(item for item in getattr(audit, name) if item.trial == trial) for name in sections}
    return audit.model_copy(update={**kept, "summary": "On this Trial, among others:", "next_steps": ()})


def _excerpt(citation: Citation, evidence: Evidence) -> str:
    if citation.figures:
        return ", ".join(f"{name} {figure}" for name, figure in citation.figures.items())
    fields = evidence.record(citation.record) or {}
    shown = " → ".join(str(fields[name]) for name in ("problem", "response") if name in fields)
    return shown if len(shown) <= QUOTED_CHARACTERS else shown[:QUOTED_CHARACTERS] + "…"


def _render(name: str, **values: object) -> str:
    return _environment().get_template(f"{name}.md.jinja").render(values).strip() + "\n"


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("ade.report"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_escaped,
    )
    environment.filters |= {
        "fenced": _fenced,
        "indentation": lambda depth: Markdown("  " * depth),
        "duration": duration,
        "size": size,
    }
    return environment


def _fenced(text: str, language: str = "") -> Markdown:
    return Markdown(fenced(text, language))


def _escaped(value: object) -> str:
    if isinstance(value, Markdown):
        return value
    if value is None:
        return "-"
    return f"{value:.1f}" if isinstance(value, float) else inline(str(value))
