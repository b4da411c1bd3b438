"""Every call to a model passes here, to be stored and billed, and replayed instead of paid for again."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from ade.harness.budget import Budget
from ade.llm.faults import AllowanceSpent
from ade.memory.history import History
from ade.records import events as ev
from ade.records.config import Spender
from ade.records.llm import ChatReply, ChatRequest, Usage
from ade.scoring.judge import Judge, open_judge

FEWEST_BYTES_A_TOKEN = 2
"""Digits and punctuation tokenize far worse than prose, and a reservation must not come out too low."""


@dataclass
class AssignmentMeter:
    history: History
    budget: Budget
    key: str
    role: Spender
    subject: str
    turns: int = 0

    def exchange(self, model: str, request: ChatRequest, send: Callable[[], ChatReply]) -> ChatReply:
        store, key = self.history.store, f"{self.key}/{self.turns + 1}"
        if (finished := store.get(ev.ModelCalled, key)) and finished.reply:
            self.turns += 1
            return ChatReply.model_validate_json(store.files.get(finished.reply))
        written = request.model_dump_json().encode()
        with self.budget.reserving(model, self._most(model, request, len(written))):
            reply = send()
            files = {"request": store.files.put(written), "reply": store.files.put(reply.model_dump_json())}
            store.append(_call(self.budget, key, self.role, self.subject, model, reply.usage).model_copy(update=files))
        self.turns += 1
        return reply

    def left(self) -> str:
        return self.budget.left()

    def _most(self, model: str, request: ChatRequest, size: int) -> Usage:
        output = request.max_output_tokens or self.history.config.llm.for_model(model).max_output_tokens
        price, tokens = self.budget.price(model), size // FEWEST_BYTES_A_TOKEN
        dearer_to_cache = price and (price.cache_write or 0) > price.input
        return Usage(cache_write=tokens, output=output) if dearer_to_cache else Usage(input=tokens, output=output)


@contextmanager
def metered_judge(history: History, budget: Budget, subject: str, halted: threading.Event) -> Iterator[Judge]:
    settings = history.config.scoring.judge
    with budget.allowance(settings.model) as tokens, open_judge(settings, tokens, halted) as judge:
        try:
            yield judge
        except AllowanceSpent as error:
            raise budget.exhausted("the Judge needs more") from error
        finally:
            bill(history, budget, "judge", subject, settings.model, judge.spent)


def bill(history: History, budget: Budget, role: Spender, subject: str, model: str, usage: Usage) -> None:
    """For calls that are made out of the harness's sight, and come back as a total."""
    if usage.total:
        with history.store.lock:
            history.store.append(_call(budget, f"{role}/{len(history.store.log)}", role, subject, model, usage))


def _call(budget: Budget, key: str, role: Spender, subject: str, model: str, usage: Usage) -> ev.ModelCalled:
    price = budget.price(model)
    usd = price.cost(usage) if price else None
    return ev.ModelCalled(key=key, role=role, subject=subject, model=model, usage=usage, usd=usd)
