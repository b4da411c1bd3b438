"""Written solutions to a program: sound ones, and ones with the flaws of real model output."""

from enum import StrEnum
from typing import assert_never

from ade.tasks.testbed.dice import Dice
from ade.tasks.testbed.programs import ARGUMENTS, SLOT, Program, Step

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
