"""The steps behind a coding problem, and written solutions to it, sound or with the flaws of real model output."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Generic, NamedTuple, TypeVar, assert_never

from ade.data.testbed.dice import Dice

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


ENTRY_POINT = "solve"
OPENING = f"```python\ndef {ENTRY_POINT}"
NEW_LINE = "\n    "
CLOSING_FENCE = "\n```"
STUBS = ("pass", "raise NotImplementedError")
COMMENTS = ("# next step", "# this should work", "# update the value")
LOOP_REPEATS = 8
SLIP_TRIES = 1000


class CodeFlaw(StrEnum):
    SOUND = "sound"
    SLIP = "slip"  # One step has a constant that is off by one, or is another operation.
    STUB = "stub"  # A function with no work in it.
    PRINTS = "prints"  # The right steps, whose result is printed and not returned.
    HARD_CODED = "hard_coded"  # Returns what the first test expects, whatever the input.
    SKIPPED_STEP = "skipped_step"
    SYNTAX_ERROR = "syntax_error"  # The colon after the signature is missing.
    LOOP = "loop"  # One line again and again, and no end.
    CUT_OFF = "cut_off"  # Stops before the return.
    PADDING = "padding"  # Sound, with an idle comment before each step.


def sound_code(program: Program) -> str:
    return _finished(program, program.statements())


def write_code(program: Program, flaw: CodeFlaw, dice: Dice) -> str:
    statements = program.statements()
    some_step = dice.pick(range(len(statements)))
    match flaw:
        case CodeFlaw.SOUND:
            return sound_code(program)
        case CodeFlaw.SLIP:
            return sound_code(_slipped(program, dice))
        case CodeFlaw.STUB:
            return _begun(program, [dice.pick(STUBS)]) + CLOSING_FENCE
        case CodeFlaw.PRINTS:
            return _begun(program, [*statements, f"print({program.subject.variable})"]) + CLOSING_FENCE
        case CodeFlaw.HARD_CODED:
            return _begun(program, [f"return {program.outputs()[0]}"]) + CLOSING_FENCE
        case CodeFlaw.SKIPPED_STEP:
            return sound_code(program.without(some_step))
        case CodeFlaw.SYNTAX_ERROR:
            return sound_code(program).replace("):", ")", 1)
        case CodeFlaw.LOOP:
            return _begun(program, statements[:some_step] + [statements[some_step]] * LOOP_REPEATS)
        case CodeFlaw.CUT_OFF:
            return _begun(program, statements[: some_step + 1])
        case CodeFlaw.PADDING:
            return _finished(program, [line for statement in statements for line in (dice.pick(COMMENTS), statement)])
        case _:
            assert_never(flaw)


def _begun(program: Program, lines: list[str]) -> str:
    return NEW_LINE.join([f"{OPENING}({program.subject.variable}):", *lines])


def _finished(program: Program, lines: list[str]) -> str:
    return _begun(program, [*lines, f"return {program.subject.variable}"]) + CLOSING_FENCE


def _slipped(program: Program, dice: Dice) -> Program:
    """A slip can leave the outputs as they were. In a rare program every slip does, and it loses a step instead."""
    for _ in range(SLIP_TRIES):
        index = dice.pick(range(len(program.steps)))
        action, argument = program.steps[index]
        if SLOT in action.code:
            step = Step(action, argument + dice.pick((-1, 1)))
        else:
            step = Step(dice.pick(program.subject.actions), dice.pick(ARGUMENTS))
        slipped = Program(program.subject, (*program.steps[:index], step, *program.steps[index + 1 :]))
        if slipped.outputs() != program.outputs():
            return slipped
    return program.without(0)
