import json

import pytest

from ade import read_problems
from ade.errors import InputError
from ade.records.problems import Problem

WORK = "9 * 2 = 18\n#### 18"


@pytest.mark.parametrize(
    "record",
    [
        {"question": "How many?", "answer": WORK},
        {"Problem": "How many?", "Final Answer": 18, "Answer": WORK},
        {"instruction": "How many?", "input": "", "output": WORK},
        {"messages": [{"role": "user", "content": "How many?"}, {"role": "assistant", "content": WORK}]},
        {"conversations": [{"from": "human", "value": "How many?"}, {"from": "gpt", "value": WORK}]},
        {"text": f"Question: How many?\nAnswer: {WORK}"},
        {
            "data_source": "gsm8k",
            "prompt": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "How many?"}],
            "reward_model": {"style": "rule", "ground_truth": "18"},
            "extra_info": {"index": 0, "answer": WORK},
        },
    ],
    ids=["gsm8k", "named", "alpaca", "openai", "sharegpt", "one text", "verl"],
)
@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_every_layout_gives_the_same_problem(save, name, record):
    [read] = read_problems(save(name, [record])).rows
    assert read == Problem(id="1", text="How many?", answer="18", solution=WORK, columns=read.columns)


def test_math_takes_the_answer_from_the_box_and_the_number_from_the_level(save):
    records = [
        {"problem": "a", "solution": r"So $\boxed{\frac{1}{2}}$.", "level": "Level 3", "type": "Algebra"},
        {"problem": "b", "solution": r"So $\boxed 2$.", "level": "Level ?", "type": "Geometry"},
    ]
    data = read_problems(save("a.jsonl", records))
    assert [(row.answer, row.level, row.subject) for row in data.rows] == [
        (r"\frac{1}{2}", 3, "Algebra"),
        ("2", None, "Geometry"),
    ]
    assert "Left the level unset where 'level' is not a whole number (line 2)." in data.notes


def test_alpaca_input_follows_the_instruction(save):
    data = read_problems(save("a.json", [{"instruction": "Add.", "input": "2 and 3", "output": "5"}]))
    assert data.rows == (Problem(id="1", text="Add.\n\n2 and 3", answer="5"),)


@pytest.mark.parametrize(
    ("literal", "answer", "noted"),
    [
        ("0", "0", False),
        ("1.50", "1.50", False),
        ("123456789012345678901234567890", "123456789012345678901234567890", False),
        ("18.0", "18", True),
        ("1e-05", "0.00001", True),
        ("false", "false", True),
        ('["7"]', "7", True),
        ('"007"', "007", False),
        ('"2e-1"', "2e-1", False),
        ('"1,234"', "1,234", False),
        ('"3,5"', "3,5", True),
        ('"(12)"', "(12)", True),
        ('"1.200000E+03"', "1200", True),
        (r'"1\u00a0234,5"', "1234.5", True),
        (r'"\u2212\uff15"', "-5", True),
    ],
)
def test_a_number_keeps_its_value_and_any_change_is_noted(save, literal, answer, noted):
    data = read_problems(save("a.jsonl", f'{{"question": "q", "answer": {literal}}}'))
    assert data.rows == (Problem(id="1", text="q", answer=answer),)
    assert bool(data.notes) == noted


def test_a_decimal_comma_among_semicolons_is_refused(save):
    with pytest.raises(InputError, match=r"line 2, field 'answer': '12,5' may be a decimal or a list"):
        read_problems(save("a.csv", "question;answer\nq;12,5\n"))


def test_a_point_before_three_digits_among_semicolons_is_kept_and_noted(save):
    data = read_problems(save("a.csv", "question;answer\nq;3.142\n"))
    assert data.rows[0].answer == "3.142"
    assert "for a decimal point, not for thousands (line 2)" in data.notes[-1]


def test_invisible_characters_are_kept_and_noted(save):
    data = read_problems(save("a.csv", "question,answer\n3\u00a0apples,3\n"))
    assert data.rows[0].text == "3\u00a0apples"
    assert "no-break spaces" in data.notes[0]


def test_mapped_columns_win_and_find_their_header(save):
    path = save("a.csv", "Blatt 1\nNr,Frage,Lösung,answer\n07,Wie viel?,4,no\n")
    data = read_problems(path, {"id": "nr", "text": "Frage", "answer": "Lösung"})
    assert (data.rows[0].id, data.rows[0].text, data.rows[0].answer) == ("07", "Wie viel?", "4")
    assert data.columns["id"] == "Nr"


@pytest.mark.parametrize(
    ("columns", "message"), [({"txt": "question"}, "Did you mean 'text'"), ({"text": "qestion"}, "mean 'question'")]
)
def test_a_mistyped_mapping_gets_the_nearest_name(save, columns, message):
    with pytest.raises(InputError, match=message):
        read_problems(save("a.csv", "question,answer\nq,1\n"), columns)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"id": 1}, "field 'id': the id '1' is already on line 1"),
        ({"question": " "}, "field 'question': the value is missing"),
        ({"question": "Total"}, "field 'question': .*not a problem"),
        ({"answer": float("nan")}, "field 'answer': the value is missing"),
        ({"answer": "#DIV/0!"}, "field 'answer': .*missing value"),
        ({"answer": "n/a"}, "field 'answer': .*missing value"),
        ({"answer": "12-"}, "field 'answer': .*minus first"),
        ({"answer": "1.234,5"}, "field 'answer': .*points between thousands"),
        ({"answer": [1, 2]}, "field 'answer': expected text or a number, found a list"),
        ({"answer": "\frac{1}{2}"}, "field 'answer': .*backslash twice"),
        ({"answer": "9 * 2 = 18\n####"}, "field 'answer': found no final answer"),
        ({"answer": "She sells nine eggs a day.\nThat makes 18."}, "field 'answer': found no final answer"),
        ({"Answer": "3"}, "both 'answer' and 'Answer'"),
    ],
)
def test_a_bad_row_is_refused_by_line_and_field(save, change, message):
    records = [{"id": 1, "question": "a", "answer": "1"}, {"id": 2, "question": "b", "answer": "2", **change}]
    with pytest.raises(InputError, match=rf"a\.jsonl, line 2\W+{message}"):
        read_problems(save("a.jsonl", records))


def test_two_columns_for_one_field_are_ambiguous_until_mapped(save):
    path = save("a.jsonl", [{"question": "a", "problem": "b", "answer": "1"}])
    with pytest.raises(InputError, match="--column text=NAME"):
        read_problems(path)
    assert read_problems(path, {"text": "problem"}).rows[0].text == "b"


def test_a_conversation_with_two_questions_is_not_one_problem(save):
    turns = [{"role": role, "content": "#### 1"} for role in ["user", "assistant"] * 2]
    with pytest.raises(InputError, match="more than one question"):
        read_problems(save("a.jsonl", [{"messages": turns}]))


@pytest.mark.parametrize(("name", "count"), [("train", 7473), ("test", 1319)])
def test_gsm8k_gives_every_published_answer(shared_data, name, count):
    path = shared_data / "gsm8k" / f"{name}.jsonl"
    published = [json.loads(line)["answer"].split("#### ")[1] for line in path.read_bytes().splitlines()]
    assert [row.answer for row in read_problems(str(path)).rows] == published
    assert len(published) == count


def test_math500_gives_every_published_answer_and_notes_where_its_box_differs(shared_data):
    path = shared_data / "math500" / "test.jsonl"
    published = [json.loads(line)["answer"] for line in path.read_bytes().splitlines()]
    assert [row.answer for row in read_problems(str(path)).rows] == published
    boxed = read_problems(str(path), {"answer": "solution"})
    rows = zip(boxed.places, boxed.rows, published, strict=True)
    # That solution boxes one value in two forms.
    assert [place for place, row, answer in rows if row.answer != answer] == ["line 452"]
    assert any(note.startswith("Joined several boxes") and "(line 452)" in note for note in boxed.notes)
