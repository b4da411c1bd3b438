"""All that happens to a user's file and grader before any training."""

import json

import pytest

from ade.errors import InputError
from ade.orchestrator.configuration import Layer, configure
from ade.tasks.registry import find_task
from ade.tasks.run_data import run_data, with_tested_grader
from tests.support.own_data import messages, write_csv
from tests.support.runs import in_process

COLUMNS = ["--column", "text=message", "--column", "answer=team"]


@pytest.fixture
def train(tmp_path):
    return write_csv(tmp_path / "train.csv", messages())


def read(file, task="selection", data=None, **settings):
    found, notes = find_task(task), []
    given = {"model": "tiny-code", "data": {"train": str(file), **(data or {})}, **settings}
    return with_tested_grader(run_data(found, configure(found, [Layer("the test", given)]), notes), notes), notes


def with_answers(path, answer_of):
    return write_csv(path, ({"input": row["message"], "answer": answer_of(n)} for n, row in enumerate(messages())))


@pytest.fixture
def refusal(ade_command, tmp_path):
    """The message of a Run that must exit 2 with no job begun and no folder left."""

    def refused(*words):
        with in_process() as jobs:
            code, _, error = ade_command(
                "run", "--task", "selection", "--model", "tiny-code", "--out", tmp_path / "run", *words
            )
        assert (code, jobs, (tmp_path / "run").exists()) == (2, [], False), error
        return " ".join(error.split())

    return refused


@pytest.mark.parametrize(
    ("answer_of", "kind"),
    [
        (lambda n: ("late", "broken", "refund")[n % 3], "exact"),
        (lambda n: json.dumps({"order": n}), "json"),
        (lambda n: str(3 * n + 1), "math"),
        (lambda n: f"So it is \\boxed{{{n}}}.", "math"),
    ],
)
def test_without_the_flag_the_answers_choose_the_grader_and_say_why(tmp_path, answer_of, kind):
    data, _ = read(with_answers(tmp_path / "train.csv", answer_of), "reward")
    assert (data.choices[0].value, data.config.scoring.grader.kind) == (kind, kind)
    assert data.choices[0].reason.startswith("the reference answers are")
    assert data.config.scoring.judge.arithmetic == (kind == "math")


@pytest.mark.parametrize(
    "answer_of",
    [lambda n: str(n % 3), lambda n: f"{n:05}", lambda n: f"We are sorry that order {n} came so very late."],
)
def test_where_the_answers_leave_it_unclear_it_asks(tmp_path, refusal, answer_of):
    assert "Say how to grade them: --grader exact" in refusal("--train", with_answers(tmp_path / "a.csv", answer_of))


def test_the_defaults_come_from_the_data_and_carry_no_worked_sums(train):
    data, notes = read(train, "reward", {"columns": {"text": "message", "answer": "team"}})
    prompt = data.config.prompt
    assert prompt.template.startswith("Reply with exactly one of these labels, and nothing else: a, b, x.")
    taught = {problem.text: problem.answer for problem in data.training.problems}
    assert (
        {taught[each.problem] for each in prompt.examples} == {each.solution for each in prompt.examples} == set("abx")
    )
    assert (data.config.evaluation.temperature, data.config.grpo.steps) == (0, -(-len(taught) // 8))
    assert "accepts 150 reference answers" in "".join(notes)


def test_a_setting_that_the_user_gave_is_never_overridden(train):
    given = {"selection": {"size": 7}, "sft": {"learning_rate": 0.02}, "prompt": {"template": "{problem}?"}}
    data, _ = read(train, "selection", {"columns": {"text": "message", "answer": "team"}}, **given)
    config = data.config
    assert (config.selection.size, config.sft.learning_rate, config.prompt.template) == (7, 0.02, "{problem}?")
    assert "sft.learning_rate" not in config.automatic
    assert config.sft.epochs == 8, "what was left open follows from what was given"


def test_a_column_that_does_not_exist_is_named_with_those_that_do(train, refusal):
    said = refusal("--train", train, "--column", "text=message", "--column", "answer=teem")
    assert all(words in said for words in ("train.csv", "'teem'", "team"))


def test_labels_of_one_class_are_refused(tmp_path, refusal):
    said = refusal("--train", with_answers(tmp_path / "one.csv", lambda n: "late"), "--grader", "exact")
    assert all(words in said for words in ("one.csv, line", "the one answer 'late'", "--column answer=NAME"))


def test_too_few_rows_to_split_are_refused(tmp_path, refusal):
    said = refusal("--train", write_csv(tmp_path / "few.csv", messages(9)), *COLUMNS, "--grader", "exact")
    assert all(words in said for words in ("few.csv", "--val"))


def test_a_reference_that_is_no_object_is_refused_by_the_json_grader(tmp_path, refusal):
    file = with_answers(tmp_path / "bad.csv", lambda n: "{'order': 5}" if n == 5 else json.dumps({"order": n}))
    assert all(words in refusal("--train", file, "--grader", "json") for words in ("bad.csv, line 7", "double quotes"))


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ("return problem['tean'] == response", ["KeyError", "line 2"]),
        ("while True: pass", ["scoring.grader.timeout_s"]),
        ("return 7", ["returned 7", "from 0 to 1"]),
        ("return float('nan')", ["returned NaN"]),
        ("return response[0] == problem['team']", ["an empty reply", "IndexError"]),
        ("return problem['team'] != 'x' and response == problem['team']", ["reference answer 'x'", "a score of 0"]),
        ("return True", ["an empty reply", "stricter"]),
        ("return bool(response)", ["the prompt echoed", "stricter"]),
        ("return response in ('a', 'b', 'x')", ["another row's answer", "stricter"]),
        ("return problem['team'] in response.split(', ')", ["many answers at once", "stricter"]),
    ],
)
def test_a_grader_that_cannot_be_trusted_stops_the_run_with_the_case(train, tmp_path, refusal, body, named):
    (grader := tmp_path / "mine.py").write_text(f"def grade(problem, response):\n    {body}\n")
    patience = ["--set", "scoring.grader.timeout_s=0.5"] * ("while" in body)
    said = refusal("--train", train, *COLUMNS, "--grader", grader, *patience)
    assert all(words in said for words in ("train.csv, line", "mine.py", *named)), said


def test_a_grader_file_gets_the_whole_row_and_may_give_partial_credit(tmp_path, ade_command):
    rows = [{"id": str(n), "gold": "a", "response": reply, "also": "b"} for n, reply in enumerate("abc")]
    (grader := tmp_path / "mine.py").write_text(
        "def grade(problem, response):\n    return {problem['answer']: 1, problem['also']: 0.25}.get(response, 0)\n"
    )
    code, printed, error = ade_command("grade", write_csv(tmp_path / "rows.csv", rows), "--kind", grader)
    assert code == 0, error
    graded = [(row["correct"], row["score"]) for row in map(json.loads, printed.splitlines())]
    assert graded == [(True, 1), (False, 0.25), (False, 0)]


def test_the_sample_size_is_the_number_of_different_problems(train, tmp_path):
    val = write_csv(tmp_path / "val.csv", [{"message": f"other {n % 30}", "team": "ab"[n % 2]} for n in range(960)])
    data, notes = read(train, data={"val": str(val), "columns": {"text": "message", "answer": "team"}})
    assert len(data.in_loop) == 30
    assert "30 different problems in 960 rows" in "".join(notes)


def test_a_general_task_asks_for_a_file(refusal):
    assert "--train" in refusal()


def test_an_unknown_set_in_set_samples_is_refused(train):
    with pytest.raises(InputError, match="Unknown held-out set 'tset'"):
        read(train, data={"columns": {"text": "message", "answer": "team"}}, evaluation={"set_samples": {"tset": 2}})
