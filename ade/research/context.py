"""What every action of an open Run works with."""

import copy
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

from ade.data.overlap.index import OverlapIndex
from ade.experiment.budget import BudgetSpent
from ade.experiment.context import Context, Halted
from ade.memory.research import Research, training_of
from ade.records import events as ev
from ade.records.jobs import Progress
from ade.records.problems import Problem
from ade.records.research import events as rev
from ade.records.research.actions import ACTIONS, MAIN, OPERATOR, Left
from ade.records.verdicts import BASE
from ade.research.builtin.vocabulary import own_words
from ade.research.redaction import Items, Redactor
from ade.roles.prompting.prompts import prompt_sources
from ade.tasks.task import locate_model

POLL_S = 0.03
NAMES_OF_EVALUATION = {"val", "test", "eval", "evaluation", "in_loop", "held_out", "held-out"}
OUT_OF_TIME = "The Run's time ran out before it was done."
WITHHELD = "The message is withheld, because it quotes an evaluation item."


class Lab:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.research = Research(context.store)
        self._sampling: Counter[str] = Counter()

    @cached_property
    def timed(self) -> Context:
        """For work that `--max-time` ends. A job ends when its report of progress raises."""

        def report(subject: str, progress: Progress | None) -> None:
            if progress and self.context.budget.out_of_time:
                raise BudgetSpent(OUT_OF_TIME)
            self.context.activity(subject, progress)

        timed = copy.copy(self.context)  # `replace` would give it a budget of its own.
        object.__setattr__(timed, "activity", report)
        return timed

    @cached_property
    def in_loop(self) -> tuple[Problem, ...]:
        return self.research.in_loop()

    @cached_property
    def items(self) -> Items:
        return Items(self._secrets)

    @cached_property
    def overlap(self) -> OverlapIndex:
        return OverlapIndex((each.text for each in self._secrets), self.research.settings.embedding_model)

    @cached_property
    def evaluation_names(self) -> set[str]:
        started = self.context.history.started
        return {*NAMES_OF_EVALUATION, *(each.name for each in (started.in_loop, *started.held_out))}

    @property
    def methods(self) -> tuple[str, ...]:
        return self.context.store.need(rev.ResearchOpened, ev.RUN).methods

    @property
    def closing(self) -> bool:
        context = self.context
        asked = context.store.count(rev.StopAsked) or context.history.ending
        return bool(asked or context.store.has(ev.LimitReached, ev.RUN) or context.budget.out_of_time)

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
        store = self.context.store
        if checkpoint == BASE:
            return store.need(ev.ModelMeasured, ev.RUN).model_digest
        return store.need(ev.Trained, training_of(checkpoint)).checkpoint

    def model_of(self, checkpoint: str) -> str:
        if checkpoint == BASE:
            return locate_model(self.context.config.model)
        return str(self.context.store.files.verified_checkpoint(self.digest_of(checkpoint)).resolve())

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
        research, store, budget = self.research, self.context.store, self.context.budget
        settings, limits = research.settings, self.context.config.limits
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
        while len(self.context.store.log) == seen and time.monotonic() < deadline:
            self.context.halted.wait(POLL_S)
            self.stop_if_halted()

    def stop_if_halted(self) -> None:
        if self.context.halted.is_set():
            raise Halted("The Run was halted.")

    @cached_property
    def _secrets(self) -> tuple[Problem, ...]:
        return (*self.in_loop, *self.research.held_out())

    @cached_property
    def _redactor(self) -> Redactor:
        """Only what the task itself brought counts as public, since an agent could add any word to the pool."""
        given = [each.key for each in self.context.store.all(rev.DataRegistered) if each.origin.kind == "task"]
        rows = (row for entry in given for row in self.research.rows(entry))
        ours = (*prompt_sources(None).values(), *(each.__doc__ or "" for each in ACTIONS.values()), own_words())
        public = (text for row in rows for text in (*row.texts, row.subject or ""))
        return Redactor(self._secrets, (*public, *ours, self.context.config.goal or ""))
