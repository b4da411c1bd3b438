"""What the store holds on a Run beside its summary, as its Markdown report and its page both read it."""

from typing import Any

from ade.memory.history import History
from ade.records import events as ev
from ade.records.config import MODES
from ade.records.summary import Summary
from ade.records.verdicts import BASELINE
from ade.report.confirmation import readings
from ade.report.layout import simpler_files
from ade.report.ledger import ledger_lines, utc
from ade.report.narration import preview_lines, setting
from ade.report.sheets import best_first

PRIVATE_SETTINGS: Any = {"llm": True, "operator": True, "scoring": {"judge": {"llm"}}}
"""A report gets passed around, and an address or a command in these may hold a secret."""


def run_facts(history: History, summary: Summary, more_notes: tuple[str, ...] = ()) -> dict[str, object]:
    """The values of a template."""
    store = history.store
    measured, preflighted = store.get(ev.ModelMeasured, ev.RUN), store.get(ev.Preflighted, ev.RUN)
    tested = store.get(ev.GraderTested, ev.RUN)
    seeds = (store.get(ev.Evaluated, training) for training in history.trainings(BASELINE))
    judged = store.all(ev.DeliveryJudged) if summary.cost.by_role else []
    return {
        "summary": summary,
        "started": history.started,
        "config": history.config.public(),
        "config_digest": history.config_digest,
        "prompts": history.prompts,
        "plans": history.plans,
        "mode": MODES[history.config.mode],
        "notes": [
            *history.started.notes,
            *(note for each in (measured, tested) if each for note in each.notes),
            *more_notes,
        ],
        "choices": [setting(each) for each in history.choices],
        "preview": "\n".join(preview_lines(shown))
        if preflighted and (shown := preflighted.preflight.preview)
        else None,
        "preflight": preflighted.preflight if preflighted else None,
        "baseline_seeds": [each.score for each in seeds if each],
        "controls": list(readings(summary.confirmation)),
        "simpler": simpler_files(summary.confirmation),
        "trials": best_first(summary),
        "judged": [each for each in judged if each.number == 1 and each.role != "review_worker"],
        "abandoned": store.all(ev.PlanAbandoned),
        "memory": history.run_memory() if history.published() else None,
        "audited": store.get(ev.Audited, history.closing),
        "latest": utc(store.log[-1].time)[:-3],
        "settings": history.config.public().model_dump_json(indent=2, exclude=PRIVATE_SETTINGS),
        "ledger": list(ledger_lines(history)),
    }
