import csv
import json

import pytest

from ade.cli.main import main

FUNCTION = {
    "task_id": "Double/0",
    "prompt": 'def double(n):\n    """Twice n."""\n',
    "test": "def check(candidate):\n    assert candidate(2) == 4\n",
    "entry_point": "double",
    "response": "    twice = 2 * n\n    return twice\n",
}
PROGRAM = {"id": 7, "inputs": ["\n", " a \n"], "outputs": ["0", "3"], "response": "```\nprint(len(input()))\n```"}


def write(tmp_path, *rows):
    file = tmp_path / "rows.jsonl"
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(file)


def test_both_kinds_of_row_are_graded_in_order(tmp_path, capsys):
    file = write(tmp_path, FUNCTION, PROGRAM, FUNCTION | {"response": None}, FUNCTION | {"id": "007", "test": "x = 1"})
    assert main(["grade", "--kind", "code", file]) == 0
    out, err = capsys.readouterr()
    assert [json.loads(line) for line in out.splitlines()] == [
        {"id": "Double/0", "correct": True, "score": 1, "reason": "passed"},
        {"id": 7, "correct": True, "score": 1, "reason": "passed"},
        {"id": "Double/0", "correct": False, "score": 0, "reason": "the response has no code"},
        {"id": "007", "correct": None, "score": None, "reason": "the tests never called the function"},
    ]
    assert err == "2 of 4 correct. 1 could not be graded.\n1 had no readable answer, such as id Double/0.\n"


def test_indentation_survives_a_csv_file(tmp_path, capsys):
    file = tmp_path / "rows.csv"
    with file.open("w", newline="") as stream:
        csv.writer(stream).writerows(
            [FUNCTION.keys(), FUNCTION.values(), (FUNCTION | {"response": "    return 4"}).values()]
        )
    assert main(["grade", "--kind", "code", str(file)]) == 0
    assert capsys.readouterr().err == "2 of 2 correct.\n"


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({name: value for name, value in FUNCTION.items() if name != "response"}, "'response': the field is missing"),
        (FUNCTION | {"task_id": None}, "'id': the value is missing"),
        (FUNCTION | {"entry_point": "Solution().double"}, "is not a name"),
        (FUNCTION | {"test": "def check(:"}, "'test': the test is not valid Python"),
        (FUNCTION | PROGRAM, "both kinds of tests"),
        (PROGRAM | {"inputs": [], "outputs": []}, "no tests"),
        (PROGRAM | {"outputs": ["0"]}, "one output for each input"),
        (PROGRAM | {"outputs": [0, 3]}, "'outputs': expected a list with one string"),
    ],
)
def test_a_bad_row_is_named_and_nothing_is_graded(tmp_path, capsys, row, message):
    assert main(["grade", "--kind", "code", write(tmp_path, FUNCTION, row)]) == 2
    out, err = capsys.readouterr()
    assert out == ""
    assert "rows.jsonl, line 2" in err and message in err


def test_math_stays_the_default_and_keeps_a_numeric_id(tmp_path, capsys):
    assert main(["grade", write(tmp_path, {"id": 7, "gold": "4", "response": r"\boxed{4}"})]) == 0
    assert json.loads(capsys.readouterr().out) == {"id": 7, "correct": True, "score": 1, "answer": "4"}


def test_program_tests_can_come_from_a_csv_file(tmp_path, capsys):
    file = tmp_path / "rows.csv"
    with file.open("w", newline="") as text:
        row = PROGRAM | {name: json.dumps(PROGRAM[name]) for name in ("inputs", "outputs")}
        csv.writer(text).writerows([row.keys(), row.values()])
    assert main(["grade", "--kind", "code", str(file)]) == 0
    assert json.loads(capsys.readouterr().out)["correct"] is True


def test_gold_is_read_as_a_run_reads_an_answer(tmp_path, capsys):
    pairs = [("9 + 9 = 18\n#### 18", "#### 18"), ("1e-05", r"\boxed{0.00001}"), ("42", "The answer is:\n$$\n42\n$$")]
    pairs += [("42", "The answer is:\n\\[\n42\n\\]")]
    rows = [{"id": number, "gold": gold, "response": response} for number, (gold, response) in enumerate(pairs)]
    assert main(["grade", write(tmp_path, *rows), "--json"]) == 0
    printed = capsys.readouterr()
    assert [row["correct"] for row in json.loads(printed.out)] == [True] * 4
    assert "Took the final answer" in printed.err
    assert main(["grade", write(tmp_path, {"id": 1, "gold": "n/a", "response": "4"})]) == 2
