"""What a connector returns, and how it fails."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from pydantic import JsonValue, TypeAdapter, ValidationError

from ade.errors import AdeError
from ade.records.research.actions import FaultKind
from ade.records.research.integrity import Category

PAGE_HITS = 10

T = TypeVar("T")


class DiscoveryFailed(AdeError):
    """`said` is the service's own explanation, which is outside text like any other."""

    def __init__(self, kind: FaultKind, message: str, said: str = "", category: Category | None = None) -> None:
        super().__init__(message)
        self.kind = kind
        self.said = said
        self.category = category


@dataclass(frozen=True)
class Hit:
    title: str
    url: str
    text: str | None = None
    facts: dict[str, JsonValue] = field(default_factory=dict)


@dataclass(frozen=True)
class Hits:
    hits: Sequence[Hit]
    more: bool | None
    """Whether there is a next page; None if the service does not say."""
    total: int | None = None

    @classmethod
    def counted(cls, hits: Sequence[Hit], page: int, total: int) -> "Hits":
        return cls(hits[:PAGE_HITS], total > page * PAGE_HITS, total)


@dataclass(frozen=True)
class Document:
    source: str
    text: str


def skipped(page: int) -> int:
    return (page - 1) * PAGE_HITS


def parsed(shape: type[T], body: bytes, service: str) -> T:
    try:
        return TypeAdapter(shape).validate_json(body)
    except ValidationError as error:
        raise undocumented(service) from error


def undocumented(service: str) -> DiscoveryFailed:
    return DiscoveryFailed("failed", f"{service} did not answer in its documented form. Use another source.")
