"""What an open Run adds to `summary.json`, and its result in plain sentences."""

from ade.memory.history import History
from ade.memory.research import Research
from ade.records import events as ev
from ade.records.research import events as rev
from ade.records.research.views import ResearchSummary
from ade.records.verdicts import BASE, REFERENCE, Interval
from ade.report.confirmation import verdict_of


def research_summary(history: History) -> ResearchSummary:
    research, store = Research(history.store), history.store
    best, compared = research.best(), store.last(rev.ResultCompared)
    return ResearchSummary(
        goal=history.config.goal or "",
        samples=research.settings.samples,
        samples_spent=research.spent(),
        score=research.score(best or BASE),
        held_out_against_base=compared.against_base if compared else None,
        reference=research.score(REFERENCE),
        experiments=tuple(research.experiments().values()),
        workers=research.workers(),
        reviews_published=sum(each.report is not None for each in store.all(rev.ReportPublished)),
        integrity=research.integrity(),
    )


def research_result(history: History) -> str:
    """For a Run that has finished."""
    research, compared = Research(history.store), history.store.last(rev.ResultCompared)
    confirmation = next((look.confirmation for look in history.current_looks()[-1:]), None)
    if not research.best():
        scored = sum(each.status == "accepted" for each in research.experiments().values())
        result = f"No result: no accepted checkpoint beat the untrained model ({scored} accepted)."
    elif confirmation and confirmation.failure:
        result = f"Not confirmed: {research_lead(history)} But {confirmation.failure}"
    elif confirmation and confirmation.delta:
        result = verdict_of(confirmation, confirmation.delta, "replayed", "the default recipe")
        result += " The replays train on the data that the Run gathered, which is not made again."
    elif compared:
        result = _held_out(history, compared)
    else:
        cure = (
            "`ade confirm RUN` tests it on the held-out sets" if history.started.held_out else "it has no held-out set"
        )
        result = f"Not tested: {research_lead(history)} The best of several scores looks better than it is, and {cure}."
    return result + _flags(research)


def research_lead(history: History) -> str:
    """Empty until a checkpoint leads."""
    best = Research(history.store).best()
    delta = history.store.need(rev.ExperimentEnded, best).against_base if best else None
    return f"{best} leads the untrained model in the loop by {delta} points." if delta else ""


def _held_out(history: History, compared: rev.ResultCompared) -> str:
    scores = history.store.need(ev.HeldOutOpened, compared.key).scores
    own = next(each for each in scores if each.trial == compared.experiment)
    against = [_against(compared.against_base, "the untrained model")]
    if own.against_baseline:
        against.append(_against(own.against_baseline, "the default recipe on the same budget"))
    return (
        f"On held-out problems {own.trial} scores {own.macro:.1f}: it {', and '.join(against)}. These are single "
        "checkpoints, so the intervals leave out the noise between training seeds."
    )


def _against(delta: Interval, other: str) -> str:
    verb = "beats" if delta.low > 0 else "trails" if delta.high < 0 else "cannot be told from"
    return f"{verb} {other} ({delta})"


def _flags(research: Research) -> str:
    integrity = research.integrity()
    whole = next((flag for flag in integrity.flags if flag.experiment is None), None)
    some = f" {integrity.flagged} of {integrity.submissions} experiments are flagged." if integrity.flagged else ""
    return some + (f" Do not rely on it: {whole}" if whole else "")
