"""What every action of an open Run works with."""

import copy
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Self

from ade.data.overlap.index import OverlapIndex
from ade.data.overlap.quotes import Items
from ade.experiment.budget import BudgetSpent
from ade.experiment.context import Context, Halted
from ade.memory.research import Research, training_of
from ade.records import events as ev
from ade.records.jobs import Progress
from ade.records.problems import Problem
from ade.records.research import events as rev
from ade.records.research.actions import ACTIONS, MAIN, OPERATOR, Left
from ade.records.verdicts import BASE
from ade.research.builtin.reviewer import VOCABULARY
from ade.research.redaction import Redactor
from ade.roles.prompting.prompts import prompt_sources
from ade.tasks.task import locate_model

POLL_S = 0.03
NAMES_OF_EVALUATION = {"val", "test", "eval", "evaluation", "in_loop", "held_out", "held-out"}
OUT_OF_TIME = "The Run's time ran out before it was done."
WITHHELD = "The message is withheld, because it quotes an evaluation item."


@dataclass(frozen=True)
class OpenContext(Context):
    _sampling: Counter[str] = field(default_factory=Counter, init=False)

    @classmethod
    def of(cls, context: Context) -> Self:
        return cls(**{each.name: getattr(context, each.name) for each in fields(context) if each.init})

    @property
    def research(self) -> Research:
        return Research(self.store)

    @cached_property
    def timed(self) -> Context:
        """For work that `--max-time` ends. A job ends when its report of progress raises."""

        def report(subject: str, progress: Progress | None) -> None:
            if progress and self.budget.out_of_time:
                raise BudgetSpent(OUT_OF_TIME)
            self.activity(subject, progress)

        timed = copy.copy(self)  # `replace` would give it a budget of its own.
        object.__setattr__(timed, "activity", report)
        return timed

    @cached_property
    def scored_items(self) -> tuple[Problem, ...]:
        """The in-loop problems, or the items that the user's evaluator has listed."""
        return self.research.in_loop()

    @cached_property
    def items(self) -> Items:
        return Items(self._secrets)

    @cached_property
    def overlap(self) -> OverlapIndex:
        return OverlapIndex((each.text for each in self._secrets), self.research.settings.embedding_model)

    @cached_property
    def evaluation_names(self) -> set[str]:
        started = self.history.started
        return {*NAMES_OF_EVALUATION, *(each.name for each in (started.in_loop, *started.held_out))}

    @property
    def methods(self) -> tuple[str, ...]:
        return self.store.need(rev.ResearchOpened, ev.RUN).methods

    @property
    def closing(self) -> bool:
        asked = self.store.count(rev.StopAsked) or self.history.ending
        return bool(asked or self.store.has(ev.LimitReached, ev.RUN) or self.budget.out_of_time)

    def redacted(self, text: str) -> str:
        """For what was written by someone who has read the items."""
        return self._redactor.redact(text)

    def screened(self, text: str) -> str:
        """For what should hold no item, such as a program's error message."""
        return WITHHELD if self.holding_items([[text]]) else text

    def holding_items(self, rows: Sequence[Sequence[str]]) -> set[int]:
        """The numbers of the rows that hold an evaluation item, word for word or reworded."""
        reworded = {match.row for match in self.overlap.check([each for each in row if each] for row in rows).matches}
        return reworded | {at for at, row in enumerate(rows) if self.items.occur_in([*row])}

    def digest_of(self, checkpoint: str) -> str:
        store = self.store
        if checkpoint == BASE:
            return store.need(ev.ModelMeasured, ev.RUN).model_digest
        return store.need(ev.Trained, training_of(checkpoint)).checkpoint

    def model_of(self, checkpoint: str) -> str:
        if checkpoint == BASE:
            return locate_model(self.config.model)
        return str(self.store.files.verified_checkpoint(self.digest_of(checkpoint)).resolve())

    @contextmanager
    def sampling(self, worker: str, samples: int) -> Iterator[None]:
        """Holds samples that are being generated, so that ending their Worker meanwhile does not free them."""
        self._sampling[worker] += samples
        try:
            yield
        finally:
            self._sampling[worker] -= samples

    def unassigned(self) -> int:
        held = sum(samples for worker, samples in self._sampling.items() if self.research.is_over(worker))
        return self.research.unassigned() - held

    def left(self, actor: str) -> Left:
        research, store, budget = self.research, self.store, self.budget
        settings, limits = research.settings, self.config.limits
        own = research.share_left(actor) if store.has(rev.WorkerAdded, actor) else None
        return Left(
            samples=settings.samples - research.spent(),
            experiments=settings.experiments - len(research.submissions()),
            workers=settings.workers - store.count(rev.WorkerAdded),
            reviews=settings.reviews - store.count(rev.ReviewAdded),
            your_samples=self.unassigned() if actor in (MAIN, OPERATOR) else own,
            usd=None if limits.max_cost is None else round(max(limits.max_cost - budget.spent, 0), 2),
            seconds=None if limits.max_time_s is None else round(budget.seconds_left),
        )

    def await_change(self, seen: int, deadline: float) -> None:
        """Until the log has more than `seen` events."""
        while len(self.store.log) == seen and time.monotonic() < deadline:
            self.halted.wait(POLL_S)
            self.stop_if_halted()

    def stop_if_halted(self) -> None:
        if self.halted.is_set():
            raise Halted("The Run was halted.")

    @cached_property
    def _secrets(self) -> tuple[Problem, ...]:
        return (*self.scored_items, *self.research.held_out())

    @cached_property
    def _redactor(self) -> Redactor:
        """Only what the task itself brought counts as public, since an agent could add any word to the pool."""
        given = [each.key for each in self.store.all(rev.DataRegistered) if each.origin.kind == "task"]
        rows = (row for entry in given for row in self.research.rows(entry))
        ours = (*prompt_sources(None).values(), *(each.__doc__ or "" for each in ACTIONS.values()), VOCABULARY)
        public = (text for row in rows for text in (*row.texts, row.subject or ""))
        return Redactor(self._secrets, (*public, *ours, self.config.goal or ""))
