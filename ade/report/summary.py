"""`summary.json`, derived from the store."""

from ade.memory.history import History
from ade.records import events as ev
from ade.records.config import MODES
from ade.records.summary import Fork, Summary, TrialSummary
from ade.records.verdicts import BASE, BASELINE
from ade.report.arms.summary import arms_of
from ade.report.cost import cost
from ade.report.kinds import reports_of
from ade.report.trials.verdict import gain_over_base


def summarize(history: History, live: bool = True) -> Summary:
    """`live` is whether a process owns the Run. One that was killed while running is paused in all but name."""
    store, config = history.store, history.config.public()
    state = "paused" if history.state == "running" and not live else history.state
    kind, looks, published = reports_of(history), history.current_looks(), history.published()
    return Summary(
        task=config.task,
        profile=config.profile,
        agent=config.agents.default,
        agents={**{role: config.agents.of(role) for role in config.roles}, "judge": config.scoring.judge.model},
        seed=config.seed,
        mode=config.mode,
        forked=_forked(history),
        state=state,
        verdict=verdict_sentence(history, state),
        metric=history.order[0],
        base=history.score(BASE),
        baseline=history.score(BASELINE),
        best=kind.best(history),
        against_base=gain_over_base(history),
        trials=tuple(_trial(history, trial) for trial in history.trials()),
        run_memory_version=len(published) - 1 if published else None,
        held_out=looks[-1].scores if looks else (),
        confirmation=looks[-1].confirmation if looks else None,
        trainings=store.count(ev.Trained),
        limit_reached=store.get(ev.LimitReached, ev.RUN) is not None,
        reused=(
            *(f"{each.key} training" for each in store.all(ev.Trained) if each.reused),
            *(f"{each.key} evaluation" for each in history.evaluations() if each.reused),
        ),
        cost=cost(history),
        arms=arms_of(history),
        research=kind.research(history),
    )


def verdict_sentence(history: History, state: ev.RunState) -> str:
    kind = reports_of(history)
    if state == "finished":
        limit = history.store.get(ev.LimitReached, ev.RUN)
        return kind.result(history) + (f" The Run ended early: {limit.reason}" if limit else "")
    changed = history.store.last(ev.StateChanged)
    reason = f" {changed.reason}" if changed and changed.state != "running" and changed.reason else ""
    opening = {"running": "The Run is under way.", "paused": "The Run is paused.", "failed": "The Run failed."}
    # A held-out verdict stands, whatever becomes of a later confirmation.
    known = kind.result(history) if history.current_looks() else kind.lead(history)
    return f"{opening.get(state, f'The Run was {state}.')}{reason} {known}".strip()


def seconds_left(history: History) -> float | None:
    """Pre-flight's estimate for the trainings that are left, at the pace of those that are done."""
    budget, preflighted = history.budget, history.store.get(ev.Preflighted, ev.RUN)
    if not preflighted:
        return None
    total = budget.search + budget.confirmation + budget.controls
    trained = history.store.all(ev.Trained)
    paid = sum(not each.reused for each in trained)
    # The estimate counts as two trainings' worth of evidence about the pace.
    pace = (2 * preflighted.preflight.seconds / total + (history.wall_seconds if paid else 0)) / (2 + paid)
    return pace * max(total - len(trained), 1)


def _forked(history: History) -> Fork | None:
    forked = history.store.last(ev.Forked)
    return Fork(parent=forked.parent, before=forked.before) if forked else None


def _trial(history: History, trial: str) -> TrialSummary:
    admitted, metric = history.plan_of(trial), history.order[0]
    adjudicated = history.store.get(ev.Adjudicated, trial)
    outcome = history.outcome(trial)
    score = outcome.score if outcome else None
    return TrialSummary(
        id=trial,
        title=admitted.plan.title,
        relation=admitted.plan.relation,
        status=outcome.status if outcome else "running",
        average=score.average if score else None,
        pass_=score.pass_ if score else None,
        seeds=outcome.seeds if outcome else 1,
        comparator=admitted.comparator,
        delta=outcome.against_comparator.of(metric) if outcome and outcome.against_comparator else None,
        delta_baseline=outcome.against_baseline.of(metric) if outcome and outcome.against_baseline else None,
        delta_base=outcome.against_base.of(metric) if outcome and outcome.against_base else None,
        realization=outcome.realization.verdict if outcome else None,
        hypothesis=history.hypothesis(trial) if MODES[history.config.mode].summaries else None,
        portfolio=adjudicated.portfolio if adjudicated else None,
        red=tuple(row.name for row in outcome.validity if row.light == "red") if outcome else (),
    )
