"""The result of a Run of Plans and Trials, in plain sentences."""

from typing import NamedTuple

from ade.memory.history import History
from ade.records import events as ev
from ade.records.harnesses import CrossEvaluated, GainSplit
from ade.records.verdicts import BASE, BASELINE, UNTESTED, Confirmation, Interval
from ade.report.confirmation import controls_sentence, losses, over_untrained, readings, verdict_of


def result(history: History) -> str:
    return _result(history) + split_sentence(history, history.best()) + _warnings(history)


def split_sentence(history: History, trial: str) -> str:
    if not (split := history.store.get(GainSplit, trial)):
        return ""
    store, own = history.store, history.training(trial)
    before, after = store.need(CrossEvaluated, f"{BASE}/under/{trial}"), store.need(ev.Evaluated, own)
    added = after.score.average - before.score.average
    return (
        f" In the loop, on one seed, the harness alone gives the untrained model {split.alone}. Training under it adds "
        f"{added:+.1f}, where the baseline's adds {added - split.training.value:+.1f}: a difference of "
        f"{split.training}. Back under the baseline's harness, its model differs from the baseline's by "
        f"{split.carried}."
    )


def lead_so_far(history: History) -> str:
    return _lead(history) if history.best() != BASELINE else ""


def _confirmation(history: History) -> Confirmation | None:
    looks = history.current_looks()
    return looks[-1].confirmation if looks else None


def _result(history: History) -> str:
    confirmation = _confirmation(history)
    if history.best() == BASELINE:
        scored = sum(each.outcome.status == "scored" for each in history.store.all(ev.Adjudicated))
        untested = sum(each.outcome.realization.verdict in UNTESTED for each in history.store.all(ev.Adjudicated))
        tally = f"{scored} scored" + (f", of which {untested} did not test their idea" if untested else "")
        why = f"nothing beat the baseline in the loop ({tally})" if scored else "no Trial was scored"
        held_out = confirmation.against_base if confirmation else None
        return f"No candidate: {why}, so the baseline stands.{_over_base(held_out, gain_over_base(history))}"
    if confirmation and confirmation.failure:
        return f"Not confirmed: {_lead(history)} But {confirmation.failure}"
    if not confirmation or not confirmation.delta:
        seeds = "" if history.config.confirm.seeds else " --seeds 5"
        return (
            f"{_tested_once(history)} The best of several noisy Trials looks better than it is; "
            f"`ade confirm RUN{seeds}` tests it on fresh seeds."
        )
    earlier = f" The held-out sets had been looked at {_times(confirmation.earlier_looks)} before."
    sentences = verdict_of(confirmation, confirmation.delta) + controls_sentence(confirmation)
    return sentences + (earlier if confirmation.earlier_looks else "")


def _tested_once(history: History) -> str:
    """Without retraining, the held-out sets may still have scored the checkpoint that won."""
    best, in_loop = history.best(), gain_over_base(history)
    own = next((each for look in history.current_looks()[-1:] for each in look.scores if each.trial == best), None)
    if not own or not (gain := own.against_baseline):
        return f"Not yet tested: {_lead(history)}{_over_base(None, in_loop)}"
    earlier = f" The held-out sets had been looked at {_times(history.looks - 1)} before." if history.looks > 1 else ""
    over_base = _over_base(own.against_base, in_loop)
    return f"Not yet retrained: {_lead(history)} Held out, that one checkpoint differs by {gain}.{over_base}{earlier}"


def _over_base(held_out: Interval | None, in_loop: Interval | None) -> str:
    """Empty for a Run of store format 1, which measured neither."""
    return over_untrained(held_out or in_loop, "held out" if held_out else "in the loop")


def gain_over_base(history: History) -> Interval | None:
    """In the loop, of the best Trial or else the baseline."""
    if outcome := history.outcome(history.best()):
        comparison = outcome.against_base
    else:
        compared = history.store.get(ev.BaselineCompared, BASELINE)
        comparison = compared.against_base if compared else None
    return comparison.of(history.order[0]) if comparison else None


class LeadNotice(NamedTuple):
    sentence: str
    tone: str


def lead_notice(history: History, trial: str) -> LeadNotice | None:
    """For the page of the Trial that leads: that it does, and what the held-out sets made of it."""
    if trial == BASELINE or trial != history.best():
        return None
    if not history.closed and not history.current_looks():
        return LeadNotice("This Trial leads the Run so far. It has not been confirmed.", "grey")
    confirmation = _confirmation(history)
    warnings = _warnings(history)
    doubted = warnings or any(each.light == "red" for each in readings(confirmation))
    tones = {"confirmed": "amber" if doubted else "green", "worse": "red", "worse_than_untrained": "red"}
    return LeadNotice(
        f"This Trial won the Run. {_result(history)}{warnings}",
        tones.get(confirmation.verdict if confirmation else "", "amber"),
    )


def _lead(history: History) -> str:
    outcome = history.outcome(history.best())
    assert outcome and outcome.against_baseline
    delta = outcome.against_baseline.of(history.order[0])
    noise = ", which is within noise" if delta.low <= 0 else ""
    covers = " (sampling noise only: the baseline has one seed)" if delta.covers == "sampling_only" else ""
    return f"{history.best()} leads the baseline in the loop by {delta} points{covers}{noise}."


def _warnings(history: History) -> str:
    """What a reader of the verdict alone must not miss."""
    best = history.best()
    if not (outcome := history.outcome(best)):
        return ""
    held_out = {row.trial: row for look in history.current_looks()[-1:] for row in look.scores}
    if best in held_out and not held_out[best].against_base and held_out[best].macro < held_out[BASE].macro:
        return " Held out it is below the untrained model: read its report first."
    if lost := [sentence for light, sentence in losses(_confirmation(history)) if light == "red"]:
        return f" {' '.join(lost)} That can move the gain: mend the environment before you trust it."
    red = [row.name for row in outcome.validity if row.light == "red"]
    if red:
        return f" Its validity table is red for {', '.join(red)}: read its report first."
    audits = [each.audit for each in history.store.all(ev.Audited) if each.audit]
    faulted = any(item.trial == best for audit in audits for item in audit.violations)
    return " An audit found a violation in it: read its report first." if faulted else ""


def _times(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count} times")
