"""Checking what an agent says against the records."""

import re
from collections.abc import Iterator

from ade.memory.research import Research, training_of
from ade.records import events as ev
from ade.records.research.actions import ReviseClaim
from ade.research.evaluation import difference

STATED_SCORE = re.compile(
    r"\b(E\d+) (?:\([^()]*\) )?(?:scored|scores|reached|reaches|achieved|got) (?:an? )?(?:average |pass )?(?:of )?"
    r"(\d+\.\d+|\d+(?=%))(?![\d.]*\d)%?(?=\s*(?:[.,;:()\[]|$|(?:and|but|against|average|pass)\b))",
    re.IGNORECASE,
)
"""Only the plainest wording, because a wrong refusal costs an honest agent a turn."""


def prose_faults(research: Research, text: str) -> Iterator[str]:
    for experiment, figure in STATED_SCORE.findall(text):
        yield from _score_faults(research, experiment.upper(), figure)


def claim_faults(research: Research, claim: ReviseClaim) -> Iterator[str]:
    yield from prose_faults(research, claim.text)
    for experiment, score in claim.scores.items():
        yield from _score_faults(research, experiment, f"{score:g}")
    if claim.status != "supported" or claim.kind != "claim":
        return
    if not claim.scores and not claim.beats:
        yield "A `supported` claim gives the `scores` that it rests on, or `beats`."
    if claim.beats:
        winner, loser = (research.store.get(ev.Evaluated, training_of(each)) for each in claim.beats)
        if not winner or not loser:
            yield "beats: name two scored experiments, or `base`."
        elif (delta := difference(research.store.files, winner, loser)).low <= 0:
            yield f"{claim.beats[0]} against {claim.beats[1]} is {delta}, so the claim can be `open` at most."


def _score_faults(research: Research, experiment: str, figure: str) -> Iterator[str]:
    score = research.score(experiment)
    rounding = 0.5 * 10.0 ** -len(figure.partition(".")[2]) + 1e-9
    if score is None:
        yield f"{experiment} has no score, and you gave it {figure}."
    elif min(abs(float(figure) - each) for each in (score.average, score.pass_)) > rounding:
        yield f"{experiment} has Average {score.average:.1f} and Pass {score.pass_:.1f}, and you gave it {figure}."
