import re
from collections import Counter
from fractions import Fraction
from itertools import islice

import pytest

from ade.data.testbed import arithmetic, word_problems
from ade.records.base import digest_of
from scripts import pretrain_math, pretraining

STEP = re.compile(r"(\d+) ([-+*/]) (\d+) = (\d+)")
# The signs of the wording are listed here again, so that the tests read a problem as a person would.
SIGNS = {
    "+": ("Add", "goes up", "buys", "finds", "more", "adds", "scores another"),
    "-": ("Subtract", "goes down", "loses", " to ", "sells", "takes out", "removes", "costs"),
    "*": ("Multiply", "multiplies", "times as large"),
    "/": ("Divide",),
}


def chain_in(text):
    """The start and the (sign, operand) pairs that a problem's text states."""
    opening, *events = re.split(r"(?<=\.) ", text)[:-1]
    operations = []
    for event in events:
        sign = next(sign for sign, cues in SIGNS.items() if any(cue in event for cue in cues))
        operations.append((sign, number_in(event)))
    return number_in(opening), tuple(operations)


def number_in(sentence):
    (number,) = re.findall(r"\d+", sentence)
    return int(number)


def named_sets(sets):
    return {"train": sets.train, "in_loop": sets.in_loop, **sets.held_out}


def all_problems(sets):
    return [problem for problems in named_sets(sets).values() for problem in problems]


@pytest.fixture(scope="module", params=[arithmetic, word_problems], ids=["arithmetic", "word_problems"])
def problems(request):
    return all_problems(request.param.problem_sets())


@pytest.mark.parametrize(
    ("bed", "sizes"),
    [
        (arithmetic, {"train": 3072, "in_loop": 500, "standard": 1000, "harder": 1000}),
        (word_problems, {"train": 512, "in_loop": 64, "standard": 64, "harder": 64}),
    ],
)
def test_sets_have_their_sizes(bed, sizes):
    assert {name: len(problems) for name, problems in named_sets(bed.problem_sets()).items()} == sizes


@pytest.mark.parametrize(("bed", "digest"), [(arithmetic, "5dd45043bf9d373e"), (word_problems, "bc06f1ae474f9714")])
def test_problems_are_frozen(bed, digest):
    """The packaged model was pretrained to avoid these very problems, and the docs' figures come from them."""
    assert digest_of("".join(problem.digest() for problem in all_problems(bed.problem_sets())))[:16] == digest


def test_no_two_problems_share_numbers_and_operations_or_an_id(problems):
    assert len({chain_in(problem.text) for problem in problems}) == len(problems)
    assert len({problem.id for problem in problems}) == len(problems)


def test_solution_and_answer_follow_from_the_text(problems):
    for problem in problems:
        value, operations = chain_in(problem.text)
        expected = []
        for sign, operand in operations:
            result = {"+": value + operand, "-": value - operand, "*": value * operand, "/": Fraction(value, operand)}
            expected.append((str(value), sign, str(operand), str(result[sign])))
            value = result[sign]
        assert STEP.findall(problem.solution) == expected
        assert problem.answer == str(value)
        assert problem.solution.endswith((f"\\boxed{{{value}}}", f"The answer is {value}."))
        assert problem.level == len(operations)


def test_neither_order_nor_id_gives_the_level_away():
    train = arithmetic.problem_sets().train
    for ordering in (train, sorted(train, key=lambda problem: problem.id)):
        first_quarter = Counter(problem.level for problem in ordering[: len(train) // 4])
        assert min(first_quarter[level] for level in arithmetic.LEVELS) > 0.2 * first_quarter.total()


def test_arithmetic_sets_are_balanced_and_the_harder_one_is_longer():
    sets = arithmetic.problem_sets()
    for problems in (sets.train, sets.in_loop, sets.held_out["standard"]):
        counts = Counter((problem.subject, problem.level) for problem in problems)
        assert len(counts) == len(arithmetic.SUBJECTS) * len(arithmetic.LEVELS)
        assert max(counts.values()) - min(counts.values()) <= 1
    assert min(problem.level for problem in sets.held_out["harder"]) > max(problem.level for problem in sets.train)


def test_no_problem_is_in_the_pretraining_corpus():
    documents = islice(pretrain_math.corpus(), pretrain_math.STEPS * pretraining.BATCH_SIZE)
    pretrained = {chain_in(text) for text in {document.problem for document in documents}}
    reserved = {chain_in(problem.text) for problem in all_problems(arithmetic.problem_sets())}
    assert len(pretrained) > len(reserved)
    assert pretrained.isdisjoint(reserved)


def test_worked_examples_are_not_among_the_word_problems():
    chains = {chain_in(problem.text) for problem in all_problems(word_problems.problem_sets())}
    for example in word_problems.PROMPTING.examples:
        steps = STEP.findall(example.solution)
        assert (int(steps[0][0]), tuple((sign, int(operand)) for _, sign, operand, _ in steps)) not in chains
