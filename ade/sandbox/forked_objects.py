"""An object of the response's, as a test in another process holds it.

A test can call it, read and set its attributes, and take its truth, length and items. A comparison is never passed
on: the object equals only itself, so that no response can answer for the test.
"""

import operator
from collections.abc import Callable, Iterator
from typing import Any

from ade.sandbox.forked_values import NotPlain

ENDED = "ended"
OPERATIONS: dict[str, Callable[..., object]] = {
    "call": lambda function, /, *arguments, **keywords: function(*arguments, **keywords),
    "get": getattr,
    "set": setattr,
    "bool": bool,
    "len": len,
    "str": str,
    "item": operator.getitem,
    "iter": lambda items: ([each] for each in items),
    "next": lambda items: next(items, ENDED),
}
# A test that asks a text `startswith`, or a set `issubset`, takes the answer on trust.
PREDICATES = {name for name in (*dir(str), *dir(set)) if name.startswith(("is", "startswith", "endswith"))}


class Objects:
    """On the response's side: those that have been handed out."""

    def __init__(self) -> None:
        self._objects: list[object] = []
        self._numbers: dict[int, int] = {}

    def number_of(self, value: object) -> int:
        if id(value) not in self._numbers:
            if type(value).__eq__ is not object.__eq__ and _equals_everything(value):
                raise NotPlain("an object that equals everything")
            self._numbers[id(value)] = len(self._objects)
            self._objects.append(value)
        return self._numbers[id(value)]

    def at(self, number: int) -> object:
        return self._objects[number]


def _equals_everything(value: object) -> bool:
    try:
        return bool(value == object())
    except Exception:
        return False


class Remote:
    """On the test's side."""

    _number: int
    _ask: Callable[..., Any]

    def __init__(self, number: int, ask: Callable[..., Any]) -> None:
        vars(self).update(_number=number, _ask=ask)

    def __call__(self, /, *arguments: object, **keywords: object) -> object:
        return self._ask("call", self, *arguments, **keywords)

    def __getattr__(self, name: str) -> object:
        if name.startswith("__") or name in PREDICATES:
            raise AttributeError(name)
        return self._ask("get", self, name)

    def __setattr__(self, name: str, value: object) -> None:
        self._ask("set", self, name, value)

    def __bool__(self) -> bool:
        return bool(self._ask("bool", self))

    def __len__(self) -> int:
        return int(self._ask("len", self))

    def __str__(self) -> str:
        return str(self._ask("str", self))

    def __getitem__(self, key: object) -> object:
        return self._ask("item", self, key)

    def __iter__(self) -> Iterator[object]:
        items = self._ask("iter", self)
        return (each[0] for each in iter(lambda: self._ask("next", items), ENDED))

    def __next__(self) -> object:
        return next(iter(self))


def number_of_remote(value: object) -> int:
    if not isinstance(value, Remote):
        raise NotPlain(f"an object of type {type(value).__name__}")
    return value._number
