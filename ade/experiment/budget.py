"""The Run's limits on money and time. A call is reserved before it is sent, at its longest reply and dense input."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from ade.errors import DeliveryFailed
from ade.memory.history import History
from ade.records import events as ev
from ade.records.llm import Price, Usage

MINUTE = 60
PROGRAMS_SHARE = 0.25
LEAST_FOR_A_PROGRAM = 0.10
"""Dollars. With less, a coding agent would only read its instructions."""


class BudgetSpent(DeliveryFailed):
    """The next call could cost more than the Run has left."""


def shortfall(history: History, elapsed: float) -> str | None:
    """Why no Trial may begin: what is left is less than a Trial has cost so far, on average."""
    config, spent = history.config, history.spent_usd
    cost, seconds = config.limits.max_cost, config.limits.max_time_s
    rounds = max(history.store.count(ev.RunMemoryPublished), 1)
    if cost is not None and spent * (1 + 1 / rounds) > cost:
        return f"${spent:.2f} of the ${cost:.2f} allowed was spent, leaving too little for another Trial."
    if seconds is not None and elapsed * (1 + config.lanes / max(rounds, config.lanes)) > seconds:
        return f"{elapsed:.0f} s of the {seconds:.0f} s allowed had passed, leaving too little for another Trial."
    return None


class Budget:
    def __init__(self, history: History) -> None:
        self._history = history
        self._limits = history.config.limits
        self._settled = threading.Condition()
        self._in_flight: list[float] = []
        self._lent: list[float] = []
        """To coding agents. No model call waits for these, since an agent may itself be waiting for that call."""

    @property
    def spent(self) -> float:
        return self._history.spent_usd

    @property
    def elapsed(self) -> float:
        return self._history.seconds_until(time.time())

    @property
    def seconds_left(self) -> float:
        return math.inf if self._limits.max_time_s is None else max(self._limits.max_time_s - self.elapsed, 0)

    @property
    def out_of_time(self) -> bool:
        return not self.seconds_left

    def price(self, model: str) -> Price | None:
        return self._history.config.llm.prices.get(model)

    def left(self) -> str:
        cost, seconds = self._limits.max_cost, self._limits.max_time_s
        money = "no limit on cost" if cost is None else f"${max(cost - self.spent, 0):.2f} left"
        minutes = "no limit on time" if seconds is None else f"{self.seconds_left / MINUTE:.0f} min left"
        return f"The Run has {money} and {minutes}."

    def allows_another_trial(self) -> bool:
        if reason := shortfall(self._history, self.elapsed):
            self._stop(reason)
        return not self._history.store.get(ev.LimitReached, ev.RUN)

    def stop_if_out_of_time(self) -> None:
        if self.out_of_time:
            self._stop(f"The {self._limits.max_time_s:g} s allowed had passed.")

    def reserving(self, model: str, most: Usage) -> AbstractContextManager[None]:
        """Holds what a call could cost until it has been billed. Waits if only calls in flight stand in its way."""
        price = self.price(model)
        return self._holding(price.cost(most) if price else 0.0, f"the next call to {model}", self._in_flight)

    @contextmanager
    def dollars_for_a_program(self) -> Iterator[float | None]:
        """A share of what is left, so that the assignments that run beside it can go on too."""
        if (limit := self._limits.max_cost) is None:
            yield None
            return
        share = max(PROGRAMS_SHARE * (limit - self.spent - sum(self._lent)), LEAST_FOR_A_PROGRAM)
        with self._holding(share, "a coding agent's next assignment", self._lent):
            yield share

    @contextmanager
    def _holding(self, worst: float, what: str, held: list[float]) -> Iterator[None]:
        limit = self._limits.max_cost
        with self._settled:
            while limit is not None and worst and self.spent + sum(self._in_flight) + sum(self._lent) + worst > limit:
                if not (self._in_flight or held):
                    raise self.exhausted(f"{what} could cost ${worst:.2f}")
                self._settled.wait()
            held.append(worst)
        try:
            yield
        finally:
            with self._settled:
                held.remove(worst)
                self._settled.notify_all()

    @contextmanager
    def allowance(self, model: str) -> Iterator[int | None]:
        """Reserves tokens for a Judge, which makes many calls out of sight. None where nothing limits them."""
        price, limit = self.price(model), self._limits.max_cost
        kinds = [{name: 1} for name in Usage.model_fields]
        dearest = max(kinds, key=lambda kind: price.cost(Usage(**kind)) if price else 0)
        if limit is None or not price or not price.cost(Usage(**dearest)):
            yield None
            return
        # A share of what is left, so that other jobs and the roles can go on meanwhile.
        share = max(limit - self.spent - sum(self._lent), 0) / (self._history.config.compute.workers + 1)
        tokens = int(share / price.cost(Usage(**dearest)))
        with self.reserving(model, Usage(**dict.fromkeys(dearest, tokens))):
            yield tokens

    def exhausted(self, need: str) -> BudgetSpent:
        reason = f"${self.spent:.2f} of the ${self._limits.max_cost:.2f} allowed was spent, and {need}."
        self._stop(reason)
        return BudgetSpent(reason)

    def _stop(self, reason: str) -> None:
        store = self._history.store
        with store.lock:
            if not store.get(ev.LimitReached, ev.RUN):
                store.append(ev.LimitReached(key=ev.RUN, reason=reason))
