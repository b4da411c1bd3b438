"""Claims, candidate directions and predictions."""

from ade.records.research import actions
from ade.records.research import events as rev
from ade.records.research.integrity import Category
from ade.research.actions.call import Blocked, Call, perform
from ade.research.claims import claim_faults
from ade.research.views import candidate_lines, claim_lines, predictions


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
