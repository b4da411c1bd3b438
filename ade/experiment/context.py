"""What every step of a Run works with, and how its owner answers the requests in its inbox meanwhile."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Protocol, TypeVar

from pydantic import ValidationError

from ade.engine.protocols import Executor
from ade.errors import AdeError, InputError, Paused
from ade.experiment.budget import Budget
from ade.experiment.metering import metered_judge
from ade.experiment.methods import method_of
from ade.experiment.methods.method import Method
from ade.llm.wire import RequestHalted
from ade.memory.contents import load_features, load_problems, load_trajectories
from ade.memory.history import History
from ade.memory.inbox import POLL_S, Inbox, Letter
from ade.memory.store import Store
from ade.records import events as ev
from ade.records.base import Record
from ade.records.config import Role, RunConfig
from ade.records.episodes import Harness
from ade.records.ids import TrainingId
from ade.records.jobs import Progress
from ade.records.operating import Request
from ade.records.problems import Problem
from ade.roles.agent import Agent
from ade.tasks.contract import Bench, Pool
from ade.tasks.pools import TrainingData
from ade.tasks.task import Task

IDLE_POLL_S = 0.03

Q = TypeVar("Q", bound=Request)


@contextmanager
def serving(
    inbox: Inbox, kind: type[Q], handle: Callable[[Q], Record | None], stop: Callable[[BaseException], None]
) -> Iterator[None]:
    """Answers requests of one kind until the block ends, and then waits for those that it has begun.

    What `handle` returns, or an `AdeError` that it raises, is the reply. Anything else that it raises, and `Paused`,
    goes to `stop` and leaves the request for the next owner.
    """
    ended = threading.Event()
    begun: dict[str, threading.Thread] = {}

    def serve(letter: Letter) -> None:
        try:
            inbox.answer(letter, _outcome(letter, kind, handle))
        except BaseException as error:
            stop(error)

    def watch() -> None:
        while not ended.wait(POLL_S if begun else IDLE_POLL_S):
            with suppress(OSError):  # A folder that cannot be listed now may be in a moment.
                letters = {letter.id: letter for letter in inbox.waiting() if letter.kind == kind.__name__}
                for done in [name for name, thread in begun.items() if name not in letters and not thread.is_alive()]:
                    del begun[done]
                for name, letter in letters.items():
                    if name not in begun:
                        begun[name] = threading.Thread(target=serve, args=(letter,), daemon=True)
                        begun[name].start()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        ended.set()
        watcher.join()
        for thread in begun.values():
            thread.join()


def _outcome(letter: Letter, kind: type[Q], handle: Callable[[Q], Record | None]) -> Record | AdeError | None:
    try:
        request = kind.model_validate_json(letter.path.read_bytes())
    except FileNotFoundError:
        return None
    except ValidationError as error:
        return InputError(f"{letter.path} is no {letter.kind}: {error.errors()[0]['msg']}. Use the same ADE for both.")
    try:
        return handle(request)
    except Paused:
        raise
    except AdeError as error:
        return error


T = TypeVar("T")


class Activity(Protocol):
    def __call__(self, subject: str, progress: Progress | None) -> None:
        """Says what `subject` is doing, or with None that it has ended."""


class Halted(Paused):
    """Raised in the threads that stop because another one failed or the Run was interrupted."""


@dataclass(frozen=True)
class Context:
    store: Store
    task: Task
    executor: Executor
    agents: dict[Role, Agent]
    activity: Activity
    halted: threading.Event = field(default_factory=threading.Event)
    memory_writer: threading.Lock = field(default_factory=threading.Lock)
    causes: list[BaseException] = field(default_factory=list)
    """Why the Run was halted from outside its steps, such as by its operator. The first is the one that counts."""
    budget: Budget = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "budget", Budget(self.history))

    @property
    def history(self) -> History:
        return History(self.store)

    @property
    def config(self) -> RunConfig:
        return self.history.config

    @property
    def finished_model(self) -> str | None:
        """The model that is scored as it is, in place of any training."""
        return None

    def harness_of(self, training: TrainingId) -> Harness | None:
        return self.history.harness_of(training)

    @property
    def method(self) -> Method:
        return method_of(self.task)

    @cached_property
    def in_loop(self) -> tuple[Problem, ...]:
        return load_problems(self.store.files, self.history.started.in_loop)

    @cached_property
    def training_data(self) -> TrainingData:
        files, started = self.store.files, self.history.started
        return TrainingData(load_problems(files, started.train), load_trajectories(files, started.trajectories))

    @property
    def pool(self) -> Pool:
        """Its features come once the rows have been measured."""
        store, rows = self.store, self.store.get(ev.RowsMeasured, ev.RUN)
        tokens = store.need(ev.ModelMeasured, ev.RUN).prompt_tokens
        return store.settled(
            ("pool", bool(rows)), lambda: self.training_data.pool(tokens, load_features(store.files, rows))
        )

    def bench_for(self, subject: str) -> Bench:
        judge = partial(metered_judge, self.history, self.budget, subject, self.halted)
        return Bench(self.config, lambda: self.pool, judge)

    def announce(self, subject: str, stage: str) -> None:
        """Every step begins here, which makes it the place where a halted Run stops."""
        if self.halted.is_set():
            raise Halted("The Run was halted.")
        self.activity(subject, Progress(stage=stage, done=0, total=0))

    def together(self, calls: Iterable[Callable[[], T]]) -> list[T]:
        """Runs the calls at once. The first to fail halts the Run, and its error is the one raised."""
        pending = list(calls)
        with ThreadPoolExecutor(max(len(pending), 1)) as threads:
            try:
                futures = [threads.submit(call) for call in pending]
                if wait(futures, return_when=FIRST_EXCEPTION).not_done:
                    self.halt()
            except BaseException:
                self.halt()
                raise
        errors = [error for future in futures if (error := future.exception())]
        if errors:
            raise next((error for error in errors if not isinstance(error, Halted | RequestHalted)), errors[0])
        return [future.result() for future in futures]

    @contextmanager
    def serving(self, kind: type[Q], handle: Callable[[Q], Record | None]) -> Iterator[None]:
        """Answers the inbox's requests of one kind. A handler that fails, or raises `Paused`, halts the Run."""
        with serving(Inbox(self.store.folder), kind, handle, self.halt):
            try:
                yield
            except BaseException:
                self.halt()  # Or leaving the block would wait for handlers that wait for jobs.
                raise

    def halt(self, cause: BaseException | None = None) -> None:
        if cause and not self.halted.is_set():
            self.causes.append(cause)
        self.halted.set()
        self.executor.close()
