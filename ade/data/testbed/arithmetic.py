"""The problems of the `tiny` profile: chains of small-number arithmetic, the same in every Run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle, islice, product

from ade.data.testbed.chains import Chain, draw_chain, sound_solution
from ade.data.testbed.dice import Dice
from ade.records.base import digest_of
from ade.records.problems import Problem, ProblemSets

LEVELS = (2, 3, 4, 5)
HARDER_LEVELS = (6,)
ID_DIGITS = 10
_SIZES_AND_LEVELS = {
    "train": (3072, LEVELS),
    "in_loop": (500, LEVELS),
    "standard": (1000, LEVELS),
    "harder": (1000, HARDER_LEVELS),
}


@dataclass(frozen=True)
class Subject:
    """Which operations a problem may use, and its wording. A number follows the opening and each instruction."""

    name: str
    opening: str
    instructions: dict[str, str]
    question: str


SUBJECTS = (
    Subject("sums", "Start with", {"+": "Add", "-": "Subtract"}, "What is the result?"),
    Subject("floors", "A lift is on floor", {"+": "It goes up", "-": "It goes down"}, "Which floor is it on now?"),
    Subject(
        "products",
        "Take the number",
        {"+": "Add", "-": "Subtract", "*": "Multiply by", "/": "Divide by"},
        "What do you get?",
    ),
)


@dataclass(frozen=True)
class Exercise:
    """A chain in a subject's words. Its level is its number of steps."""

    subject: Subject
    chain: Chain

    def text(self) -> str:
        sentences = [f"{self.subject.opening} {self.chain.start}"]
        sentences += [f"{self.subject.instructions[sign]} {operand}" for sign, operand in self.chain.operations]
        return ". ".join([*sentences, self.subject.question])

    def problem(self) -> Problem:
        text = self.text()
        return Problem(
            id=f"p{digest_of(text)[:ID_DIGITS]}",
            text=text,
            answer=str(self.chain.answer()),
            solution=sound_solution(self.chain),
            subject=self.subject.name,
            level=len(self.chain.operations),
        )


def problem_sets() -> ProblemSets:
    """Each set is balanced over subjects and levels, and no chain occurs twice in them all."""
    sets = {name: tuple(exercise.problem() for exercise in drawn) for name, drawn in _exercise_sets().items()}
    return ProblemSets(train=sets.pop("train"), in_loop=sets.pop("in_loop"), held_out=sets)


def training_exercises() -> list[Exercise]:
    return _exercise_sets()["train"]


def other_exercises(levels: Sequence[int], dice: Dice) -> Iterator[Exercise]:
    """An endless stream, with repeats, of exercises whose chains are in none of `problem_sets()`."""
    reserved = {exercise.chain for drawn in _exercise_sets().values() for exercise in drawn}
    while True:
        yield _draw_exercise(dice.pick(SUBJECTS), dice.pick(levels), reserved, dice)


def _exercise_sets() -> dict[str, list[Exercise]]:
    dice = Dice("arithmetic")
    slots = []
    for name, (size, levels) in _SIZES_AND_LEVELS.items():
        slots += [(name, subject, level) for subject, level in islice(cycle(product(SUBJECTS, levels)), size)]

    # Short chains are few. Filling the sets in mixed order keeps the first from taking all the likely ones.
    sets: dict[str, list[Exercise]] = {name: [] for name in _SIZES_AND_LEVELS}
    taken: set[Chain] = set()
    for name, subject, level in dice.shuffled(slots):
        exercise = _draw_exercise(subject, level, taken, dice)
        taken.add(exercise.chain)
        sets[name].append(exercise)
    return sets


def _draw_exercise(subject: Subject, level: int, excluded: set[Chain], dice: Dice) -> Exercise:
    while True:
        chain = draw_chain("".join(subject.instructions), level, dice)
        if chain not in excluded:
            return Exercise(subject, chain)
