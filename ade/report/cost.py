"""What a Run has cost: tokens and dollars by role and by Trial, and seconds."""

from collections.abc import Callable, Iterable, Sequence

from ade.memory.history import History
from ade.records import events as ev
from ade.records.config import public_spec
from ade.records.llm import Usage
from ade.records.summary import Cost, Spend


def cost(history: History) -> Cost:
    store = history.store
    calls = store.all(ev.ModelCalled)
    jobs = [
        *((each.seconds, False) for each in store.all(ev.Preflighted)),
        *((each.seconds, False) for each in store.all(ev.RateTried)),
        *((each.seconds, False) for each in store.all(ev.RowsMeasured)),
        *((each.result.seconds, each.reused) for each in store.all(ev.Trained)),
        *((each.result.seconds, each.reused) for each in store.all(ev.Retrained)),
        *((each.seconds, each.reused) for each in history.evaluations()),
    ]
    return Cost(
        tokens=sum(call.usage.total for call in calls),
        usd=sum(call.usd or 0.0 for call in calls),
        engine_seconds=round(sum(seconds for seconds, reused in jobs if not reused), 1),
        reused_seconds=round(sum(seconds for seconds, reused in jobs if reused), 1),
        wall_seconds=round(history.wall_seconds, 1),
        by_role=spend_by(calls, lambda call: call.role),
        by_subject=spend_by(calls, lambda call: call.subject),
        unpriced=tuple(dict.fromkeys(public_spec(call.model) for call in calls if call.usd is None)),
    )


def spend_by(calls: Sequence[ev.ModelCalled], name: Callable[[ev.ModelCalled], str]) -> dict[str, Spend]:
    grouped: dict[str, list[ev.ModelCalled]] = {}
    for call in calls:
        grouped.setdefault(name(call), []).append(call)
    return {each: _spend(own) for each, own in grouped.items()}


def _spend(calls: Sequence[ev.ModelCalled]) -> Spend:
    usage = Usage(**{kind: sum(getattr(call.usage, kind) for call in calls) for kind in Usage.model_fields})
    return Spend(usage=usage, usd=dollars(call.usd for call in calls))


def dollars(amounts: Iterable[float | None]) -> float | None:
    """None if a part has no price, which a sum would pass off as free."""
    total = 0.0
    for amount in amounts:
        if amount is None:
            return None
        total += amount
    return total
