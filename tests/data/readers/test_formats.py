import gzip
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ade import read_problems
from ade.data.readers.rows import MAX_DEPTH
from ade.data.readers.trajectories import read_trajectories
from ade.errors import InputError
from ade.records.problems import Problem

NAMES = ["a.jsonl", "a.json", "a.csv", "a.tsv", "a.parquet", "a.jsonl.gz", "a.csv.gz", "a.parquet.gz"]
NAMES += ["a.jsonl.zst", "a.arrow"]
RECORDS = [{"question": 'Zoë says "hi",\nthen?', "answer": "007"}, {"question": "1+1", "answer": "2"}]
CLEAN = (Problem(id="1", text='Zoë says "hi",\nthen?', answer="007"), Problem(id="2", text="1+1", answer="2"))
CSV = 'question,answer\n"Zoë says ""hi"",\nthen?",007\n1+1,2\n'
SEMICOLONS = 'question;answer\n"Zoë says ""hi"",\nthen?";007\n1+1;2\n'
JSONL = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)


@pytest.mark.parametrize("name", NAMES)
def test_every_format_reads_the_same_whatever_it_is_named(save, name):
    path = Path(save(name, RECORDS))
    assert read_problems(str(path)).rows == CLEAN
    assert read_problems(str(path.rename(path.with_name("bare")))).rows == CLEAN


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
@pytest.mark.parametrize(("name", "text"), [("a.csv", CSV), ("a.jsonl", JSONL)], ids=["csv", "jsonl"])
def test_encodings_and_line_ends_read_the_same(save, name, text, line_end, encoding):
    path = save(name, text.replace("\n", line_end).encode(encoding))
    assert read_problems(path, encoding=encoding).rows == CLEAN
    if encoding == "utf-8-sig":
        assert read_problems(path).rows == read_problems(path, encoding="utf-8").rows == CLEAN
    else:
        with pytest.raises(InputError, match=r"not UTF-8 text.*--encoding"):
            read_problems(path, skip_bad_rows=True)


@pytest.mark.parametrize(
    ("name", "text", "note"),
    [
        ("a.csv", "Question,\n\n" + CSV, "Skipped 'Question' above the header (line 1)."),
        ("a.csv", CSV + "\n,\n", "Skipped blank rows (line 5, line 6)."),
        ("a.csv", SEMICOLONS, "Cells are separated by semicolons."),
        ("a.csv", "sep=;\n" + SEMICOLONS, "Skipped 'sep=' above the header (line 1)."),
        ("a.csv", CSV.replace("1+1", "\ufeffquestion,answer\n1+1"), "Skipped a repeat of the header (line 4)."),
        ("a.csv", CSV.replace("question,answer", " QUESTION ,Answer,remark"), "Columns not used: 'remark'."),
        ("a.jsonl", "\n" + JSONL, "Skipped blank rows (line 1)."),
        ("a.json", json.dumps({"version": 1, "data": RECORDS}), "Read the rows under 'data', and not 'version'."),
        (
            "a.json",
            json.dumps({key: {"0": RECORDS[0][key], "1": RECORDS[1][key]} for key in RECORDS[0]}),
            "Read the file's one object as a table, column by column.",
        ),
    ],
)
def test_untidy_files_read_as_clean_ones_and_say_what_was_done(save, name, text, note):
    data = read_problems(save(name, text))
    assert data.rows == CLEAN
    assert note in data.notes


@pytest.mark.parametrize(
    ("name", "places"),
    [("a.csv", ("line 2", "line 4")), ("a.json", ("line 2", "line 6")), ("a.parquet", ("row 1", "row 2"))],
)
def test_each_row_knows_where_it_starts(save, name, places):
    assert read_problems(save(name, RECORDS)).places == places


def test_a_tsv_without_quoting_keeps_its_quotation_marks_and_its_rows(save):
    data = read_problems(save("a.tsv", 'question\tanswer\n"Go on\t1\nnow"\t2\n'))
    assert [(row.text, row.answer) for row in data.rows] == [('"Go on', "1"), ('now"', "2")]


def test_a_32_bit_float_keeps_its_short_form(tmp_path):
    import pyarrow.parquet

    table = pyarrow.table({"question": ["q"], "answer": pyarrow.array([0.1], pyarrow.float32())})
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet")
    assert read_problems(str(tmp_path / "a.parquet")).rows[0].answer == "0.1"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", JSONL + '{"question": "cut', "line 3: not valid JSON.*cut off"),
        ("a.jsonl", JSONL + "7\n", "line 3: a row must be a JSON object"),
        ("a.jsonl", '{"question": "q", "answer": 1, "answer": 2}', "line 1, field 'answer': the key appears twice"),
        ("a.jsonl", r'{"question": "\sqrt 4", "answer": 2}', "line 1: .*backslash twice"),
        ("a.jsonl", r'{"question": "\ud83d", "answer": 2}', "line 1, field 'question': .*half of a Unicode"),
        ("a.jsonl", '{"question": "q", "answer": 1e999999999}', "line 1, field 'answer': .*out of range"),
        ("a.jsonl", JSONL.encode() + b'{"question": "\xff"}', "line 3: some bytes are not UTF-8"),
        ("a.jsonl", JSONL.encode("utf-16")[:-1], "--encoding"),
        ("a.jsonl", "# mine\n" + JSONL, "line 1: .*Remove comments"),
        ("a.json", json.dumps(RECORDS)[:-1], "line 1: .*cut off"),
        ("a.json", json.dumps([*RECORDS, {"question": "q"}]), "line 1, row 3, field 'answer'"),
        ("a.csv", CSV + "What is 1,000?,5\n", "line 5: the row has 3 cells and the header has 2"),
        ("a.csv", CSV + '"open,5\nq,6\n', "line 5: a quoted cell is not closed"),
        ("a.csv", CSV + "answer,question\n5,q\n", "line 5: a second header"),
        ("a.csv", "question,answer,answer\nq,1,2\n", "line 1, field 'answer': two columns"),
        ("a.csv", "question,answer\nПятьдюжин,1\n".encode("cp1251"), "line 2: .*Save the file as UTF-8"),
        ("a.csv", "question,answer\n", "has no rows"),
        ("a.csv", "", "has no rows"),
        ("a.csv", gzip.compress(CSV.encode(), mtime=0)[:-12], "compressed data is cut off"),
        ("a.parquet", b"PAR1 and no more", "Parquet data is cut off"),
        ("a.xlsx", b"PK\x03\x04", "damaged Excel workbook"),
    ],
)
def test_a_broken_file_is_refused_by_name_line_and_cause(save, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read_problems(save(name, content))


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.csv", "a.parquet"])
def test_a_row_past_the_size_limit_is_refused(save, name, monkeypatch):
    for module in ("rows", "files"):
        monkeypatch.setattr(f"ade.data.readers.{module}.MAX_ROW_CHARACTERS", 5000)
    with pytest.raises(InputError, match="longer than the limit"):
        read_problems(save(name, [{"question": "q" * 5001, "answer": "1"}]))


@pytest.mark.parametrize("depth", [MAX_DEPTH + 1, 200_000])
def test_a_row_past_the_nesting_limit_is_refused(save, depth):
    with pytest.raises(InputError, match="line 1: the row is nested deeper"):
        read_problems(save("a.jsonl", f'{{"question": "q", "answer": 1, "x": {"[" * depth}{"]" * depth}}}'))


def test_a_cell_longer_than_the_csv_default_is_read(save):
    assert len(read_problems(save("a.csv", [{"question": "q" * 300_000, "answer": "1"}])).rows[0].text) == 300_000


def test_a_mistyped_path_gets_the_nearest_name(tmp_path):
    (tmp_path / "sets").mkdir()
    (tmp_path / "sets" / "train.jsonl").write_text(JSONL, encoding="utf-8")
    with pytest.raises(InputError, match=r"no such file. Did you mean .*sets.train\.jsonl\?"):
        read_problems(str(tmp_path / "set" / "trian.jsonl"))


awkward = st.text(st.sampled_from("\",;\t\n|\\{}[]' 0é数🙂\u2028") | st.characters(categories=["L", "N", "P", "S"]))
texts = awkward.map(lambda text: f"Q {text}?")


@given(st.lists(st.tuples(texts, st.from_regex(r"-?[0-9]{1,30}", fullmatch=True)), min_size=1), st.sampled_from(NAMES))
def test_any_problems_come_back_as_written(save, pairs, name):
    data = read_problems(save(name, [{"question": text, "answer": answer} for text, answer in pairs]))
    assert [(row.text, row.answer) for row in data.rows] == pairs


@given(st.lists(st.lists(st.tuples(texts, texts), min_size=1, max_size=3), min_size=1), st.sampled_from(NAMES))
def test_any_conversations_come_back_as_written(save, conversations, name):
    written = [
        [turn for ask, reply in pairs for turn in [("user", ask), ("assistant", reply)]] for pairs in conversations
    ]
    records = [{"messages": [{"role": role, "content": text} for role, text in turns]} for turns in written]
    data = read_trajectories(save(name, records))
    assert [[(turn.role, turn.text) for turn in row.turns] for row in data.rows] == written


def read_or_refused_by_name(path):
    for read in (read_problems, read_trajectories):
        try:
            assert read(path).rows
        except InputError as error:
            assert path in str(error)


@given(st.sampled_from(NAMES), st.integers(0, 2000), st.integers(0, 9), st.binary(max_size=6))
def test_a_damaged_file_never_crashes_the_reader(save, name, start, length, insert):
    path = Path(save(name, RECORDS))
    content = path.read_bytes()
    start %= len(content)
    path.write_bytes(content[:start] + insert + content[start + length :])
    read_or_refused_by_name(str(path))


keys = st.sampled_from(["question", "answer", "messages", "role", "content", "id", "level", "history", "output", "0"])
leaves = st.none() | st.booleans() | st.floats() | st.integers() | awkward | st.sampled_from(["user", "assistant"])
values = st.recursive(leaves, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner), max_leaves=8)


@given(st.dictionaries(keys, values), st.sampled_from(["a.json", "a.jsonl"]))
def test_a_row_of_any_shape_never_crashes_the_reader(save, record, name):
    read_or_refused_by_name(save(name, json.dumps(record)))
