"""The validity rows of episodes. They are read off the trained model's in-loop evaluation."""

from collections.abc import Callable, Sequence
from statistics import fmean

from ade.experiment.validity import Limits
from ade.records.episodes import AnsweredCall, Episode
from ade.records.verdicts import ValidityRow

OF_CALLS: dict[Limits, Callable[[AnsweredCall], bool]] = {
    Limits(
        "malformed calls",
        0.05,
        0.25,
        "The model cannot write a call that can be read: show it one, or teach it by SFT first.",
    ): lambda call: call.fault == "malformed",
    Limits(
        "unknown tools",
        0.05,
        0.25,
        "The model calls tools that are not on offer: check their names against the prompt.",
    ): lambda call: call.fault == "unknown_tool",
    Limits(
        "repeated calls", 0.1, 0.4, "The model makes one call again and again: check that a result tells it something."
    ): lambda call: call.repeated,
    Limits(
        "tool failures",
        0.1,
        0.4,
        "Tools raise: read their errors, which may be the model's arguments or a fault of theirs.",
    ): lambda call: call.fault == "failed",
}
NO_CALLS = Limits(
    "no calls",
    0.25,
    0.9,
    "The model does not use its tools, so this trains a single reply: check the prompt and the reward.",
)
UNANSWERED = Limits(
    "no final answer", 0.15, 0.5, "Episodes end with nothing said: check that the prompt tells the model how to finish."
)
LIMITED = Limits(
    "limits reached",
    0.15,
    0.5,
    "Episodes run out of turns or tokens: raise scoring.environment.max_turns or max_tokens.",
)
# A model may hang a tool just where it would have failed, so each hundredth that is lost could be worth a point.
LOST = Limits("lost episodes", 0.0, 0.01, "The environment hangs, crashes or drops its connection.")
LIMITS = ("turn_limit", "token_limit")


def episode_rows(episodes: Sequence[Episode], has_tools: bool) -> tuple[ValidityRow, ...]:
    kept = [each for each in episodes if each.ending != "lost"]
    if not kept:
        return ()
    calls = [call for each in kept for call in each.calls]
    of_tools = [
        NO_CALLS.row(fmean(not each.calls for each in kept), "{:.1%} of episodes"),
        *(
            limits.row(fmean(map(shows, calls)), f"{{:.1%}} of {len(calls):,} calls")
            if calls
            else limits.unchecked("no call was made")
            for limits, shows in OF_CALLS.items()
        ),
    ]
    unanswered = (
        each.ending in LIMITS or (each.ending == "answer" and not each.answer.strip() and not each.calls)
        for each in kept
    )
    return (
        *(of_tools if has_tools else ()),
        UNANSWERED.row(fmean(unanswered), "{:.1%} of episodes"),
        LIMITED.row(fmean(each.ending in LIMITS for each in kept), "{:.1%} of episodes"),
        lost_row(episodes, "{} of {:,}, left out of the score"),
    )


def lost_row(episodes: Sequence[Episode], reading: str) -> ValidityRow:
    """`reading` takes how many were lost, and of how many."""
    reasons = [each.reason for each in episodes if each.reason]
    row = LOST.row(len(reasons) / len(episodes), reading.format(len(reasons), len(episodes)))
    return row.model_copy(update={"likely_cause": reasons[0]}) if reasons else row
