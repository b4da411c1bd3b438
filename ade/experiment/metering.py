"""Every call to a model passes here, to be stored and billed, and replayed instead of paid for again."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

from tenacity import Retrying, retry_if_exception_type, stop_after_attempt

from ade.experiment.budget import Budget
from ade.experiment.retries import RETRIES, note_failure
from ade.llm.client import is_model
from ade.llm.wire import AllowanceSpent
from ade.memory.contents import load_exchanges
from ade.memory.history import History
from ade.records import events as ev
from ade.records.config import Spender
from ade.records.llm import ChatReply, ChatRequest, Exchange, Usage
from ade.roles.command import AgentSilent
from ade.scoring.judge.judges import Judge, open_judge

FEWEST_BYTES_A_TOKEN = 2
"""Digits and punctuation tokenize far worse than prose, and a reservation must not come out too low."""


@dataclass(frozen=True)
class Account:
    """Who called which model, and for what."""

    history: History
    role: Spender
    subject: str
    model: str

    def bill(self, usage: Usage, exchanges: bytes | str, key: str | None = None, usd: float | None = None) -> None:
        """`exchanges` holds an `Exchange` on each line. Only a call that will be replayed needs a `key`."""
        if not (key or usage.total or usd):
            return
        store, price = self.history.store, self.history.config.llm.prices.get(self.model)
        blob = store.files.put(exchanges)
        with store.lock:
            called = ev.ModelCalled(
                key=key or f"{self.subject}/{self.role}/{len(store.log)}",
                role=self.role,
                subject=self.subject,
                model=self.model,
                usage=usage,
                usd=price.cost(usage) if price else usd,
                exchanges=blob,
            )
            store.append(called)


@dataclass
class AssignmentMeter:
    history: History
    budget: Budget
    key: str
    role: Spender
    subject: str
    turns: int = 0

    def exchange(self, model: str, request: ChatRequest, send: Callable[[], ChatReply]) -> Exchange:
        store, key = self.history.store, f"{self.key}/{self.turns + 1}"
        if finished := store.get(ev.ModelCalled, key):
            exchange = load_exchanges(store.files, finished)[0]
        else:
            with self.budget.reserving(model, self._most(model, request) if is_model(model) else Usage()):
                reply = self._persist(send)
                exchange = Exchange(request=request, reply=reply)
                replayed = None if reply.stop == "refusal" else key  # After a resume, the model is asked again.
                self._account(model).bill(reply.usage, exchange.model_dump_json(), replayed, reply.usd)
        self.turns += 1
        return exchange

    def allowance(self) -> AbstractContextManager[float | None]:
        return self.budget.dollars_for_a_program()

    def bill(self, model: str, usage: Usage, usd: float | None) -> None:
        self._account(model).bill(usage, "", usd=usd)

    def _account(self, model: str) -> Account:
        return Account(self.history, self.role, self.subject, model)

    def left(self) -> str:
        return self.budget.left()

    def _persist(self, send: Callable[[], ChatReply]) -> ChatReply:
        def attempt() -> ChatReply:
            try:
                return send()
            except AgentSilent as silence:
                note_failure(self.history.store, self.key, "silent", str(silence))
                raise

        return Retrying(retry=retry_if_exception_type(AgentSilent), stop=stop_after_attempt(1 + RETRIES), reraise=True)(
            attempt
        )

    def _most(self, model: str, request: ChatRequest) -> Usage:
        output = request.max_output_tokens or self.history.config.llm.for_model(model).max_output_tokens
        price, tokens = self.budget.price(model), len(request.model_dump_json().encode()) // FEWEST_BYTES_A_TOKEN
        dearer_to_cache = price and (price.cache_write or 0) > price.input
        return Usage(cache_write=tokens, output=output) if dearer_to_cache else Usage(input=tokens, output=output)


@contextmanager
def metered_judge(history: History, budget: Budget, subject: str, halted: threading.Event) -> Iterator[Judge]:
    settings = history.config.scoring.judge
    exchanges: list[Exchange] = []
    with budget.allowance(settings.model) as tokens, open_judge(settings, tokens, halted, exchanges.append) as judge:
        try:
            yield judge
        except AllowanceSpent as error:
            raise budget.exhausted("the Judge needs more") from error
        finally:
            lines = "\n".join(exchange.model_dump_json() for exchange in exchanges)
            Account(history, "judge", subject, settings.model).bill(judge.spent, lines)
