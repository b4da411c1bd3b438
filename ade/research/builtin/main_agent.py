"""A built-in Main Agent: open with different methods, have the results reviewed, and follow the reports."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean

from ade.records.research import actions
from ade.records.research.views import ExperimentBrief, MainView
from ade.records.verdicts import BASE
from ade.research.builtin.moves import MOVES, attempt
from ade.roles.agent import ActionApi

UNFINISHED = ("waiting", "working")
FOLLOWED = 2
"""Recommendations of one report that get a Worker."""
QUESTION = "Which of these lines is best, where does it still lose points, and what should be tried next?"


@dataclass(frozen=True)
class Direction:
    move: str
    start: str
    why: str
    review: str | None = None


def turn(view: MainView, api: ActionApi) -> actions.Rest:
    for each in view.experiments:
        if each.status == "staged":
            attempt(api, actions.ApproveRequest(experiment=each.id))
    _reconcile(view, api)
    done = [*_add_workers(view, api)]
    if not done:
        done += _add_review(view, api)
    under_way = (
        _working(view) or _reviewing(view) or any(each.status in ("running", "staged") for each in view.experiments)
    )
    if not done and not under_way:
        _conclude(view, api)
        done = ["stopped the Run"]
    unread = " The built-in researcher cannot read guidance." if view.guidance else ""
    return actions.Rest(notes=f"{view.cause} It {', and '.join(done) or 'waits'}.{unread}"[:2000])


def _working(view: MainView) -> int:
    return sum(each.state in UNFINISHED for each in view.workers)


def _reviewing(view: MainView) -> bool:
    return any(not each.report and not each.failure for each in view.reports)


def _unreviewed(view: MainView) -> list[str]:
    reviewed = {worker for each in view.reports for worker in each.scope}
    return [each for each in _finished_with_results(view) if each not in reviewed]


def _finished_with_results(view: MainView) -> list[str]:
    scored = {each.worker for each in view.experiments if each.score}
    return [each.id for each in view.workers if each.state not in UNFINISHED and each.id in scored]


def _best(view: MainView) -> ExperimentBrief | None:
    gains = [
        each
        for each in view.experiments
        if each.status == "accepted" and _score(view, each.id) > view.task.base.average
    ]
    return max(gains, key=lambda each: _score(view, each.id), default=None)


def _score(view: MainView, checkpoint: str) -> float:
    return next(
        (each.score for each in view.experiments if each.id == checkpoint and each.score), view.task.base
    ).average


def _review_is_due(view: MainView) -> bool:
    """When the Workers that were under way have all finished, so that one report can set them side by side."""
    return bool(view.left.reviews and _unreviewed(view) and not _working(view) and not _reviewing(view))


def _directions(view: MainView) -> Iterator[Direction]:
    possible = [name for name, move in MOVES.items() if move.possible(view)]
    random.Random(view.seed).shuffle(possible)
    yield from (Direction(name, BASE, "Nothing is known of it yet.") for name in possible if MOVES[name].opens)
    for latest in (each for each in view.reports[-1:] if each.report):
        assert latest.report
        for advice in latest.report.recommendations[:FOLLOWED]:
            yield from (
                Direction(name, advice.start, advice.text, latest.id) for name in advice.moves if name in possible
            )
    if not _reviewing(view) and not _working(view) and not _review_is_due(view):
        best = _best(view)
        for name in sorted(possible, key=lambda name: -_gain(view, name)):
            yield Direction(name, best.id if best else BASE, "No report speaks, so it is chosen by the gains so far.")


def _gain(view: MainView, move: str) -> float:
    """What its experiments have gained on average. A move that is untried is taken to do as well as the others."""
    tried = {worker.id for worker in view.workers if move in worker.order.moves}
    gains = [(each.worker, each.against_start.value) for each in view.experiments if each.against_start]
    return fmean([gain for worker, gain in gains if worker in tried] or [gain for _, gain in gains] or [0.0])


def _add_workers(view: MainView, api: ActionApi) -> Iterator[str]:
    tried = {(move, each.order.start) for each in view.workers for move in each.order.moves}
    untried = [each for each in _directions(view) if (each.move, each.start) not in tried]
    alike = [each for each in untried if (each.review, each.start) == (untried[0].review, untried[0].start)]
    most = view.task.parallel if alike and alike[0].start == BASE else min(FOLLOWED, view.task.parallel)
    room = min(most - _working(view), view.left.workers, view.left.experiments)
    chosen = list({each.move: each for each in alike[::-1]}.values())[::-1]
    for direction in sorted(chosen, key=alike.index)[: max(room, 0)]:
        if worker := _add_worker(view, api, direction, (view.left.your_samples or 0) // view.left.workers):
            yield f"gave {worker} `{direction.move}` from {direction.start}"


def _add_worker(view: MainView, api: ActionApi, direction: Direction, samples: int) -> str | None:
    move, start = MOVES[direction.move], _score(view, direction.start)
    owners = [each.worker for each in view.experiments if each.id == direction.start]
    owners = [each.id for each in view.workers if each.id in owners and each.state not in UNFINISHED]
    same_move = any(direction.move in each.order.moves for each in view.workers if each.id in owners)
    expected = actions.RecordPrediction(
        text=f"`{direction.move}` from {direction.start} gains, and by no more than half of what is left.",
        low=round(start, 1),
        high=round((start + 100) / 2, 1),
    )
    order = actions.AddWorker(
        purpose="continue" if same_move else "branch",
        brief=direction.why if direction.review else f"{move.summary}, from {direction.start}. {direction.why}",
        samples=0 if move.method == "merge" else samples,
        predecessors=(*owners, *filter(None, [direction.review])),
        start=direction.start,
        moves=(direction.move,),
    )
    prediction, added = attempt(api, expected).result, attempt(api, order).result
    if not isinstance(added, dict) or not isinstance(prediction, dict):
        return None
    attempt(api, actions.BindPrediction(prediction=str(prediction["prediction"]), worker=str(added["worker"])))
    return str(added["worker"])


def _add_review(view: MainView, api: ActionApi) -> list[str]:
    scope = tuple(_finished_with_results(view))
    if _review_is_due(view) and attempt(api, actions.AddReview(question=QUESTION, scope=scope)).ok:
        return [f"asked for a review of {', '.join(scope)}"]
    return []


def _reconcile(view: MainView, api: ActionApi) -> None:
    finished = {each.id for each in view.workers if each.state not in UNFINISHED}
    for each in view.predictions:
        if each.worker in finished and each.held is None:
            lesson = "The gain enters the mean by which this move is ranked."
            attempt(api, actions.ReconcilePrediction(prediction=each.id, lesson=lesson))


def _conclude(view: MainView, api: ActionApi) -> None:
    if best := _best(view):
        low = attempt(api, actions.CompareEvaluations(experiment=best.id, against=BASE)).result
        shown = isinstance(low, dict) and isinstance(delta := low["difference"], dict) and float(str(delta["low"])) > 0
        claim = actions.ReviseClaim(
            text=f"{best.id} beats the untrained model in the loop.",
            status="supported" if shown else "open",
            scores={best.id: round(_score(view, best.id), 1)},
            beats=(best.id, BASE),
        )
        attempt(api, claim)
    used_up = not view.left.workers or not view.left.experiments
    attempt(
        api, actions.StopRun(reason="No Worker or experiment is left." if used_up else "It has no untried move left.")
    )
