"""The numbers and operations behind an arithmetic problem, apart from its wording."""

import operator
from functools import cache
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

    def fits(self, value: int) -> bool:
        """Whether the result is a whole number among `VALUES`."""
        if self.sign == "/" and value % self.operand:
            return False
        return self.apply(value) in VALUES


class Chain(NamedTuple):
    """Two problems with the same chain are the same problem, however they are worded."""

    start: int
    operations: tuple[Operation, ...]

    def answer(self) -> int:
        value = self.start
        for operation in self.operations:
            value = operation.apply(value)
        return value

    def fits(self) -> bool:
        value = self.start
        for operation in self.operations:
            if not operation.fits(value):
                return False
            value = operation.apply(value)
        return True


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
