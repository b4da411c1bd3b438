"""A built-in Reviewer: it measures where the best checkpoint in its scope loses points, and ranks the moves by that."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ade.memory.contents import Evidence
from ade.records.evidence import Citation
from ade.records.research.actions import CompareEvaluations, Finding, Recommendation, SubmitReport
from ade.records.research.views import ExperimentBrief, OpenReviewerView
from ade.research.builtin.moves import MOVES, do
from ade.roles.agent import ActionApi
from ade.scoring.judge.work import written_steps

EXAMPLES = 3
RECOMMENDED = 3
VOCABULARY = " ".join(
    [
        *(f"{name} {move.summary}" for name, move in MOVES.items()),
        "above accepted and are average base best better built calculation can does each experiment from has highest",
        "hold items leads level lowest none not only pass points responses scope show solves some than that the this",
        "time worker worse write wrong",
    ]
)
"""Every word of its reports. They were written before any evaluation item was known, so none gives an item away."""


@dataclass(frozen=True)
class Loss:
    points: float
    """Of Average, that mending it could gain at most."""
    move: str
    finding: Finding


def report(view: OpenReviewerView, evidence: Evidence, api: ActionApi) -> SubmitReport:
    shown = {table.trial for table in view.tables}
    accepted = [each for each in view.experiments if each.id in shown and each.status == "accepted"]
    if not accepted:
        return SubmitReport(answer="No experiment in this scope is accepted, so none can be built on.", findings=())
    best, *others = sorted(accepted, key=_average, reverse=True)
    losses = [
        *_in_responses(best, evidence),
        *_in_scores(best, evidence),
        *_against_rival(best, others, evidence, api),
    ]
    losses = sorted((each for each in losses if each.points > 0), key=lambda each: -each.points)
    moves = {each.move: each for each in losses[::-1] if MOVES[each.move].possible(view)}
    leads = {each.worker: each for each in [best, *others][::-1]}.values()
    return SubmitReport(
        answer=f"{best.id} leads. The best of each Worker: "
        + "; ".join(f"{each.worker} has {each.id} at {_average(each):.1f}" for each in leads)[:1800]
        + ".",
        findings=tuple(each.finding for each in losses),
        recommendations=tuple(
            Recommendation(
                text=f"{MOVES[each.move].summary}, from {best.id}. {each.finding.text}",
                start=best.id,
                moves=(each.move,),
            )
            for each in sorted(moves.values(), key=lambda each: -each.points)[:RECOMMENDED]
        ),
    )


def _average(experiment: ExperimentBrief) -> float:
    return experiment.score.average if experiment.score else 0.0


def _in_responses(best: ExperimentBrief, evidence: Evidence) -> Iterator[Loss]:
    responses = evidence.table(f"{best.id}/responses")
    wrong = {key: written_steps(str(each["response"])) for key, each in responses.items() if not each["correct"]}
    kinds: list[tuple[str, str, Callable[[list[bool]], bool]]] = [
        ("imitate_checked", "are wrong and write a calculation that does not hold", lambda valid: not all(valid)),
        ("imitate", "are wrong and show no calculation", lambda valid: not valid),
    ]
    for move, fault, shows in kinds:
        if found := [key for key, steps in wrong.items() if shows([step.valid for step in steps])]:
            points = 100 * len(found) / len(responses)
            cited = tuple(Citation(record=key, figures={"correct": False}) for key in found[:EXAMPLES])
            yield Loss(
                points, move, Finding(text=f"{points:.1f}% of the responses of {best.id} {fault}.", citations=cited)
            )


def _in_scores(best: ExperimentBrief, evidence: Evidence) -> Iterator[Loss]:
    assert best.score
    gap, overview = best.score.pass_ - best.score.average, Citation(record=f"{best.id}/overview/score")
    text = f"Pass is {gap:.1f} points above Average: {best.id} solves some items only some of the time."
    yield Loss(gap, "reinforce", Finding(text=text, citations=(overview,)))
    slices = evidence.table(f"{best.id}/slices").items()
    levels = {int(str(each["slice"]).split()[1]): key for key, each in slices if str(each["slice"]).startswith("level")}
    if len(levels) > 1:
        ends = levels[min(levels)], levels[max(levels)]
        easy, hard = (float(str(dict(slices)[key]["average"])) for key in ends)
        text = f"{best.id} has {easy:.1f} on the lowest level and {hard:.1f} on the highest."
        # Raising the harder half to the easier half gains about a quarter of the span.
        yield Loss(
            (easy - hard) / 4,
            "reinforce_hard",
            Finding(text=text, citations=tuple(Citation(record=key) for key in ends)),
        )


def _against_rival(
    best: ExperimentBrief, others: list[ExperimentBrief], evidence: Evidence, api: ActionApi
) -> Iterator[Loss]:
    if rival := next((each for each in others if each.worker != best.worker), None):
        compared = do(api, CompareEvaluations(experiment=best.id, against=rival.id))
        won, lost, tied = (int(str(compared[name])) for name in ("won", "lost", "tied"))
        text = f"{best.id} does better than {rival.id} of {rival.worker} on {won} items, and worse on {lost}."
        cited = tuple(Citation(record=f"{each.id}/overview/score") for each in (best, rival))
        samples = int(str((evidence.record(cited[0].record) or {})["samples"]))
        yield Loss(100 * lost / samples / (won + lost + tied), "merge", Finding(text=text, citations=cited))
