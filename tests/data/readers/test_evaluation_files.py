import json

import pytest

from ade.data.readers.evaluation_files import read_problems
from ade.errors import InputError
from ade.records.recipe import GraderSettings, Scoring
from ade.scoring.graders.choice import LETTERS, pose, split_posed
from ade.scoring.graders.judged import Requirement, Standard
from ade.scoring.graders.registry import open_grader

COLOURS = ["red", "green", "blue"]


@pytest.fixture
def write(tmp_path):
    def written(content, name="items"):
        path = tmp_path / name
        path.write_text(content if isinstance(content, str) else "\n".join(map(json.dumps, content)))
        return str(path)

    return written


def listed(*answers, choices=COLOURS):
    return [{"question": "Which?", "choices": choices, "answer": answer} for answer in answers]


@pytest.mark.parametrize(
    "content",
    [
        listed("A", "(c)"),
        listed(0, 2),
        listed(1, 3),
        listed("Red", "blue"),
        listed("A", "C", choices=["A) red", "B) green", "C) blue"]),
        listed("A", "C", choices={"A": "red", "B": "green", "C": "blue"}),
        [
            {"question": "Which?", "choices": {"text": COLOURS, "label": list(labels)}, "answerKey": key}
            for labels, key in (("ABC", "A"), ("123", "3"))
        ],
        "Question,A,B,C,D,Answer\nWhich?,red,green,blue,,A\nWhich?,red,green,blue,,C\n",
        "question;Option 1;Option 2;Option 3;correct\nWhich?;red;green;blue;1\nWhich?;red;green;blue;3\n",
        "question,options,answer\n" + "".join(f'Which?,"{COLOURS}",{each}\n' for each in "AC"),
    ],
)
def test_every_layout_of_choices_gives_the_same_problems(write, content):
    problems = read_problems(write(content), grader="choice").rows
    assert [(each.text, each.answer) for each in problems] == [(pose("Which?", COLOURS), letter) for letter in "AC"]


def test_right_and_wrong_answers_are_shuffled_evenly_and_repeatably(write):
    header = "Record ID,Question,Correct Answer,Incorrect Answer 1,Incorrect Answer 2,Incorrect Answer 3\n"
    file = write(header + "".join(f"r{n},Q{n}?,yes{n},no,never,nor\n" for n in range(200)))
    problems = read_problems(file, grader="choice").rows
    assert problems == read_problems(file, grader="choice").rows
    assert [split_posed(each.text)[1][LETTERS.index(each.answer)] for each in problems] == [
        f"yes{n}" for n in range(200)
    ]
    assert all(30 < sum(each.answer == letter for each in problems) < 70 for letter in "ABCD")


def test_an_answer_that_could_be_read_two_ways_is_not_guessed(write):
    file = write(listed(1, 2))
    with pytest.raises(InputError, match=r"counted from 0 or a position counted from 1.*answer_from_0=answer"):
        read_problems(file, grader="choice")
    assert [each.answer for each in read_problems(file, {"answer_from_1": "answer"}, grader="choice").rows] == [
        "A",
        "B",
    ]
    with pytest.raises(InputError, match="the text of a choice or a position"):
        read_problems(write(listed(0, 2, choices=["2", "0", "7"])), grader="choice")


@pytest.mark.parametrize(
    ("kind", "content", "message"),
    [
        ("choice", listed("A", "B", "E"), "line 3, field 'answer': 'E' names none"),
        ("choice", listed("A", choices=["only"]), "line 1.*number of choices is 1"),
        ("choice", listed("A", choices="red or green"), "expected a list"),
        ("choice", "question,A,B,C,answer\nWhich?,red,,blue,C\n", "line 2: choice B is empty"),
        ("choice", [{"question": "2 + 2?", "answer": 4}], "no column for the field 'choices'"),
        ("code", [{"question": "Write f", "answer": "def f(): return 1"}], "line 1: the row has no tests"),
        ("math", '{"question": "Slope?", "answer": "\\tan x"}', "line 1, field 'answer': a LaTeX command"),
        ("math", [{"question": "Sum?", "solution": "#### Step 1\nAdd.\n#### Step 2\nDone."}], "no final answer"),
        ("judge", [{"question": "Why?"}], "no column for the field 'reference'"),
        ("judge", [{"question": "Why?", "reference": "So."}, {"question": "How?"}], "line 2: .*neither"),
        ("judge", [{"question": "Why?", "rubric": [{"criterion": "Rude", "points": -1}]}], "nothing can be earned"),
        ("judge", [{"question": "Why?", "rubric": [{"criterion": "Kind", "points": "lots"}]}], "not a number"),
        ("judge", [{"question": "Why?", "rubric": [{"criterion": "Rude", "points": None}]}], "not a number"),
        ("judge", [{"question": "Why?", "rubric": '["Kind", "Brie'}], "cannot be read"),
    ],
)
def test_a_bad_row_is_named(write, kind, content, message):
    with pytest.raises(InputError, match=message):
        read_problems(write(content), grader=kind)


def test_references_and_rubrics_become_standards(write):
    turns = [{"role": role, "content": text} for role, text in (("user", "Hi"), ("assistant", "Yes?"), ("user", "Ow"))]
    rows = [
        {"prompt": "Why?", "reference": "Because."},
        {"prompt": "How?", "rubrics": "Is kind"},
        {"prompt": turns, "rubrics": ["Is kind", {"criterion": "Is rude", "points": -2, "tags": []}]},
    ]
    problems = read_problems(write(rows), grader="judge").rows
    kind = Requirement(text="Is kind")
    assert [Standard.model_validate_json(each.answer) for each in problems] == [
        Standard(reference="Because."),
        Standard(criteria=(kind,)),
        Standard(criteria=(kind, Requirement(text="Is rude", points=-2))),
    ]
    assert problems[2].text == "User: Hi\n\nAssistant: Yes?\n\nUser: Ow"


def test_a_file_in_humanevals_layout_can_be_graded(write):
    row = {"task_id": "t", "prompt": "def one():\n", "test": "def check(f):\n    assert f() == 1", "entry_point": "one"}
    (problem,) = read_problems(write([row]), grader="code").rows
    responses = [f"```python\ndef one():\n    return {value}\n```" for value in (1, 2)]
    with open_grader(Scoring(grader=GraderSettings(kind="code"))) as grader:
        assert [grade.correct for grade in grader.grade([(problem, each) for each in responses])] == [True, False]


def test_ade_grade_reads_choices_with_or_without_their_texts(write, ade_command):
    bare = [{"id": 1, "gold": "b", "response": "Answer: B"}, {"id": 2, "gold": "A", "response": "A or B"}]
    worded = [row | {"choices": COLOURS} for row in (bare[0] | {"response": "Green."}, bare[1])]
    for rows in (bare, worded):
        code, out, _ = ade_command("grade", write(rows), "--kind", "choice")
        assert code == 0
        assert list(map(json.loads, out.splitlines())) == [
            {"id": 1, "correct": True, "score": 1, "answer": "B"},
            {"id": 2, "correct": False, "score": 0, "answer": None},
        ]


def test_data_check_finds_the_kind_and_a_rewording(write, ade_command):
    test = write([{"question": "Start with 5. Add 3. Subtract 2. What is the result?"}], "test")
    train = write([listed("A")[0] | {"question": "From five, add three and take away two."}, *listed("B")])
    _, out, _ = ade_command("data", "check", train, "--against", test, "--embedding-model", "none", "--json")
    report = json.loads(out)
    assert (report["kind"], report["rows"], report["overlapping"], report["weaker"]) == ("choice", 2, 1, True)
    assert report["overlapping_rows"] == [{"id": "1", "place": "line 1", "same_as": "line 1", "how": "same_steps"}]


@pytest.mark.parametrize(
    ("content", "note"),
    [
        ('{"question": "What is 3 \\times 4?", "answer": 12}', "'question' seems to have lost its backslash (line 1)"),
        ("question,answer,\nWhat is 1,000 + 1?,1001\n", "past the last named column"),
    ],
)
def test_a_likely_slip_gets_a_note(write, content, note):
    assert note in " ".join(read_problems(write(content)).notes)
