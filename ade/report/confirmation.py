"""A confirmation and its controls, in plain sentences."""

from collections.abc import Iterator
from typing import NamedTuple

from ade.records.verdicts import Confirmation, Control, Interval, Light

ABOUT = {
    "rule": " The verdict is about the rule, which drew its rows afresh on each seed.",
    "rows": (
        " The verdict is about these rows, which the strategy chose on every seed: it does not show that its rule "
        "would choose well from another pool."
    ),
}


def verdict_of(confirmation: Confirmation, delta: Interval, how: str = "retrained", rival: str = "the baseline") -> str:
    retrained = f"{confirmation.trial}, {how} on {confirmation.seeds} fresh seeds,"
    interval = f"on held-out problems ({level(confirmation.level)} interval {delta.low:+.1f} to {delta.high:+.1f})"
    against = f"{retrained} scores {delta.value:+.1f} points against {rival} {interval}"
    over_base = over_untrained(confirmation.against_base, "held out")
    if confirmation.verdict == "confirmed":
        about = ABOUT[confirmation.about] if confirmation.about else ""
        return f"Confirmed: {retrained} beats {rival} by {delta.value:.1f} points {interval}.{over_base}{about}"
    if confirmation.verdict == "worse_than_untrained":
        return f"Worse than untrained: {against}.{over_base} Keep the untrained model."
    if confirmation.verdict == "worse":
        return f"Worse: {retrained} trails {rival} by {-delta.value:.1f} points {interval}.{over_base} Keep {rival}."
    sentence = (
        f"Not confirmed: {against}, so the data allow a gain of up to {delta.high:.1f} points, or none.{over_base}"
    )
    if settling := confirmation.settling:
        sentence += (
            f" Telling a gain of {settling.gain:.1f} from none would take about {settling.seeds} seeds an arm "
            f"on {settling.problems:,} held-out problems."
        )
    return sentence


def level(confidence: float) -> str:
    return f"{100 * confidence:.4g}%"


def over_untrained(gain: Interval | None, where: str) -> str:
    if not gain:
        return ""
    side = "below" if gain.value < 0 else "above"
    return (
        f" It is {abs(gain.value):.1f} points {side} the untrained model {where} ({gain.low:+.1f} to {gain.high:+.1f})."
    )


class Reading(NamedTuple):
    control: Control
    label: str
    light: Light
    sentence: str


def readings(confirmation: Confirmation | None) -> Iterator[Reading]:
    for control in confirmation.controls if confirmation else ():
        label = {"placebo": "placebo", "tuning": "both at their best rate", "parts": f"without {control.name}"}[
            control.kind
        ]
        light, sentence = _read(control) if control.gain else ("not_checked", f"{label.capitalize()}: {control.note}")
        yield Reading(control, label, light, sentence)


def losses(confirmation: Confirmation | None) -> list[tuple[Light, str]]:
    """A model may lose just those episodes that it would have failed."""
    lost = confirmation.lost if confirmation else {}
    return [(row.light, f"For {name}, {row.reading}. {row.likely_cause}") for name, row in lost.items()]


def controls_sentence(confirmation: Confirmation) -> str:
    return "".join(f" {each.sentence}" for each in readings(confirmation) if each.control.gain)


def _read(control: Control) -> tuple[Light, str]:
    gain, loss = control.gain, control.loss
    assert gain
    if control.rates:
        ours, theirs = control.rates
        rates = f"{ours:g} for both" if ours == theirs else f"{ours:g}, and {theirs:g} for the baseline"
        tuned = f"With each at its best learning rate ({rates}), the gain is {gain}"
        if gain.low > 0:
            return "green", f"{tuned}: it survives tuning."
        return (
            ("red", f"{tuned}: tuning the baseline does better.")
            if gain.high < 0
            else ("amber", f"{tuned}: it may not survive tuning.")
        )
    assert loss
    if control.kind == "placebo":
        if loss.low > 0:
            return "green", f"It beats its placebo by {loss}."
        if gain.low > 0 or loss.high < 0:
            return "red", f"Its placebo also gains {gain}, so the gain may owe nothing to the idea."
        return "amber", f"It is {loss} against its placebo, which is within noise."
    if loss.low > 0:
        return "green", f"It needs {control.name}, which adds {loss}."
    if control.simpler:
        return "amber", f"It does not need {control.name}, which adds {loss}."
    return "amber", f"Whether it needs {control.name} is open: that adds {loss}."
