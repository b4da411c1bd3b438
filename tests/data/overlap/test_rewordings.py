import gzip
import json

import pytest

from ade.data.overlap.index import OverlapIndex
from ade.data.readers.problems import read_questions
from ade.data.testbed import arithmetic, pools, word_problems
from ade.data.testbed.coding import SMALL_CODE, TINY_CODE
from ade.scoring.graders.choice import pose

CHAIN = "Start with 5. Add 3. Subtract 2. What is the result?"
BAKERY = (
    "Odile's bakery sells 48 croissants each morning at $2.50 apiece. Flour and butter cost her $1,200 a month. "
    "How much profit does Odile make in a month of 30 days?"
)
TIDES = "Explain why the Moon raises two tidal bulges on opposite sides of the Earth rather than a single one."
CODE = '''def longest_plateau(heights: list[int]) -> int:
    """Return the length of the longest run of equal neighbouring heights in a mountain profile.
    >>> longest_plateau([4, 7, 7, 7, 2])
    3
    """
'''
ITEMS = [CHAIN, BAKERY, TIDES, CODE, "2 + 2", "What is the capital of France?"]
REWORDED = (
    "Every morning Odile sells forty-eight croissants in her bakery, for 2.5 dollars each. She pays 1200 dollars "
    "monthly for butter and flour. What is her profit over a 30-day month?"
)
FILLER = "The committee met on a rainy day, and spoke at length about the harbour. Nobody had brought the plans. " * 20


def found(row, items=ITEMS):
    return [(match.item, match.how) for match in OverlapIndex(items, None).check([row]).matches]


@pytest.mark.parametrize(
    ("row", "item", "how"),
    [
        ("start  with 5.Add 3.Subtract 2 what is the result", 0, "copy"),
        ("Start with five. Add three. Subtract two. What is the result?", 0, "copy"),
        ("St\u200bart with \uff15. A d d 3. Subtract 2.0. What is the result?", 0, "copy"),
        (f"{FILLER}{CHAIN} {FILLER}", 0, "contained"),
        ("Begin at five, add three, then take away two. What do you end up with?", 0, "same_steps"),
        ("Problem 7: Think of 5. Increase it by 3 and then reduce it by 2. What is left? 5 + 3 = 8.", 0, "same_steps"),
        (BAKERY.replace("$1,200", "one thousand two hundred"), 1, "copy"),
        (REWORDED, 1, "reworded"),
        (f"{FILLER}{REWORDED} 48 * 2.5 = 120. 120 * 30 = 3600. {FILLER}", 1, "reworded"),
        ("Why does the Earth have tidal bulges on two opposite sides, when there is a single Moon?", 2, "reworded"),
        (CODE + "    return max(len(list(run)) for _, run in groupby(heights))\n", 3, "contained"),
        ("Given a mountain profile as a list of heights, how long is its longest run of equal ones?", 3, "reworded"),
        ("2+2", 4, "copy"),
        ("Name the capital city of France.", 5, "reworded"),
    ],
)
def test_an_item_is_found_however_it_is_written(row, item, how):
    assert found(row) == [(item, how)]


@pytest.mark.parametrize(
    "row",
    [
        CHAIN.replace("3", "4"),
        "Start with 5. Subtract 3. Add 2. What is the result?",
        "Start with 5. Add 2. Subtract 3. What is the result?",
        "Start with 5. Add 3. Subtract 2. Add 9. What is the result?",
        "Start with 5. Add 3. Subtract 22. What is the result?",
        BAKERY.replace("48", "52"),
        BAKERY.replace("48", "X").replace("30", "48").replace("X", "30"),
        FILLER + BAKERY.replace("$1,200", "$900") + " " + FILLER,
        REWORDED.replace("forty-eight", "sixty"),
        "So the total is 2 + 2 = 4, as before.",
        "What is the capital of Spain?",
        "",
    ],
)
def test_another_problem_in_the_same_words_is_not_overlap(row):
    assert found(row) == []


def test_a_match_names_the_row_and_the_turn():
    overlap = OverlapIndex(ITEMS, None).check([["Hello", "Hi"], ["Be brief.", "Ask me one.", REWORDED], TIDES])
    assert overlap.rows == 3
    assert [(match.row, match.turn, match.item) for match in overlap.matches] == [(1, 2, 1), (2, 0, 2)]


def test_a_shared_instruction_and_the_choices_hide_nothing():
    instruction = " Think about it step by step, and put your final answer inside a box at the very end."
    items = [text + instruction for text in (CHAIN, BAKERY, TIDES)]
    assert found(TIDES, items) == [(2, "copy")]
    assert found("Who painted the ceiling?" + instruction, items) == []
    items = [pose(TIDES, ["Wind", "Gravity"]), pose("Which is true?", ["Whales are fish", "Bats are mammals"])]
    assert found(TIDES, items) == [(0, "copy")]
    assert found(pose("Which is true?", ["Iron floats", "Ice is cold"]), items) == []


def test_without_its_model_the_check_says_that_it_is_weaker(tmp_path):
    doubtful = "Name the capital city of France."
    for model, reason in ((None, "turned off"), (str(tmp_path), "could not be loaded")):
        overlap = OverlapIndex(ITEMS, model).check([doubtful + " Be polite."])
        assert overlap.weaker and "weaker" in overlap.method and reason in overlap.method


def test_an_empty_set_overlaps_nothing():
    assert found(CHAIN, []) == found("", [""]) == []


@pytest.mark.parametrize(
    ("problem_sets", "pool"),
    [
        (arithmetic.problem_sets, pools.math_pool),
        (word_problems.problem_sets, pools.word_pool),
        (TINY_CODE.problem_sets, pools.code_pool),
        (SMALL_CODE.problem_sets, pools.small_code_pool),
    ],
)
def test_a_test_bed_does_not_overlap_itself_but_its_items_are_found(problem_sets, pool):
    sets = problem_sets()
    items = [problem.text for each in (sets.in_loop, *sets.held_out.values()) for problem in each]
    index = OverlapIndex(items, None)
    rows = [[problem.text, problem.solution] for problem in sets.train]
    assert index.check(rows + [[turn.text for turn in each.turns] for each in pool()]).matches == ()
    buried = [f"Here is one. {text.upper().replace(' 7', ' seven')} Good luck." for text in items[:60]]
    assert [match.item for match in index.check(buried).matches] == list(range(60))


def test_humaneval_items_are_found_under_other_names_and_seldom_in_each_other(shared_data):
    with gzip.open(shared_data / "humaneval" / "HumanEval.jsonl.gz") as file:
        problems = [json.loads(line) for line in file]
    index = OverlapIndex([each["prompt"] for each in problems[::2]], None)
    rows = [each["prompt"].replace(each["entry_point"], "solve") + each["canonical_solution"] for each in problems]
    assert len(index.check(rows[::2]).matches) >= 0.95 * 82
    assert len(index.check(rows[1::2]).matches) <= 0.1 * 82


@pytest.mark.integration
def test_the_full_check_meets_its_targets_on_part_of_the_tuning_half(shared_data):
    test, rephrased, train = (
        read_questions(str(shared_data / "gsm8k" / f"{name}.jsonl")).rows
        for name in ("test", "test_rephrased", "train")
    )
    index = OverlapIndex(test)
    caught, mistaken = index.check(rephrased[:600:2]), index.check(train[:2000:2])
    assert not caught.weaker
    assert "same_meaning" in {match.how for match in caught.matches}
    assert len(caught.matches) >= 0.9 * caught.rows
    assert len(mistaken.matches) <= 0.01 * mistaken.rows
