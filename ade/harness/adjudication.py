"""The harness's own conclusions on a Trial: its measured outcome, and its place in the portfolio."""

from ade.harness.comparison import compare
from ade.harness.context import Context
from ade.harness.predictions import check_predictions
from ade.memory.history import History
from ade.records import events as ev
from ade.records.verdicts import BASE, BASELINE, UNTESTED, Outcome, Portfolio, RealizationCheck


def outcome_of(context: Context, trial: str) -> Outcome:
    history, store = context.history, context.store
    if adjudicated := store.get(ev.Adjudicated, trial):
        return adjudicated.outcome
    if failed := store.get(ev.TrialFailed, trial):
        unverified = RealizationCheck(verdict="unverified", reason="The Trial ended before it left evidence.")
        return Outcome(trial=trial, status=failed.status, failure=failed.reason, realization=unverified)
    packaged, admitted = store.need(ev.EvidencePackaged, trial), history.plan_of(trial)
    comparisons = {
        other: compare(history, trial, other) for other in {admitted.comparator, admitted.target, BASELINE, BASE}
    }
    return Outcome(
        trial=trial,
        status="scored",
        score=history.score(trial),
        realization=packaged.realization,
        validity=packaged.validity,
        against_comparator=comparisons[admitted.comparator],
        against_target=comparisons[admitted.target],
        against_baseline=comparisons[BASELINE],
        against_base=comparisons[BASE],
        predictions=check_predictions(context, trial),
    )


def beats(history: History, trial: str, other: str) -> bool:
    ours, theirs = history.score(trial), history.score(other)
    return bool(ours and theirs and ours.rank(history.order) > theirs.rank(history.order))


def adjudicate(context: Context, trial: str) -> None:
    history, store = context.history, context.store
    if store.get(ev.Adjudicated, trial):
        return
    outcome = outcome_of(context, trial)
    with store.lock:
        best = history.best()
        portfolio: Portfolio = "new_best" if beats(history, trial, best) else "not_new_best"
        if outcome.status != "scored" or outcome.realization.verdict in UNTESTED:
            portfolio = "not_comparable"
        lead = compare(history, trial, best).of(history.order[0]) if portfolio == "new_best" else None
        store.append(ev.Adjudicated(key=trial, outcome=outcome, portfolio=portfolio, lead=lead))
