"""The steps behind a coding problem: each has its words, its Python, and what it does."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from ade.tasks.testbed.dice import Dice

Value = TypeVar("Value")
ARGUMENTS = range(2, 10)
SLOT = "{k}"


@dataclass(frozen=True)
class Action(Generic[Value]):
    """`effect` is written apart from `code`, so that expected values never come from running a solution."""

    words: str
    code: str
    effect: Callable[[Value, int], Value]


@dataclass(frozen=True)
class Subject(Generic[Value]):
    name: str
    variable: str
    opening: str
    test_inputs: tuple[Value, ...]
    actions: tuple[Action[Value], ...]


_NUMBERS = Subject[int](
    "numbers",
    variable="n",
    opening="Write solve(n) for an integer",
    test_inputs=(-23, 0, 5, 58),
    actions=(
        Action("Add {k}", "n + {k}", lambda n, k: n + k),
        Action("Subtract {k}", "n - {k}", lambda n, k: n - k),
        Action("Multiply by {k}", "n * {k}", lambda n, k: n * k),
        Action("Divide by {k}, rounding down", "n // {k}", lambda n, k: n // k),
        Action("Take it modulo {k}", "n % {k}", lambda n, k: n % k),
        Action("Cap it at {k}", "min(n, {k})", min),
        Action("Raise it to at least {k}", "max(n, {k})", max),
        Action("Square it", "n * n", lambda n, _: n * n),
        Action("Negate it", "-n", lambda n, _: -n),
        Action("Drop its sign", "abs(n)", lambda n, _: abs(n)),
    ),
)
_LISTS = Subject[list[int]](
    "lists",
    variable="xs",
    opening="Write solve(xs) for a list of integers",
    test_inputs=([3, 9, 1, 6, 12, 2, 8, 5, 0, 7, 4, 10], [7, -2, 2, 9, 2], []),
    actions=(
        Action("Keep those above {k}", "[x for x in xs if x > {k}]", lambda xs, k: [x for x in xs if x > k]),
        Action("Keep those below {k}", "[x for x in xs if x < {k}]", lambda xs, k: [x for x in xs if x < k]),
        Action("Remove every {k}", "[x for x in xs if x != {k}]", lambda xs, k: [x for x in xs if x != k]),
        Action("Increase each by {k}", "[x + {k} for x in xs]", lambda xs, k: [x + k for x in xs]),
        Action("Multiply each by {k}", "[x * {k} for x in xs]", lambda xs, k: [x * k for x in xs]),
        Action("Drop the first {k} items", "xs[{k}:]", lambda xs, k: xs[k:]),
        Action("Keep the first {k} items", "xs[:{k}]", lambda xs, k: xs[:k]),
        Action("Append {k}", "xs + [{k}]", lambda xs, k: [*xs, k]),
        Action("Sort them", "sorted(xs)", lambda xs, _: sorted(xs)),
        Action("Reverse them", "xs[::-1]", lambda xs, _: xs[::-1]),
    ),
)
_STRINGS = Subject[str](
    "strings",
    variable="s",
    opening="Write solve(s) for a string",
    test_inputs=(" Hello, big World ", "ab Cd eF", "x"),
    actions=(
        Action("Drop the first {k} characters", "s[{k}:]", lambda s, k: s[k:]),
        Action("Keep the last {k} characters", "s[-{k}:]", lambda s, k: s[-k:]),
        Action("Repeat it {k} times", "s * {k}", lambda s, k: s * k),
        Action("Put the digit {k} at its end", "s + '{k}'", lambda s, k: f"{s}{k}"),
        Action("Pad it with zeros to width {k}", "s.zfill({k})", lambda s, k: s.zfill(k)),
        Action("Turn each space into {k}", "s.replace(' ', '{k}')", lambda s, k: s.replace(" ", str(k))),
        Action("Make it upper case", "s.upper()", lambda s, _: s.upper()),
        Action("Swap its case", "s.swapcase()", lambda s, _: s.swapcase()),
        Action("Strip its outer spaces", "s.strip()", lambda s, _: s.strip()),
        Action("Reverse it", "s[::-1]", lambda s, _: s[::-1]),
    ),
)
SUBJECTS: tuple[Subject[Any], ...] = (_NUMBERS, _LISTS, _STRINGS)
CLOSING = "Return the result."


class Step(NamedTuple):
    action: Action[Any]
    argument: int


class Program(NamedTuple):
    """Steps that change one variable in turn. Its level is its number of steps."""

    subject: Subject[Any]
    steps: tuple[Step, ...]

    def text(self) -> str:
        instructions = [action.words.format(k=argument) for action, argument in self.steps]
        return ". ".join([self.subject.opening, *instructions, CLOSING])

    def statements(self) -> list[str]:
        return [f"{self.subject.variable} = {action.code.format(k=argument)}" for action, argument in self.steps]

    def outputs(self) -> tuple[str, ...]:
        """For each test input, as Python. Programs with the same outputs are the same problem, however worded."""
        values = list(self.subject.test_inputs)
        for action, argument in self.steps:
            values = [action.effect(value, argument) for value in values]
        return tuple(map(repr, values))

    def without(self, index: int) -> "Program":
        return Program(self.subject, self.steps[:index] + self.steps[index + 1 :])


def draw_program(subject: Subject[Any], level: int, dice: Dice) -> Program:
    """One whose tests fail a constant, the unchanged input, and a solution that leaves any one step out."""
    while True:
        actions = dice.shuffled(subject.actions)[:level]
        program = Program(subject, tuple(Step(action, dice.pick(ARGUMENTS)) for action in actions))
        outputs = program.outputs()
        shortcuts = [Program(subject, ()), *map(program.without, range(level))]
        if len(set(outputs)) > 1 and all(shortcut.outputs() != outputs for shortcut in shortcuts):
            return program
