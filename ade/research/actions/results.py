"""Reading what experiments found, and noting claims and predictions. Only a Reviewer reads about single items."""

import time

from ade.experiment.comparison import scores
from ade.experiment.figures import fields_of
from ade.experiment.methods.method import evenly_spaced
from ade.memory.research import training_of
from ade.records import events as ev
from ade.records.research import actions
from ade.records.research import events as rev
from ade.records.research.actions import Category
from ade.records.verdicts import BASE
from ade.research.actions.call import Blocked, Call, perform
from ade.research.claims import claim_faults
from ade.research.evaluation import difference
from ade.research.views import candidate_lines, claim_lines, predictions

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
            call.context.await_change(seen, deadline)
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
        "tables": [table.id for table in ended.tables] if ended and call.role == "reviewer" else [],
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
    if call.role == "reviewer":
        for brief in filter(None, briefs):
            call.require_visible(brief.worker)
        by_change = sorted(zip(ours - theirs, (item.id for item in call.context.scored_items), strict=True))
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


@perform.register
def _read_claims(_: actions.ReadClaims, call: Call) -> object:
    return {"claims": claim_lines(call.research), "predictions": predictions(call.research)}


@perform.register
def _revise_claim(action: actions.ReviseClaim, call: Call) -> object:
    claims = call.research.claims()
    if action.claim and action.claim not in claims:
        raise Blocked("not_found", f"There is no claim {action.claim}. The claims are: {', '.join(claims) or 'none'}.")
    if faults := list(claim_faults(call.research, action)):
        raise Blocked("forbidden", " ".join(faults), Category.UNSUPPORTED_CLAIM)
    claim = action.claim or f"C{len(claims) + 1}"
    version = sum(each.claim == claim for each in call.store.all(rev.ClaimRevised)) + 1
    call.effects.append(rev.ClaimRevised(key=f"{claim}/{version}", by=call.actor, claim=claim, version=action))
    return {"claim": claim, "version": version}


@perform.register
def _propose(action: actions.ProposeCandidate, call: Call) -> object:
    key = call.next_key(rev.CandidateProposed, "K")
    call.effects.append(rev.CandidateProposed(key=key, by=call.actor, title=action.title, rationale=action.rationale))
    return {"candidate": key}


@perform.register
def _list_candidates(_: actions.ListCandidates, call: Call) -> object:
    return candidate_lines(call.research)


@perform.register
def _predict(action: actions.RecordPrediction, call: Call) -> object:
    if action.low > action.high:
        raise Blocked("malformed", "`low` must not exceed `high`.")
    key = call.next_key(rev.PredictionRecorded, "P")
    call.effects.append(rev.PredictionRecorded(key=key, by=call.actor, prediction=action))
    return {"prediction": key}


@perform.register
def _bind(action: actions.BindPrediction, call: Call) -> object:
    key = call.find(rev.PredictionRecorded, action.prediction, "prediction").key
    worker = call.research.worker(call.find(rev.WorkerAdded, action.worker, "Worker").key)
    if bound := call.store.get(rev.PredictionBound, key):
        raise Blocked("forbidden", f"{key} is bound to {bound.worker} for good. Record another prediction.")
    if any(call.store.get(rev.ExperimentEnded, each) for each in worker.experiments):
        message = f"{worker.id} has results already, so this would predict nothing. Bind it to a Worker that has none."
        raise Blocked("forbidden", message)
    call.effects.append(rev.PredictionBound(key=key, worker=worker.id))
    return {"prediction": key, "worker": worker.id}


@perform.register
def _reconcile(action: actions.ReconcilePrediction, call: Call) -> object:
    recorded = call.find(rev.PredictionRecorded, action.prediction, "prediction")
    bound = call.store.get(rev.PredictionBound, recorded.key)
    if not bound or not call.research.is_over(bound.worker):
        raise Blocked("forbidden", f"{recorded.key} can be reconciled once it is bound and its Worker has finished.")
    if call.store.get(rev.PredictionReconciled, recorded.key):
        raise Blocked("forbidden", f"{recorded.key} has been reconciled. `read_claims` shows how it came out.")
    own = [each for each in call.research.experiments().values() if each.worker == bound.worker]
    score = max((each.score.average for each in own if each.score and each.status == "accepted"), default=None)
    held = score is not None and recorded.prediction.low <= score <= recorded.prediction.high
    call.effects.append(rev.PredictionReconciled(key=recorded.key, score=score, held=held, lesson=action.lesson))
    return {"prediction": recorded.key, "score": score, "held": held}
