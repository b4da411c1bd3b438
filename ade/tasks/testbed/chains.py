"""The numbers and operations behind an arithmetic problem, apart from its wording."""

import operator
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from ade.tasks.testbed.dice import Dice

# Every start and every result lies here, so that a tiny model can learn each fact by heart.
VALUES = range(21)
OPERANDS = {"+": range(1, 10), "-": range(1, 10), "*": range(2, 5), "/": range(2, 5)}
_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.floordiv}


class Operation(NamedTuple):
    sign: str
    operand: int

    def apply(self, value: int) -> int:
        return int(_ARITHMETIC[self.sign](value, self.operand))

    def equation(self, value: int, result: int) -> str:
        return f"{value} {self.sign} {self.operand} = {result}"

    def fits(self, value: int) -> bool:
        """Whether the result is a whole number among `VALUES`."""
        if self.sign == "/" and value % self.operand:
            return False
        return self.apply(value) in VALUES


class Chain(NamedTuple):
    """Two problems with the same chain are the same problem, however they are worded."""

    start: int
    operations: tuple[Operation, ...]

    def values(self) -> list[int]:
        """The start, then the result of each operation."""
        values = [self.start]
        for operation in self.operations:
            values.append(operation.apply(values[-1]))
        return values

    def answer(self) -> int:
        return self.values()[-1]

    def fits(self) -> bool:
        return all(operation.fits(value) for operation, value in zip(self.operations, self.values(), strict=False))

    def equations(self) -> list[str]:
        steps = zip(self.operations, pairwise(self.values()), strict=True)
        return [operation.equation(value, result) for operation, (value, result) in steps]


def draw_chain(signs: str, steps: int, dice: Dice) -> Chain:
    start = value = dice.pick(VALUES[1:])
    operations = []
    for _ in range(steps):
        same_sign = dice.pick(_fitting_operations(signs, value))
        operations.append(dice.pick(same_sign))
        value = operations[-1].apply(value)
    return Chain(start, tuple(operations))


@cache
def _fitting_operations(signs: str, value: int) -> list[list[Operation]]:
    """Grouped by sign, so that a sign with few operands is drawn as often as one with many."""
    groups = []
    for sign in signs:
        operations = [Operation(sign, operand) for operand in OPERANDS[sign]]
        groups.append([operation for operation in operations if operation.fits(value)])
    return [group for group in groups if group]
