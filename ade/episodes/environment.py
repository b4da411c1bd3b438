"""What a sampler asks of an environment. Many episodes are under way at once, and none waits for another's tool."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from ade.records.base import derive_seed, digest_of_json
from ade.records.episodes import Tool, ToolCall
from ade.records.problems import Problem

MOST_AT_ONCE = 128
"""Episodes, each of which holds a process or a connection."""


@dataclass(frozen=True)
class Request:
    begins: Problem | None = None
    """An episode's first request brings its problem."""
    calls: tuple[ToolCall, ...] = ()
    answer: str | None = None
    """With one, the episode is scored and ends."""


class Result(NamedTuple):
    text: str
    length: int
    """In characters, of which `text` may be only the first."""
    failed: bool = False


@dataclass(frozen=True)
class Reply:
    opening: str | None = None
    results: tuple[Result, ...] = ()
    """For each call that was made. None is made after one that ends the episode."""
    is_over: bool = False
    reward: float | None = None
    lost: str | None = None
    """Why the episode cannot go on. It has then ended."""


class Description(NamedTuple):
    tools: tuple[Tool, ...]
    gives_reward: bool


class Environment(ABC):
    """For one thread at a time."""

    @abstractmethod
    def describe(self) -> Description:
        """Raises `InputError` if it is no environment."""

    @abstractmethod
    def ask(self, episode: Hashable, request: Request) -> None:
        """Returns at once. An episode has one request under way at most."""

    @abstractmethod
    def replies(self, patience_s: float | None) -> list[tuple[Hashable, Reply]]:
        """Those that have come, waiting that long for the first. With None it waits until one does."""

    @abstractmethod
    def close(self) -> None:
        """Ends every episode, and every process that it started."""

    def play(self, requests: Sequence[Request], at_once: int = MOST_AT_ONCE) -> list[Reply]:
        """Each request is a whole episode."""
        found: dict[Hashable, Reply] = {}
        for number, request in enumerate(requests):
            while number - len(found) >= at_once:
                found.update(self.replies(None))
            self.ask(number, request)
        while len(found) < len(requests):
            found.update(self.replies(None))
        return [found[number] for number in range(len(requests))]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def seed_of(problem: Problem) -> int:
    """Siblings, arms and seeds all face one world in a problem. Its id plays no part: two files may share that."""
    given = problem.columns.get("seed")
    return (
        given
        if isinstance(given, int) and 0 <= given < 2**32
        else derive_seed("episode", digest_of_json(problem.columns or problem.answer))
    )


def storable(text: str) -> str:
    return text.encode(errors="replace").decode()
