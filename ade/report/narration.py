"""One plain line for each event that someone watching a Run would want to hear of."""

import json
from collections.abc import Iterator, Sequence

from ade.engine import memory
from ade.memory.history import History
from ade.records import events as ev
from ade.records import seeds as sev
from ade.records.config import MODES, Choice, RunConfig
from ade.records.ids import TrainingId
from ade.records.verdicts import BASE, BASELINE, Preflight, Preview
from ade.report.confirmation import level
from ade.report.kinds import reports_of
from ade.report.ledger import describe
from ade.report.text import counted, duration, first_line, size

PROMPT_CHARACTERS = 1200


def narrate(history: History, event: ev.Event) -> Iterator[str]:
    if lines := list(reports_of(history).own_lines(history, event)):
        yield from lines
        return
    match event:
        case ev.RunStarted():
            yield from (*event.notes, *_chosen(event.choices))
        case ev.Configured():
            yield from _chosen(event.choices)
        case ev.ModelMeasured():
            yield from (*event.notes, *_how_it_trains(history.config, event))
        case ev.GraderTested():
            yield from event.notes
        case ev.RateTried():
            yield f"Sweep, learning rate {event.rate:g}: Average {event.score.average:.1f}"
        case ev.Preflighted():
            yield from preview_lines(event.preflight.preview) if event.preflight.preview else ()
            yield from () if event.preflight.refusal else _preflight(event.preflight)
        case ev.Evaluated() if event.key in (BASE, *history.trainings(BASELINE)):
            name = "Untrained model" if event.key == BASE else f"Baseline, seed {TrainingId(event.key).seed_index + 1}"
            reused = " (reused from the cache)" if event.reused else ""
            yield f"{name}: Average {event.score.average:.1f}, Pass {event.score.pass_:.1f}{reused}"
        case ev.PlanAdmitted():
            sources = f" of {' and '.join(event.plan.sources)}" if event.plan.sources else ""
            yield f"{event.key} ({event.plan.relation}{sources}): {event.plan.title}"
        case sev.SeedsGranted():
            yield from (f"  {trial} gets another seed: {reason}." for trial, reason in event.reasons.items())
        case sev.TrainingLost():
            yield f"  {event.key} failed. {first_line(event.reason)}"
        case sev.Remeasured():
            yield from _remeasured(history, event)
        case sev.StageJudged():
            yield f"  On {event.seeds} fresh seeds, held out: {event.delta} ({level(event.level)} interval)."
        case ev.PlanAbandoned():
            yield f"{event.key} was abandoned. {event.reason}"
        case ev.DeliveryJudged() if event.faults:
            yield f"{event.subject}: sent back to the {event.role}. {first_line(event.faults[0])}"
        case ev.AttemptFailed():
            yield f"{event.step}: an Attempt failed ({event.fault}). {first_line(event.message)}"
        case ev.Audited() if event.audit and event.audit.violations:
            yield from (f"{item.trial}: the audit found a violation. {item.text}" for item in event.audit.violations)
        case ev.Guided() | ev.FinishAsked() | ev.CancelAsked() | ev.Extended():
            entry, detail = describe(event)
            yield f"{entry.capitalize()}: {first_line(detail)}"
        case ev.LimitReached():
            yield f"Ending the Run. {event.reason}"
        case ev.PlanMemoryPublished():
            yield _ended(history, event)
        case ev.ResearchClosed() if history.config.confirm.enabled and _may_look(history):
            seeds = history.config.confirm.seeds
            retraining = (
                f", and retraining {event.leaders[-1]} on up to {seeds} fresh seeds" if seeds and event.leaders else ""
            )
            yield f"Research closed. Opening the held-out sets{retraining}."


def setting(choice: Choice) -> str:
    value = (
        counted(len(choice.value), "row")
        if choice.key == "prompt.examples" and isinstance(choice.value, list)
        else json.dumps(choice.value, ensure_ascii=False)
    )
    return f"{choice.key} = {value} ({choice.reason})"


def _chosen(choices: Sequence[Choice]) -> Iterator[str]:
    if choices:
        yield "Chosen, where you set nothing:"
        yield from (f"  {setting(choice)}" for choice in choices)


def preview_lines(preview: Preview) -> Iterator[str]:
    yield f"The model reads: {_quoted(preview.prompt, PROMPT_CHARACTERS)}"
    if preview.target:
        yield f"It is taught:    {_quoted(preview.target)}"
    for each in preview.samples:
        yield f"Untrained, on {_quoted(each.problem)}"
        yield f"  it scores {each.score:.2g} for {_quoted(each.response)}; the reference is {_quoted(each.reference)}"


def _quoted(text: str, most: int = 160) -> str:
    """On one line, with both ends: an answer stands at the end."""
    return repr(text if len(text) <= most else f"{text[: most // 2]} [...] {text[-most // 2 :]}")


def _may_look(history: History) -> bool:
    return bool(history.started.held_out) and not history.cancelling


def _how_it_trains(config: RunConfig, measured: ev.ModelMeasured) -> Iterator[str]:
    if measured.precision == "bfloat16":
        yield "It computes in bfloat16, with float32 attention scores, log-probs and optimizer."
    for method, recipe in (("grpo", config.grpo), ("sft", config.sft)):
        if recipe.lora_rank:
            swept = f"{method}.learning_rate" in config.automatic
            rate = "a learning rate from the sweep" if swept else f"learning rate {recipe.learning_rate:g}"
            yield f"{method.upper()} trains a LoRA adapter of rank {recipe.lora_rank}, at {rate}."


def _preflight(preflight: Preflight) -> Iterator[str]:
    held_out = f" and {preflight.detectable_held_out:.1f} in confirmation" if preflight.detectable_held_out else ""
    yield (
        f"Pre-flight passed. Smallest detectable gain: about {preflight.detectable_in_loop:.1f} points in the loop"
        f"{held_out}. Expect about {duration(preflight.seconds)} and {size(preflight.disk_bytes)}."
    )
    if preflight.trainings:
        yield f"The budget is {preflight.trainings}."
    if preflight.memory:
        yield memory.describe(preflight.memory)
    for row in preflight.validity:
        if row.light in ("amber", "red"):
            yield f"Pre-flight is {row.light} for {row.name}: {row.reading}. {row.likely_cause}"


def _remeasured(history: History, event: sev.Remeasured) -> Iterator[str]:
    """Only what is news: a Trial's further seeds, or another conclusion."""
    store = history.store
    earlier = {
        one.outcome.trial: one for each in store.all(sev.Remeasured)[: int(event.key) - 1] for one in each.revised
    }
    for each in event.revised:
        trial, compared = each.outcome.trial, each.outcome.against_comparator
        then = earlier.get(trial)
        was = (then or store.need(ev.Adjudicated, trial)).outcome.against_comparator
        if compared and was and (compared.seeds, each.hypothesis) != (was.seeds, then and then.hypothesis):
            hypothesis = history.hypothesis(trial) if MODES[history.config.mode].summaries else None
            result = f"{compared.of(history.order[0])} against {compared.against} on {counted(compared.seeds, 'seed')}"
            yield f"  {trial}, revised: {result}" + (f"; hypothesis {hypothesis}" if hypothesis else "")
    if event.lead:
        yield f"  The best is now {event.best}."


def _ended(history: History, event: ev.PlanMemoryPublished) -> str:
    outcome, metric = event.update.outcome, history.order[0]
    if not outcome.score or not outcome.against_comparator:
        return f"  {event.key} {outcome.status}: {first_line(outcome.failure or '')}"
    lead = history.store.need(ev.Adjudicated, event.key).lead
    remarks = [f"hypothesis {event.update.hypothesis}"] if MODES[history.config.mode].summaries else []
    remarks += ["new best" + (", within noise" if lead.low <= 0 else "")] if lead else []
    remarks += [f"red for {row.name}" for row in outcome.validity if row.light == "red"]
    remarks += [f"realization {verdict}"] if (verdict := outcome.realization.verdict) != "verified" else []
    comparison = outcome.against_comparator
    result = (
        f"{metric.capitalize()} {outcome.score.of(metric):.1f}, {comparison.of(metric)} against {comparison.against}"
    )
    result += f" on {comparison.seeds} seeds" if comparison.seeds > 1 else ""
    return "; ".join((f"  {event.key}: {result}", *remarks))
