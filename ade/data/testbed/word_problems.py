"""The problems of the `small` profile: word problems easy enough for a 135M-parameter model to solve sometimes."""

from dataclasses import dataclass
from itertools import cycle, islice, product
from typing import assert_never

from ade.data.testbed.arithmetic import ID_DIGITS
from ade.data.testbed.chains import LOOP_REPEATS, Chain, Flaw, Operation, pad
from ade.data.testbed.dice import Dice
from ade.records.base import digest_of
from ade.records.problems import Problem, ProblemSets
from ade.records.recipe import Example, Prompting

MAX_TOKENS = 48
PROMPTING = Prompting(
    examples=(
        Example(
            problem="Kate has 7 hats. Kate buys 2 more. How many hats does Kate have now?",
            solution="7 + 2 = 9. The answer is 9.",
        ),
        Example(
            problem="There are 12 eggs in a bowl. Joe takes out 4. Then Joe puts in 3. How many eggs are in the bowl?",
            solution="12 - 4 = 8. 8 + 3 = 11. The answer is 11.",
        ),
    )
)

_EXAMPLE_CHAINS = (Chain(7, (Operation("+", 2),)), Chain(12, (Operation("-", 4), Operation("+", 3))))
_NAMES = ("Amir", "Ana", "Ben", "Chen", "Emma", "Ivan", "Lena", "Maya", "Noah", "Omar", "Rosa", "Sam", "Tom", "Zoe")
_THINGS = ("apples", "books", "cards", "coins", "cookies", "marbles", "oranges", "pencils", "shells", "stickers")
_STARTS = range(2, 31)
_OPERANDS = {"+": range(2, 13), "-": range(2, 13), "*": range(2, 6)}
_RESULTS = range(2, 61)


@dataclass(frozen=True)
class _Story:
    """One subject's sentences. `{n}` is the number that a sentence brings in."""

    subject: str
    openings: tuple[str, ...]
    events: dict[str, tuple[str, ...]]
    questions: tuple[str, ...]


_STORIES = (
    _Story(
        "belongings",
        openings=("{name} has {n} {things}.", "{name} starts with {n} {things}.", "{name} owns {n} {things}."),
        events={
            "+": ("{name} buys {n} more.", "{name} finds {n} more {things}.", "{friend} gives {name} {n} more."),
            "-": ("{name} loses {n} of them.", "{name} gives {n} {things} to {friend}.", "{name} sells {n} {things}."),
        },
        questions=("How many {things} does {name} have now?", "How many {things} does {name} end up with?"),
    ),
    _Story(
        "containers",
        openings=("There are {n} {things} in a box.", "A box holds {n} {things}."),
        events={
            "+": ("{name} puts in {n} more.", "{friend} adds {n} {things} to the box."),
            "-": ("{name} takes out {n}.", "{friend} removes {n} {things} from the box."),
        },
        questions=("How many {things} are in the box now?", "How many {things} does the box hold now?"),
    ),
    _Story(
        "scores",
        openings=("{name} has {n} points in a game.", "In a quiz, {name} has {n} points."),
        events={
            "+": ("{name} wins {n} more points.", "{name} scores another {n} points."),
            "-": ("{name} loses {n} points.", "A mistake costs {name} {n} points."),
            "*": ("A bonus multiplies the score by {n}.", "{name} makes the score {n} times as large."),
        },
        questions=("How many points does {name} have now?", "What is the score now?"),
    ),
)

# Two in three problems have one step, as the model seldom solves two; the harder set has two-step problems alone.
_MIXED_LEVELS = (1, 1, 2)
_SIZES_AND_LEVELS = {
    "train": (512, _MIXED_LEVELS),
    "in_loop": (64, _MIXED_LEVELS),
    "standard": (64, _MIXED_LEVELS),
    "harder": (64, (2,)),
}


def problem_sets() -> ProblemSets:
    """No chain of numbers and operations occurs twice in the sets and the worked examples."""
    dice = Dice("word problems")
    slots = []
    for name, (size, levels) in _SIZES_AND_LEVELS.items():
        slots += [(name, story, level) for story, level in islice(cycle(product(_STORIES, levels)), size)]

    # One-step chains are few. Filling the sets in mixed order keeps the first from taking all the likely ones.
    drawn: dict[str, list[Problem]] = {name: [] for name in _SIZES_AND_LEVELS}
    taken = set(_EXAMPLE_CHAINS)
    for name, story, level in dice.shuffled(slots):
        chain = _draw_chain(story, level, taken, dice)
        taken.add(chain)
        drawn[name].append(_problem(story, chain, dice))
    sets = {name: tuple(problems) for name, problems in drawn.items()}
    return ProblemSets(train=sets.pop("train"), in_loop=sets.pop("in_loop"), held_out=sets)


def write_solution(problem: Problem, flaw: Flaw, dice: Dice) -> str:
    """A slip is in the last step, and so is the step that is skipped."""
    sound = problem.solution or ""
    *steps, conclusion = sound.split(". ")
    *earlier, last = steps
    wrong = int(problem.answer) + dice.pick((-1, 1))
    slipping = [*earlier, f"{last.removesuffix(problem.answer)}{wrong}"]
    match flaw:
        case Flaw.SOUND:
            return sound
        case Flaw.PADDING:
            return pad(sound, dice)
        case Flaw.SLIP:
            sentences = [*slipping, _conclusion(wrong)]
        case Flaw.GUESS:
            sentences = [_conclusion(wrong)]
        case Flaw.LUCKY_GUESS:
            sentences = [*slipping, conclusion]
        case Flaw.SKIPPED_STEP:
            sentences = [*earlier, _conclusion(int(last.split()[0]))]
        case Flaw.LOOP:
            sentences = steps + [last] * LOOP_REPEATS
        case Flaw.CUT_OFF:
            sentences = steps
        case _:
            assert_never(flaw)
    return ". ".join(sentences)


def _conclusion(answer: int) -> str:
    return f"The answer is {answer}."


def _draw_chain(story: _Story, level: int, excluded: set[Chain], dice: Dice) -> Chain:
    while True:
        signs = [dice.pick(list(story.events)) for _ in range(level)]
        chain = Chain(dice.pick(_STARTS), tuple(Operation(sign, dice.pick(_OPERANDS[sign])) for sign in signs))
        if chain not in excluded and all(value in _RESULTS for value in chain.values()):
            return chain


def _problem(story: _Story, chain: Chain, dice: Dice) -> Problem:
    name, friend = dice.shuffled(_NAMES)[:2]
    words = {"name": name, "friend": friend, "things": dice.pick(_THINGS)}
    sentences = [dice.pick(story.openings).format(n=chain.start, **words)]
    sentences += [dice.pick(story.events[sign]).format(n=operand, **words) for sign, operand in chain.operations]
    sentences.append(dice.pick(story.questions).format(**words))
    text = " ".join(sentences)
    return Problem(
        id=f"w{digest_of(text)[:ID_DIGITS]}",
        text=text,
        answer=str(chain.answer()),
        solution=". ".join([*chain.equations(), _conclusion(chain.answer())]),
        subject=story.subject,
        level=len(chain.operations),
    )
