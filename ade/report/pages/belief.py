"""Whether to believe a Run's result: one line for each thing that a sceptic would check."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ade.memory.history import History
from ade.records import events as ev
from ade.records.summary import Summary
from ade.records.verdicts import BASE, BASELINE, Light, Outcome, ValidityRow
from ade.report.confirmation import losses, readings
from ade.report.pages.shell import link
from ade.report.text import counted

FIRST_CLAUSE = re.compile(r"[:.](?: |$)")


class Check(NamedTuple):
    light: Light | None
    text: str
    href: str


class Headline(NamedTuple):
    title: str
    rest: str
    tone: str


def headline(summary: Summary, doubted: bool = False) -> Headline:
    """The verdict with its first clause set apart. One that is `doubted` is never green."""
    title, rest = [*FIRST_CLAUSE.split(summary.verdict, maxsplit=1), ""][:2]
    tone = {"running": "blue", "paused": "amber", "failed": "red"}.get(summary.state, "grey")
    if summary.state == "finished" and summary.best:
        confirmed = summary.confirmation.delta if summary.confirmation else None
        gain = summary.research.held_out_against_base if summary.research and not summary.confirmation else confirmed
        tone = "red" if gain and gain.high < 0 else "green" if gain and gain.low > 0 and not doubted else "amber"
        tone = "red" if summary.confirmation and summary.confirmation.verdict == "worse_than_untrained" else tone
    if summary.state == "finished" and summary.arms:
        verdicts = {arm.verdict for arm in summary.arms} - {None}
        is_clean = verdicts == {"confirmed"} and not any(arm.warnings for arm in summary.arms)
        tone = "green" if is_clean else "amber" if verdicts & {"confirmed", "not_confirmed"} else "red"
        title, rest = ("Several verdicts", summary.verdict) if len(verdicts) > 1 else (title, rest)
    return Headline(title, rest[:1].upper() + rest[1:], tone)


def checks(history: History, summary: Summary) -> Iterator[Check]:
    if outcome := history.outcome(summary.best or ""):
        yield fresh_seeds(summary)
        yield from (Check(each.light, each.sentence, link(at="held-out")) for each in readings(summary.confirmation))
        yield from (Check(*each, link(at="held-out")) for each in losses(summary.confirmation))
        yield _in_loop(summary, outcome)
        yield from _soundness(history, outcome)
        yield from _over_untrained(summary)
    if summary.baseline and len(history.searched(BASELINE)) == 1:
        yield Check("amber", "The baseline has one seed, so in-loop intervals leave out seed noise.", link(at="board"))
    elif summary.baseline:
        yield Check("green", "Comparisons are paired by seed, and include the noise between seeds.", link(at="board"))
    if not summary.best and (preflighted := history.store.get(ev.Preflighted, ev.RUN)):
        smallest = preflighted.preflight.detectable_in_loop
        yield Check(None, f"A gain below about {smallest:.1f} points could be missed.", link(at="setup"))
    yield from cautions(history, summary)


def _over_untrained(summary: Summary) -> Iterator[Check]:
    macro = {row.trial: row.macro for row in summary.held_out}
    if summary.confirmation and (gain := summary.confirmation.against_base):
        light: Light = "red" if gain.value < 0 else "green" if gain.low > 0 else "amber"
        yield Check(light, f"Held out, it is {gain} against the untrained model.", link(at="held-out"))
    elif summary.best in macro and macro[summary.best] < macro[BASE]:
        yield Check("red", f"Held out, it is below the untrained model's {macro[BASE]:.1f}.", link(at="held-out"))
    elif gain := summary.against_base:
        light = "green" if gain.low > 0 else "amber"
        yield Check(light, f"In the loop, it is {gain} against the untrained model.", link(at="board"))


def cautions(history: History, summary: Summary) -> Iterator[Check]:
    if history.looks > 1:
        yield Check("amber", f"The held-out sets have been looked at {history.looks} times.", link(at="ledger"))
    if summary.profile == "tiny":
        yield Check(None, "The tiny profile is not evidence about large models.", link(at="setup"))


def validity_check(rows: Sequence[ValidityRow], href: str) -> Check:
    lights: tuple[Light, ...] = ("red", "amber")
    for light in lights:
        if names := [row.name for row in rows if row.light == light]:
            return Check(light, f"Validity is {light} for {', '.join(names)}.", href)
    if names := [row.name for row in rows if row.light == "not_checked"]:
        return Check("not_checked", f"Validity was not checked for {', '.join(names)}.", href)
    return Check("green", f"All {len(rows)} validity checks are green.", href)


def fresh_seeds(summary: Summary) -> Check:
    confirmation = summary.confirmation
    there = link(at="held-out" if summary.held_out else "progress")
    if confirmation and confirmation.failure:
        return Check("red", "It could not be trained again on fresh seeds.", there)
    if not confirmation or not confirmation.delta:
        return Check("amber", "It has not been retrained on fresh seeds.", there)
    where = f"on {confirmation.seeds} fresh seeds and held-out problems"
    if confirmation.verdict == "confirmed":
        return Check("green", f"The gain held {where}.", there)
    if confirmation.verdict == "worse_than_untrained":
        return Check("red", f"It was below the untrained model {where}.", there)
    if confirmation.verdict == "worse":
        return Check("red", f"It lost to the baseline {where}.", there)
    return Check("amber", f"The gain was within noise {where}.", there)


def _in_loop(summary: Summary, outcome: Outcome) -> Check:
    assert outcome.against_baseline
    scored = sum(trial.status == "scored" for trial in summary.trials)
    picked = f", as the best of {scored} Trials" if scored > 1 else ""
    if outcome.against_baseline.of(summary.metric).low > 0:
        return Check("green", f"Its lead in the loop is beyond noise{picked}.", link(at="board"))
    return Check("amber", f"Its lead in the loop is within noise{picked}.", link(at="board"))


def _soundness(history: History, outcome: Outcome) -> Iterator[Check]:
    trial = outcome.trial
    if outcome.realization.verdict == "verified":
        yield Check("green", "Training consumed what the strategy prescribed.", link("trial", trial))
    else:
        yield Check(
            "not_checked", f"What training consumed was not checked. {outcome.realization.reason}", link("trial", trial)
        )

    yield validity_check(outcome.validity, link("trial", trial, at="validity"))

    audits = [each.audit for each in history.store.all(ev.Audited) if each.audit and trial in each.scope]
    violations = {item.text for audit in audits for item in audit.violations if item.trial == trial}
    there = link("trial", trial, at="audit" if audits else "")
    if violations:
        yield Check("red", f"Audits found {counted(len(violations), 'violation')}.", there)
    else:
        unaudited = Check("not_checked", "It was not audited.", there)
        yield Check("green", "The audit found no violation.", there) if audits else unaudited
    if outcome.predictions:
        met = sum(each.verdict == "met" for each in outcome.predictions)
        text = f"{met} of its {counted(len(outcome.predictions), 'prediction')} of how it would gain came true."
        yield Check(
            "green" if met == len(outcome.predictions) else "amber", text, link("trial", trial, at="commitment")
        )
