"""A Trial's page: its adjudication report."""

from collections.abc import Iterable, Iterator
from itertools import islice

from markupsafe import Markup
from pydantic import ValidationError

from ade.memory.history import History, trial_ids
from ade.records import events as ev
from ade.records.deliveries import Expectation
from ade.records.ids import Key, TrialId
from ade.records.study import Ablation, result_file
from ade.records.verdicts import BASELINE, Interval
from ade.report.pages import differences
from ade.report.pages.score_charts import curves
from ade.report.pages.shell import link, render
from ade.report.records import Records
from ade.report.sheets import Sheet
from ade.report.trials.facts import breakdown, tally, trial_facts, unreadable

CONTESTS_SHOWN = 8
CURVES_IN_BRIEF = 3
SMALL_TABLE = 12


def trial_page(history: History, records: Records, trial: str, whole: bool) -> Markup:
    """One that is not `whole` keeps every judgement and citation, and leaves out the bulky evidence."""
    store = history.store
    admitted = None if trial == BASELINE else history.plan_of(trial)
    comparator = admitted.comparator if admitted else None
    trained, packaged = store.get(ev.Trained, history.training(trial)), store.get(ev.EvidencePackaged, trial)
    steps = (trained.result.steps or trained.result.sft_steps) if trained and whole else ()
    sides = [(name, history.training(name)) for name in (trial, comparator) if name]
    counted = tally(history, *sides) if comparator else None
    strategy = history.strategy(trial)
    return render(
        "trial",
        **trial_facts(history, trial),
        whole=whole,
        records=records,
        tables=history.tables(trial),
        reading=_reading,
        span=span,
        motives=[(each, _motive(each)) for each in admitted.plan.motivation] if admitted else [],
        sources=[(each, _trial_of(history, each)) for each in admitted.plan.sources] if admitted else [],
        held_out=next(
            (row for look in history.current_looks()[-1:] for row in look.scores if row.trial == trial), None
        ),
        listing=differences.listing(strategy.source, whole) if strategy else [],
        diffs=list(_diffs(history, trial, admitted, whole)) if admitted else [],
        curves=list(islice(curves(history, trial, comparator), None if whole else CURVES_IN_BRIEF)),
        steps=Sheet(f"{trial}-steps", [step.model_dump() for step in steps]),
        validity=Sheet(
            f"{trial}-validity", [row.model_dump() for row in packaged.validity] if packaged and whole else []
        ),
        comparisons=[
            (table, Sheet(table.name, list(records.table(table.id).values())))
            for table in history.tables(trial)
            if table.compares and table.count <= SMALL_TABLE
        ],
        ablation=_ablation(history, trial),
        breakdown=breakdown(records, trial, comparator) if whole else None,
        unreadable=unreadable(records, trial) if whole else None,
        tally=counted,
        won=counted.contests(counted.won[:CONTESTS_SHOWN], records.record) if counted and whole else [],
        lost=counted.contests(counted.lost[:CONTESTS_SHOWN], records.record) if counted and whole else [],
    )


def span(intervals: Iterable[Interval | None]) -> tuple[float, float]:
    """The scale on which these can be drawn together, with zero on it."""
    ends = [0.0, *(end for each in intervals if each for end in (each.low, each.high))]
    return min(ends), max(ends)


def _ablation(history: History, trial: str) -> Ablation | None:
    path = result_file(history.store.folder, trial)
    try:
        return Ablation.model_validate_json(path.read_bytes())
    except (OSError, ValidationError):
        return None


def _reading(expected: Expectation, delta: Interval) -> str:
    if expected == "diagnostic":
        return "measured"
    if delta.high < 0:
        return "not_met"
    if delta.low > 0:
        return "met"
    return "within_noise" if expected == "improve" else "none_detected"


def _motive(motive: str) -> str:
    """A lesson, a finding or a record."""
    trial, within = Key(motive).subject, Key(motive).part
    if not within:
        return link("memory", at=motive)
    return link("record", motive) if "/" in within else link("trial", trial, at=within)


def _trial_of(history: History, plan: str) -> str | None:
    """The Plan's best, or failing that its first."""
    first = trial_ids(history.store.need(ev.PlanAdmitted, plan))[0]
    return history.best_of_plan(plan) or (first if history.store.has(ev.TrialFrozen, first) else None)


def _diffs(
    history: History, trial: str, admitted: ev.PlanAdmitted, coloured: bool
) -> Iterator[tuple[str, list[list[differences.Line]]]]:
    """Against the Plan's Trial before this one, the comparator, and the best Trial of each further source."""
    own, strategy = trial_ids(admitted), history.strategy(trial)
    further = (history.best_of_plan(plan) for plan in admitted.plan.sources[1:])
    for source in dict.fromkeys((*own[: own.index(TrialId(trial))][-1:], admitted.comparator, *further)):
        if strategy and source and (theirs := history.strategy(source)):
            yield source, differences.hunks(theirs.source, strategy.source, coloured)
