"""The coding problems of the `tiny` and `small` profiles, the same in every Run."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle, product
from typing import NamedTuple

from ade.data.testbed.arithmetic import ID_DIGITS
from ade.data.testbed.dice import Dice
from ade.data.testbed.programs import ENTRY_POINT, SUBJECTS, Program, draw_program, sound_code
from ade.records.base import digest_of
from ade.records.problems import Problem, ProblemSets
from ade.records.recipe import Example, Prompting
from ade.scoring.graders.code_tests import FunctionTests

LEVELS = (2, 3, 4)
HARDER_LEVELS = (5,)
_SMALL_LEVELS = (1, 2, 2)
_SPARE = "spare"

SMALL_MAX_TOKENS = 64
# No problem has these constants, so neither example is in a set.
SMALL_PROMPTING = Prompting(
    examples=(
        Example(
            problem="Write solve(n) for an integer. Multiply by 10. Add 1. Return the result.",
            solution="```python\ndef solve(n):\n    n = n * 10\n    n = n + 1\n    return n\n```",
        ),
        Example(
            problem="Write solve(xs) for a list of integers. Increase each by 20. Return the result.",
            solution="```python\ndef solve(xs):\n    xs = [x + 20 for x in xs]\n    return xs\n```",
        ),
    )
)


class SetShape(NamedTuple):
    size: int
    levels: Sequence[int]
    spare: int = 0
    """Further programs kept out of pretraining, so that the set can grow without a new model."""


@dataclass(frozen=True)
class CodeBed:
    """Each set is balanced over subjects and levels, and no two programs in them all have the same outputs."""

    name: str
    shapes: Mapping[str, SetShape]

    def programs(self) -> dict[str, list[Program]]:
        dice = Dice("coding", self.name)
        slots = []
        for name, (size, levels, spare) in self.shapes.items():
            names = [name] * size + [_SPARE] * spare
            slots += list(zip(names, cycle(product(levels, SUBJECTS))))

        # Short programs are few. Filling the sets in mixed order keeps the first from taking all the likely ones.
        sets: dict[str, list[Program]] = {name: [] for name in (*self.shapes, _SPARE)}
        taken: set[tuple[str, ...]] = set()
        for name, (level, subject) in dice.shuffled(slots):
            program = draw_program(subject, level, dice)
            while program.outputs() in taken:
                program = draw_program(subject, level, dice)
            taken.add(program.outputs())
            sets[name].append(program)
        return sets

    def problem_sets(self) -> ProblemSets:
        programs = self.programs()
        sets = {name: tuple(map(as_problem, programs[name])) for name in self.shapes}
        return ProblemSets(train=sets.pop("train"), in_loop=sets.pop("in_loop"), held_out=sets)

    def other_programs(self, levels: Sequence[int], dice: Dice) -> Iterator[Program]:
        """An endless stream, with repeats, of programs whose outputs are those of no program in the sets."""
        reserved = {program.outputs() for drawn in self.programs().values() for program in drawn}
        while True:
            program = draw_program(dice.pick(SUBJECTS), dice.pick(levels), dice)
            if program.outputs() not in reserved:
                yield program


# Every response is really run, and that is most of what a Run costs, so the evaluation sets are small.
TINY_CODE = CodeBed(
    "tiny",
    {
        "train": SetShape(3072, LEVELS),
        "in_loop": SetShape(144, LEVELS, spare=156),
        "standard": SetShape(90, LEVELS, spare=210),
        "harder": SetShape(60, HARDER_LEVELS, spare=240),
    },
)
SMALL_CODE = CodeBed(
    "small",
    {
        "train": SetShape(256, _SMALL_LEVELS),
        "in_loop": SetShape(32, _SMALL_LEVELS),
        "standard": SetShape(32, _SMALL_LEVELS),
        "harder": SetShape(32, (3,)),
    },
)


def as_problem(program: Program) -> Problem:
    cases = zip(program.subject.test_inputs, program.outputs(), strict=True)
    test = "\n".join(f"assert {ENTRY_POINT}({given!r}) == {expected}" for given, expected in cases)
    return Problem(
        id=f"c{digest_of(program.text())[:ID_DIGITS]}",
        text=program.text(),
        answer=FunctionTests(test=test, entry_point=ENTRY_POINT).model_dump_json(),
        solution=sound_code(program),
        subject=program.subject.name,
        level=len(program.steps),
    )
