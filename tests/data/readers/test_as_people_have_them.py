"""Data sets as they are stored, the layouts in common use, and the fields that change what is learned."""

import base64
import datetime
import json
import pickle
import zlib
from pathlib import Path

import openpyxl
import pytest

from ade import InputError, read_problems, read_trajectories
from ade.data.readers import dataset
from ade.data.readers.sources import from_anywhere, places_of, set_name
from ade.records.recipe import Scoring
from ade.scoring.graders.registry import open_grader

ROWS = [{"question": f"What is {number} + 1?", "answer": str(number + 1)} for number in range(4)]
PAIRS = [(row["question"], row["answer"]) for row in ROWS]


def pairs(source, columns=(), **options):
    return [(row.text, row.answer) for row in read_problems(source, dict(columns), **options).rows]


@pytest.fixture
def folder(tmp_path, save):
    def write(files):
        for name, rows in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            Path(save(Path(name).name, rows)).rename(tmp_path / name)
        return tmp_path

    return write


@pytest.mark.parametrize(
    ("name", "grader", "count"),
    [
        *[(name, "math", 3) for name in ("qa.jsonl.zst", "saved", "trl_pc_conv.jsonl")],
        *[(name, "math", None) for name in ("shards", "shards/*.parquet")],
        *[(name, "code", 1) for name in ("mbpp.jsonl", "apps.jsonl", "lcb.jsonl")],
        ("qa.xlsx", "math", 1),
        ("arc_raw.jsonl", "choice", 1),
    ],
)
def test_the_reported_files_are_read(shared_data, name, grader, count):
    rows = read_problems(f"{shared_data}/cases/{name}", grader=grader).rows
    assert len(rows) == (count or len(rows)) and rows[0].answer.startswith(("42", "B", "{"))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("numina15.jsonl", "(?s)line 2.*'proof' stands for a missing.*line 3.*'notfound'.*--skip-bad-rows"),
        ("excel_dates.csv", "(?s)line 2.*'02-Jan' is a date.*line 3.*'3/4/2026' is a date"),
        ("gbk.csv", "line 2.*--encoding"),
        ("deepscaler_one_empty.json", "(?s)row 2.*--skip-bad-rows"),
        ("mmlu_noheader.csv", "Add a header row"),
    ],
)
def test_the_reported_files_are_refused_with_the_cause(shared_data, name, message):
    with pytest.raises(InputError, match=message):
        read_problems(shared_data / "cases" / name)


def test_svamp_has_both_halves_of_each_problem(shared_data):
    written = json.loads((shared_data / "svamp" / "SVAMP.json").read_text())
    texts = [text for text, _ in pairs(shared_data / "svamp" / "SVAMP.json")]
    assert texts == [f"{row['Body'].strip()}\n\n{row['Question'].strip()}" for row in written]


def test_shards_are_one_set_and_splits_are_never_mixed(folder):
    root = folder({"data/train-0-of-2.parquet": ROWS[:2], "data/train-1-of-2.parquet": ROWS[2:]})
    assert pairs(root) == pairs(root / "data" / "train-*") == PAIRS
    assert read_problems(root).places[2] == "train-1-of-2.parquet, row 1"
    folder({"data/test-0-of-1.parquet": ROWS[:1]})
    with pytest.raises(InputError, match=r"name a split. There are: 'train', 'test'"):
        pairs(root)
    assert pairs(f"{root}:test") == PAIRS[:1]


def test_a_folder_of_unrelated_files_or_of_none_is_refused(folder, tmp_path):
    with pytest.raises(InputError, match="without the data files"):
        pairs(tmp_path)
    with pytest.raises(InputError, match="which of these files"):
        pairs(folder({"easy.jsonl": ROWS, "hard.jsonl": ROWS}))


def test_what_save_to_disk_wrote_is_read(tmp_path):
    from datasets import Dataset, DatasetDict

    DatasetDict(train=Dataset.from_list(ROWS), test=Dataset.from_list(ROWS[:1])).save_to_disk(tmp_path)
    assert pairs(f"{tmp_path}:train") == pairs(tmp_path / "train") == PAIRS


def test_a_run_finds_and_hides_every_file_of_a_source(folder, monkeypatch):
    monkeypatch.chdir(root := folder({"sets/test-0.jsonl": ROWS, "sets/test-1.jsonl": ROWS}))
    assert [from_anywhere(each) for each in ("sets/*.jsonl", "sets:test")] == [
        f"{root}/sets/*.jsonl",
        f"{root}/sets:test",
    ]
    assert places_of(f"{root}/sets/*.jsonl") == sorted((root / "sets").iterdir())
    assert places_of(f"{root}/sets:test") == [root / "sets"]
    assert places_of("hf:lab/quiz:test")[0].name == "datasets--lab--quiz"
    assert [set_name(each) for each in ("sets/*.jsonl", "sets/test-*.jsonl", "a.b.csv")] == ["sets", "test", "a"]


def test_a_workbook_is_read_as_it_shows(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Quiz")
    for row in (["Term 1"], [], ["Question", "Answer"], ["a", 0.1 + 0.2], ["b", 0.35], ["c", 7], ["d", 3.0]):
        sheet.append(row)
    sheet["B5"].number_format, sheet["B6"].number_format = "0%", "000"
    book.save(path := tmp_path / "a.xlsx")
    assert pairs(path) == [("a", "0.3"), ("b", "35%"), ("c", "007"), ("d", "3")]
    book.copy_worksheet(sheet).append(["Half of one?", datetime.date(2026, 1, 2)])
    book.save(path)
    with pytest.raises(InputError, match="name the sheet"):
        pairs(path)
    with pytest.raises(InputError, match="row 8, field 'Answer': '2026-01-02' is a date"):
        pairs(f"{path}:Quiz Copy")


def test_a_column_that_looks_like_part_of_the_problem_is_asked_about(save):
    path = save("a.csv", [{"passage": "Ann has 3.", "question": "How many?", "answer": "3"}])
    with pytest.raises(InputError, match=r"is the column 'passage' part.*text=passage\+question.*ignore=passage"):
        pairs(path)
    assert pairs(path, {"text": "passage+question"}) == [("Ann has 3.\n\nHow many?", "3")]
    assert pairs(path, {"ignore": "passage"}) == pairs(path, {"text": "question"}) == [("How many?", "3")]
    notes = read_problems(save("a.csv", [ROWS[0] | {"problem_is_valid": "No"}])).notes
    assert any(note.startswith("Does the unused column 'problem_is_valid' matter?") for note in notes)


def test_bad_rows_are_named_or_skipped_counted_and_listed(save, ade_command):
    lines = [json.dumps(ROWS[0]), '{"question": "cut', json.dumps({"question": "q", "answer": ""}), json.dumps(ROWS[1])]
    path = save("a.jsonl", "\n".join(lines))
    with pytest.raises(InputError, match=r"(?s)line 2.*--skip-bad-rows"):
        pairs(path)
    assert read_problems(path, skip_bad_rows=True).places == ("line 1", "line 4")
    check = json.loads(ade_command("data", "check", path, "--skip-bad-rows", "--json")[1])
    assert (check["kind"], check["rows"], check["skipped"]) == ("problems", 2, 2)
    assert [each[:6] for each in check["skipped_rows"]] == ["line 2", "line 3"]


def test_a_file_too_large_to_keep_as_objects_gives_the_same_rows(save, monkeypatch):
    path = save("a.jsonl", [{"question": f"q{number}", "answer": number / 4} for number in range(1100)])
    small = read_problems(path)
    monkeypatch.setattr(dataset, "MOST_UNPACKED", 10)
    large = read_problems(path)
    assert not isinstance(large.rows, tuple) and large == small
    assert (large.rows[-1], large.rows[499:502]) == (small.rows[-1], small.rows[499:502])


def chat(*replies):
    turns = [[{"role": "user", "content": "Q"}, {"role": "assistant", **reply}] for reply in replies]
    return {"messages": [turn for pair in turns for turn in pair]}


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet", "a.csv"])
@pytest.mark.parametrize("mark", [{"weight": 0}, {"loss": False}, {"train": False}, {"label": False}, {"masked": True}])
def test_a_marked_reply_is_seen_but_not_learned(save, name, mark):
    bad, good = {"content": "1000", **mark}, {"content": "42"}
    data = read_trajectories(save(name, [chat(bad, good, bad), chat(bad)]))
    assert [[(turn.text, turn.learned) for turn in row.turns[1::2]] for row in data.rows] == [
        [("1000", False), ("42", True)]
    ]


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv"])
@pytest.mark.parametrize(("column", "on", "off"), [("label", True, False), ("weight", 1, 0), ("kto_tag", True, False)])
def test_a_marked_row_is_left_out_whichever_way_it_is_read(save, name, column, on, off):
    path = save(
        name, [{"prompt": f"Q{it}", "completion": f"#### {it}", column: mark} for it, mark in enumerate((on, off))]
    )
    assert [row.response for row in read_trajectories(path).rows] == ["#### 0"]
    assert (pairs(path), pairs(path, grader="exact")) == ([("Q0", "0")], [("Q0", "#### 0")])


def test_a_mark_that_is_unclear_is_asked_about(save):
    with pytest.raises(InputError, match="does 0 or -1 in the column 'label' mark"):
        read_trajectories(path := save("a.jsonl", [{"prompt": "Q", "response": "A", "label": it} for it in (0, 1)]))
    assert [len(read_trajectories(path, {field: "label"}).rows) for field in ("learn", "ignore")] == [1, 2]
    with pytest.raises(InputError, match=r"'0.5' is neither on nor off"):
        read_trajectories(save("a.jsonl", [chat({"content": "A", "weight": 0.5})]))


@pytest.mark.parametrize(
    "row",
    [
        *(chat({"content": "A", name: "Hm."}) for name in ("reasoning_content", "reasoning", "thinking")),
        chat({"content": [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "A"}]}),
        {"Question": "Q", "Complex_CoT": "Hm.", "Response": "A"},
    ],
)
def test_reasoning_in_a_field_of_its_own_is_kept(save, row):
    assert read_trajectories(save("a.jsonl", [row])).rows[0].response == "<think>\nHm.\n</think>\n\nA"


SUM, ADD = "print(sum(map(int, input().split())))", "def add(a, b): return a + b"
METHOD = "class Solution:\n    def add(self, a, b): return a + b"
CASE = {"input": "2 3\n", "output": "5\n"}
HIDDEN = base64.b64encode(zlib.compress(pickle.dumps(json.dumps([{"input": "1\n1", "output": "2"}])))).decode()
LAYOUTS = {
    "MBPP": ({"text": "Add.", "code": ADD, "test_list": ["assert math.isclose(add(2, 3), 5)"]}, ADD),
    "MBPP with a class": (
        {"text": "Add.", "test_list": ["assert add(pair) == 5"], "test_setup_code": "pair = Pair(2, 3)"},
        "class Pair:\n    def __init__(self, a, b): self.a, self.b = a, b\ndef add(p): return p.a + p.b",
    ),
    "APPS": ({"question": "Add.", "input_output": json.dumps({"inputs": [["2 3"]], "outputs": ["5"]})}, SUM),
    "APPS by calls": (
        {"question": "Add.", "input_output": json.dumps({"fn_name": "add", "inputs": [[2, 3]], "outputs": [[5]]})},
        ADD,
    ),
    "LiveCodeBench": (
        {
            "question_content": "Add.",
            "starter_code": "class Solution:\n    def add(self, a, b):",
            "public_test_cases": json.dumps([{"input": "2\n3", "output": "5", "testtype": "functional"}]),
            "private_test_cases": HIDDEN,
            "metadata": '{"func_name": "add"}',
        },
        METHOD,
    ),
    "CodeContests": (
        {
            "description": "Add.",
            "public_tests": {"input": ["0 0"], "output": ["0"]},
            "generated_tests": {"input": ["2 3"], "output": ["5"]},
        },
        SUM,
    ),
    "open-r1": ({"problem_statement": "Add.", "verification_info": {"language": "python", "test_cases": [CASE]}}, SUM),
    "Codeforces": ({"description": "Add.", "input_format": "Two numbers.", "official_tests": [CASE]}, SUM),
}


@pytest.fixture(scope="module")
def grader():
    with open_grader(Scoring(grader={"kind": "code"})) as opened:
        yield opened


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_of_tests_passes_a_right_solution_and_fails_a_wrong_one(save, grader, layout, name):
    row, right = LAYOUTS[layout]
    [problem] = read_problems(save(name, [row]), grader="code").rows
    grades = grader.grade([(problem, right), (problem, right.replace("+", "-").replace("sum", "max"))])
    assert [each.correct for each in grades] == [True, False]
    assert right == SUM or "add" in problem.text


def test_tests_under_any_name_can_be_mapped(save, grader):
    path = save("a.csv", [{"task": "Add.", "checks": ["assert add(2, 3) == 5"]}])
    [problem] = read_problems(path, {"text": "task", "tests": "checks"}, grader="code").rows
    assert grader.grade([(problem, ADD)])[0].correct


def test_a_reply_inside_a_conversational_prompt_is_not_learned(save):
    said = [{"role": role, "content": text} for role, text in (("user", "q"), ("assistant", "bad"), ("user", "again"))]
    [row] = read_trajectories(save("a.jsonl", [{"prompt": said, "completion": "good"}])).rows
    assert [turn.text for turn in row.turns if turn.role == "assistant" and turn.learned] == ["good"]


@pytest.mark.parametrize(
    ("name", "good", "bad"), [("label", "desirable", "undesirable"), ("train", "Y", "N"), ("weight", "1E+00", "0.00")]
)
def test_a_mark_in_any_spelling_is_honoured(save, name, good, bad):
    rows = [{"prompt": "q", "response": mark, name: mark} for mark in (good, bad)]
    assert [row.response for row in read_trajectories(save("a.jsonl", rows)).rows] == [good]


@pytest.mark.parametrize(
    ("row", "cure"), [({"label": -1}, "--column learn=label"), ({"input": "Bonjour"}, r"--column prompt=prompt\+input")]
)
def test_a_column_that_may_change_a_row_gets_a_question(save, row, cure):
    with pytest.raises(InputError, match=cure):
        read_trajectories(save("a.jsonl", [{"prompt": "Translate", "response": "Hello", **row}]))


def test_a_cell_that_shows_a_fraction_is_that_fraction(tmp_path):
    workbook = openpyxl.Workbook()
    for row in (["question", "answer"], ["A third?", 1 / 3]):
        workbook.active.append(row)
    workbook.active["B2"].number_format = "# ?/?"
    workbook.save(tmp_path / "a.xlsx")
    assert pairs(tmp_path / "a.xlsx") == [("A third?", "1/3")]


def test_a_missing_shard_or_a_broken_card_is_named(tmp_path):
    for number in (0, 2):
        (tmp_path / f"train-0000{number}-of-00003.jsonl").write_text(json.dumps(ROWS[number]))
    with pytest.raises(InputError, match="only 2 of 3 shards"):
        pairs(tmp_path)
    (tmp_path / "README.md").write_text("---\nconfigs: [a\n---\n")
    with pytest.raises(InputError, match="cannot be read as a data set"):
        pairs(tmp_path)


def test_a_cell_that_is_merged_over_rows_belongs_to_each(tmp_path):
    workbook = openpyxl.Workbook()
    for row in (["context", "question", "answer"], ["Ann has 3.", "And 1?", 4], [None, "And 2?", 5]):
        workbook.active.append(row)
    workbook.active.merge_cells("A2:A3")
    workbook.save(tmp_path / "a.xlsx")
    assert pairs(tmp_path / "a.xlsx", {"text": "context+question"})[1] == ("Ann has 3.\n\nAnd 2?", "5")


@pytest.mark.parametrize("name", ["weight_zero.jsonl", "trl_kto.jsonl"])
def test_the_reported_marks_keep_a_reply_from_being_learned(shared_data, name):
    path = shared_data / "cases" / name
    replies = max(path.read_text().count('"assistant"'), len(path.read_text().splitlines()))
    learned = [turn for row in read_trajectories(path).rows for turn in row.turns if turn.role == "assistant"]
    assert 0 < sum(turn.learned for turn in learned) < replies
