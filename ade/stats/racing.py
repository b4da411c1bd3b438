"""Which Trials get the next seeds: those that could still be the best, and then those whose question is open."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from ade.records.verdicts import Interval

RACED_TAIL = 0.0147
"""A Trial's seeds stop when its interval looks clear, and a plain 95% interval would then miss too often.

This is Pocock's boundary for two looks, which is what a Trial has on average.
"""
AT_ONCE = 2
"""Trials in one round. It does not depend on the workers, so that a Run repeats on any machine."""


class Runner(NamedTuple):
    trial: str
    seeds: int
    gain: Interval
    """Over the baseline."""
    lead: Interval
    """Over the leader, which may be the baseline."""
    is_open: bool
    """Whether its hypothesis is."""


class Entrant(NamedTuple):
    trial: str
    for_hypothesis: bool
    reason: str


def allowance(replications: int, begun: int, planned: int) -> int:
    """How many may be spent by now. Half wait for the last Trial, since only then is it known what they decide."""
    return replications if begun >= planned else math.ceil(replications * begun / planned / 2)


def leader(ranked: Sequence[str], scores: Mapping[str, Sequence[float]]) -> str:
    """`ranked` is by gain over the baseline, and `scores` has each one's score on each of its seeds.

    A gain from fewer seeds may only mean that those seeds were kind. So it takes the lead from a Trial with more
    seeds only if it is also ahead of that Trial on the seeds that they share.
    """
    best, *others = sorted(ranked, key=lambda trial: -len(scores[trial]))
    for trial in others:
        shared = len(scores[trial])
        if ranked.index(trial) < ranked.index(best) and fmean(scores[trial]) >= fmean(scores[best][:shared]):
            best = trial
    return best


def entrants(runners: Sequence[Runner], leader: str, smallest_gain: float) -> list[Entrant]:
    """The most deserving first."""
    own = next((each for each in runners if each.trial == leader), None)
    rivals = [each for each in runners if each is not own and each.gain.high > 0 and each.lead.high > smallest_gain]
    rivals.sort(key=lambda each: -each.lead.high)
    found = [Entrant(each.trial, False, "it could still be the best") for each in rivals]
    # Two Trials are compared on the seeds that both have, so a leader with no more than its rival must go too.
    if own and rivals and own.seeds <= rivals[0].seeds:
        found.insert(0, Entrant(leader, False, "its lead is in doubt"))
    if found:
        return found
    undecided = [each for each in runners if each.is_open or (each is own and each.gain.low <= 0)]
    undecided.sort(key=lambda each: (each.seeds, -each.gain.value))
    return [
        Entrant(each.trial, each.is_open, "its hypothesis is open" if each.is_open else "its lead is within noise")
        for each in undecided
    ]
