"""An environment in a Python file. Each episode under way has a confined process to itself."""

import selectors
import time
from collections.abc import Hashable
from contextlib import closing, suppress
from pathlib import PurePath
from typing import Any, NamedTuple

import psutil

from ade.episodes.environment import Description, Environment, Reply, Request, Result, seed_of, storable
from ade.episodes.source import top_imports
from ade.errors import InputError
from ade.records.episodes import Tool
from ade.records.recipe import Scoring
from ade.sandbox.channel import Garbled
from ade.sandbox.forked import SERVER_TIMEOUT_S, Child, ForkServer
from ade.sandbox.wire import printable


class Ended(Exception):
    """The child has gone, for this reason."""


class Asked(NamedTuple):
    episode: Hashable
    request: Request
    deadline: float
    cpu_limit_s: float
    """The child's processor time at which it has used up the time limit, however little of a core it was given."""


class SandboxedEnvironment(Environment):
    def __init__(self, scoring: Scoring, source: str, filename: str, class_name: str | None) -> None:
        self._settings = scoring.environment
        self._name = PurePath(filename).name
        self._loading = ["load", source, self._name, class_name, self._settings.options]
        self._server = ForkServer(scoring.sandbox, "environment_child", _imports(source))
        self._selector = selectors.DefaultSelector()
        self._idle: list[Child] = []
        self._playing: dict[Hashable, Child] = {}

    def describe(self) -> Description:
        child = self._loaded()
        try:
            child.send(["describe"], deadline := time.monotonic() + SERVER_TIMEOUT_S)
            tools, gives_reward = self._receive(child, deadline)
        except Ended as error:
            raise InputError(str(error)) from None
        finally:
            self._end(child)
        return Description(tuple(Tool(**{key: each[key] for key in Tool.model_fields}) for each in tools), gives_reward)

    def ask(self, episode: Hashable, request: Request) -> None:
        if problem := request.begins:
            self._playing[episode] = self._idle.pop() if self._idle else self._loaded()
        child, calls = self._playing[episode], [[each.name, each.arguments] for each in request.calls]
        steps = bool(problem) + len(calls) + (request.answer is not None)
        limit_s = self._settings.timeout_s * max(steps, 1)
        deadline, cpu_limit_s = time.monotonic() + limit_s, _cpu_s(child) + limit_s
        with suppress(TimeoutError, EOFError):  # Its reply then fails to come.
            child.send(
                ["play", problem and problem.columns, problem and seed_of(problem), calls, request.answer], deadline
            )
        self._selector.register(child, selectors.EVENT_READ, Asked(episode, request, deadline, cpu_limit_s))

    def replies(self, patience_s: float | None) -> list[tuple[Hashable, Reply]]:
        found: list[tuple[Hashable, Reply]] = []
        while not found and (waiting := list(self._selector.get_map().values())):
            left = max(min(key.data.deadline for key in waiting) - time.monotonic(), 0)
            ready = {key.fd for key, _ in self._selector.select(left if patience_s is None else min(left, patience_s))}
            due = [key.data for key in waiting if key.fd in ready or self._is_overdue(key.data)]
            found = [(each.episode, self._reply(each)) for each in due]
            if patience_s is not None:
                break
        return found

    def close(self) -> None:
        self._server.close()  # Its children die with it.
        self._selector.close()
        for child in (*self._idle, *self._playing.values()):
            child.close()

    def _is_overdue(self, asked: Asked) -> bool:
        """Episodes share the cores, and one that is still computing is not to blame for its wait."""
        if asked.deadline > time.monotonic():
            return False
        child = self._playing[asked.episode]
        with suppress(psutil.Error):
            is_running = psutil.Process(child.pid).status() == psutil.STATUS_RUNNING
            if is_running and (owed_s := asked.cpu_limit_s - _cpu_s(child)) > 0:
                self._selector.modify(child, selectors.EVENT_READ, asked._replace(deadline=time.monotonic() + owed_s))
                return False
        return True

    def _reply(self, asked: Asked) -> Reply:
        child = self._playing[asked.episode]
        self._selector.unregister(child)
        try:
            opening, results, reward = self._receive(child, asked.deadline)
        except Ended as error:
            self._end(self._playing.pop(asked.episode))
            names = ", ".join(dict.fromkeys(f"`{each.name}`" for each in asked.request.calls))
            return Reply(lost=f"{error} It was asked for {names}." if names else str(error))
        if asked.request.answer is not None:
            self._idle.append(self._playing.pop(asked.episode))
        shown = tuple(Result(storable(text), length, failed) for text, length, failed in results)
        return Reply(opening and storable(opening), shown, reward=reward)

    def _loaded(self) -> Child:
        child = self._server.fork()
        try:
            child.send(self._loading, deadline := time.monotonic() + SERVER_TIMEOUT_S)
            self._receive(child, deadline)
        except Ended as error:
            self._end(child)
            raise InputError(f"The environment does not load. {error}") from None
        return child

    def _receive(self, child: Child, deadline: float) -> Any:
        try:
            match child.receive(deadline):
                case ["failed", str(reason)]:
                    raise Ended(printable(reason))
                case ["loaded" | "described" | "played", *values]:
                    return values
            raise Garbled
        except TimeoutError:
            limit = f"{self._settings.timeout_s:g} s of scoring.environment.timeout_s"
            raise Ended(f"{self._name} gave no answer in the {limit}.") from None
        except (EOFError, Garbled):
            raise Ended(f"{self._name} ended its process, or wrote to the sandbox's pipe.") from None

    def _end(self, child: Child) -> None:
        with closing(child):
            self._server.end(child, 0)


def _cpu_s(child: Child) -> float:
    with suppress(psutil.Error):  # Its reply says that it has gone.
        used = psutil.Process(child.pid).cpu_times()
        return used.user + used.system
    return 0.0


def _imports(source: str) -> list[str]:
    """What the file imports at its top, which the server loads once for all its children."""
    names = top_imports(source)
    return [*names, "numpy.random"] if "numpy" in source else names  # numpy loads that late, and it must be seeded.
