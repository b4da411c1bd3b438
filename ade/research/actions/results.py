"""Reading what experiments found. Only a Reviewer gets anything about single items."""

import time

from ade.experiment.comparison import scores
from ade.experiment.figures import fields_of
from ade.experiment.methods.method import evenly_spaced
from ade.memory.research import training_of
from ade.records import events as ev
from ade.records.research import actions
from ade.records.research import events as rev
from ade.records.verdicts import BASE
from ade.research.actions.call import Call, perform
from ade.research.evaluation import difference

CURVE_POINTS = 10
CURVE = {"step", "accuracy", "reward", "loss", "kl", "entropy", "spread", "tokens", "truncated"}
LISTED_ITEMS = 30


@perform.register
def _quota(_: actions.CheckQuota, call: Call) -> object:
    order = call.research.history.order
    scored = [each for each in call.research.experiments().values() if each.score]
    scored.sort(key=lambda each: each.score.rank(order) if each.score else (), reverse=True)
    return {"base": call.research.score(BASE), "best": call.research.best(), "experiments": scored}


@perform.register
def _sync(action: actions.SyncResults, call: Call) -> object:
    def waiting() -> bool:
        experiments = call.research.experiments().values()
        return any(each.worker == call.actor and each.status in ("staged", "running") for each in experiments)

    deadline = time.monotonic() + action.wait_s
    while waiting() and time.monotonic() < deadline:
        seen = len(call.store.log)
        with call.unlocked():
            call.lab.await_change(seen, deadline)
    return [_outcome(call, key) for key in call.research.worker(call.actor).experiments]


@perform.register
def _tail(action: actions.TailEvents, call: Call) -> object:
    visible = call.visible()
    acted = [each for each in call.store.all(rev.Acted) if visible is None or each.actor in visible]
    return [
        {"id": each.key, "actor": each.actor, "action": each.action, "blocked": each.fault.kind if each.fault else None}
        for each in acted[-action.count :]
    ]


@perform.register
def _inspect(action: actions.InspectExperiment, call: Call) -> object:
    submitted = call.find(rev.ExperimentSubmitted, action.experiment, "experiment")
    call.require_visible(submitted.worker)
    trained = call.store.get(ev.Trained, training_of(submitted.key))
    ended = call.store.get(rev.ExperimentEnded, submitted.key)
    steps = (*trained.result.steps, *trained.result.sft_steps) if trained else ()
    folder = call.store.files.checkpoints / trained.checkpoint if trained else None
    return {
        **_outcome(call, submitted.key),
        "request": submitted.request,
        "curve": [fields_of(step, only=CURVE) for step in evenly_spaced(steps[::-1], CURVE_POINTS)[::-1]],
        "checkpoints": trained.result.checkpoints if trained else (),
        "selected_step": trained.result.selected_step if trained else None,
        "validity": ended.validity if ended else (),
        "realization": ended.realization if ended else None,
        "files": {path.name: path.stat().st_size for path in sorted(folder.glob("*"))} if folder else {},
        "tables": [table.id for table in ended.tables] if ended and call.seat == "reviewer" else [],
    }


@perform.register
def _compare(action: actions.CompareEvaluations, call: Call) -> object:
    briefs = [call.checkpoint(key, ("accepted", "flagged")) for key in (action.experiment, action.against)]
    pair = [call.find(ev.Evaluated, training_of(key), "evaluation") for key in (action.experiment, action.against)]
    ours, theirs = scores(call.store.files, pair, "average")
    result: dict[str, object] = {
        "difference": difference(call.store.files, *pair),
        "won": int((ours > theirs).sum()),
        "lost": int((ours < theirs).sum()),
        "tied": int((ours == theirs).sum()),
    }
    if call.seat == "reviewer":
        for brief in filter(None, briefs):
            call.require_visible(brief.worker)
        by_change = sorted(zip(ours - theirs, (item.id for item in call.lab.in_loop), strict=True))
        result["items_lost"] = {item: round(change, 1) for change, item in by_change[:LISTED_ITEMS] if change < 0}
        result["items_won"] = {item: round(change, 1) for change, item in by_change[::-1][:LISTED_ITEMS] if change > 0}
    return result


def _outcome(call: Call, key: str) -> dict[str, object]:
    ended, decided = call.store.get(rev.ExperimentEnded, key), call.store.get(rev.RequestDecided, key)
    remarks = {
        "against_base": ended.against_base if ended else None,
        "failure": ended.failure if ended else None,
        "rows_left_out_as_too_long": ended.too_long if ended else None,
        "rejected_because": decided.reason if decided else None,
        "red": [f"{row.name}: {row.reading}" for row in ended.validity if row.light == "red"] if ended else None,
        "flags": [flag.reason for flag in call.research.flags() if flag.experiment == key],
    }
    return {**dict(call.research.experiments()[key]), **{name: each for name, each in remarks.items() if each}}
