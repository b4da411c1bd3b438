"""Reports and memories as Markdown. Every value that a template prints is escaped unless it is `Markdown` already."""

import re
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path

import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined

from ade.memory.history import History
from ade.records import events as ev
from ade.records.config import MODES, RunConfig
from ade.records.ids import Key
from ade.records.llm import ChatRequest, Exchange
from ade.records.memory import KeptLesson, RunMemory
from ade.records.summary import Summary
from ade.records.verdicts import BASELINE
from ade.report.records import Records
from ade.report.run_facts import run_facts
from ade.report.summary import summarize
from ade.report.text import duration, fenced, inline, size
from ade.report.trials.facts import breakdown, outline, tally, trial_facts, unreadable

CONTESTS_SHOWN = 3
HUB_ID = re.compile(r"[\w.-]+/[\w.-]+")


class Markdown(str):
    """Text that a template may print as it is."""


def run_report(history: History, summary: Summary) -> str:
    return render("run", **run_facts(history, summary), outline=list(outline(history)))


def trial_report(history: History, trial: str, records: Records | None = None) -> str:
    records, comparator = records or Records(history), None if trial == BASELINE else history.plan_of(trial).comparator
    counted = tally(history, *((name, history.training(name)) for name in (trial, comparator))) if comparator else None
    counted = counted if history.tables(trial) else None
    return render(
        "trial",
        **trial_facts(history, trial),
        excerpt=records.excerpt,
        breakdown=breakdown(records, trial, comparator),
        unreadable=unreadable(records, trial),
        tally=counted,
        won=counted.contests(counted.won[:CONTESTS_SHOWN], records.record) if counted else [],
        lost=counted.contests(counted.lost[:CONTESTS_SHOWN], records.record) if counted else [],
    )


def run_memory(history: History, version: int) -> str:
    return render("run_memory", memory=history.run_memory(version))


def plan_memory(history: History, plan: str, version: int) -> str:
    admitted = history.store.need(ev.PlanAdmitted, plan)
    memory, mode = history.plan_memory(plan, version), MODES[history.config.mode]
    return render("plan_memory", memory=memory, plan=admitted.plan, order=history.order, mode=mode)


def calls(turns: Sequence[tuple[ev.ModelCalled, Exchange]]) -> str:
    """Each request without the part that repeats the turn before it."""
    latest: dict[str, ChatRequest] = {}
    shown = []
    for call, exchange in turns:
        request, conversation = exchange.request, Key(call.key).parent
        before = latest.get(conversation)
        continues = before and request.messages[: len(before.messages)] == before.messages
        shown.append((call, request, len(before.messages) if before and continues else 0, exchange.reply))
        latest[conversation] = request
    return render("calls", calls=shown)


def model_card(history: History, trial: str, adapter: bool) -> str:
    evaluated = history.store.need(ev.Evaluated, history.training(trial))
    harness, config = history.harness_of(history.training(trial)), history.config
    facts = card_facts(history, config.model_copy(update={"prompt": config.prompt.under(harness)})) | {
        "evaluated": evaluated,
        "summary": summarize(history, live=False),
    }
    return render("model_card", trial=trial, adapter=adapter, harness=harness, **facts)


def card_facts(history: History, config: RunConfig) -> dict[str, object]:
    """What every model card says. Files go by their names alone, since a card gets published."""
    started, data = history.started, config.data
    is_on_the_hub = HUB_ID.fullmatch(config.model) and not Path(config.model).exists()
    metadata = {
        **({"base_model": config.model} if is_on_the_hub else {}),
        "pipeline_tag": "text-generation",
        "tags": ["ade"],
    }
    pool = started.trajectories or started.train
    origin = Path(data.train).name if data.train else f"the {config.profile} profile of {config.task}"
    trained = f"a pool of {pool.count:,} rows from {origin}" if pool.count else "the script's own"
    held_out = ", ".join(f"{each.name} ({each.count:,} problems)" for each in started.held_out) or "none"
    return {
        "config": config,
        "metadata": Markdown(yaml.safe_dump(metadata).strip()),
        "data": f"for training, {trained}; held out, {held_out}; graded by the {config.scoring.grader.kind} grader.",
        "prompt": config.prompt.model_dump_json(
            indent=2, exclude={"max_tokens", "harness", *(() if config.prompt.tools else ("tools",))}
        ),
    }


def render(name: str, **values: object) -> str:
    return _environment().get_template(f"{name}.md.jinja").render(values).strip() + "\n"


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("ade.report"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        finalize=_escaped,
    )
    environment.filters |= {
        "fenced": _fenced,
        "lessons": _lessons,
        "indentation": lambda depth: Markdown("  " * depth),
        "duration": duration,
        "size": size,
    }
    return environment


def _lessons(memory: RunMemory, kind: str) -> Markdown:
    return Markdown("\n".join(_lesson(each) for each in memory.lessons if each.kind == kind))


@lru_cache(maxsize=16_384)
def _lesson(lesson: KeptLesson) -> str:
    """Cached, because every later version of the memory repeats it."""
    source = f"imported from {lesson.imported_from}" if lesson.imported_from else ", ".join(lesson.trials)
    effects = "".join(f" {each}." for each in lesson.effects)
    return f"- {inline(lesson.id)}: {inline(lesson.text + effects)} ({inline(source)})"


def _fenced(text: str, language: str = "") -> Markdown:
    return Markdown(fenced(text, language))


def _escaped(value: object) -> str:
    if isinstance(value, Markdown):
        return value
    if value is None:
        return "-"
    return f"{value:.1f}" if isinstance(value, float) else inline(str(value))
