import pytest

from ade.memory.contents import Evidence
from ade.records.recipe import SandboxSettings
from ade.roles.model.tools import QUERIES, RESULT_CHARACTERS, Toolbox
from ade.roles.prompting.tables import ViewTables
from tests.roles.assignments import Research

RESPONSES, GROUPS = "L1-P2-T1/responses", "L1-P2-T1/groups"


def toolbox(research, kind="findings"):
    view = research.assignment(kind).view
    return Toolbox(ViewTables(view, Evidence(view.tables, research.files)), SandboxSettings())


@pytest.fixture
def tools(tmp_path):
    return toolbox(Research(tmp_path, plans=2, text="Done."))


def answer(tools, name, **arguments):
    text, failed = tools.run(name, arguments)
    assert not failed, text
    return text


def refusal(tools, name, **arguments):
    text, failed = tools.run(name, arguments)
    assert failed, text
    return text


def test_records_are_read_by_page_and_by_id(tools):
    page = answer(tools, "read_records", table=RESPONSES, where={"correct": True}, offset=2, limit=2, fields=["tokens"])
    assert f"2 of 50 matching records, from offset 2.\nid | tokens\n{RESPONSES}/8 | 8\n{RESPONSES}/12 | 12\n" in page
    by_id = answer(tools, "read_records", table=RESPONSES, ids=["7", f"{RESPONSES}/9"], limit=None)
    assert "7 + 1 = 8" in by_id
    assert "9 + 1 = 10" in by_id


def test_search_counts_and_looks_into_nested_text_but_not_field_names(tools):
    assert "1 of 1 matching" in answer(tools, "search_records", table=RESPONSES, text="= 200. DONE")
    assert "of 30 matching" in answer(tools, "search_records", table=GROUPS, text="done")
    assert "0 of 0 matching" in answer(tools, "search_records", table=GROUPS, text="reward")


def test_a_sample_depends_on_its_seed_alone(tools):
    first, again, other = (answer(tools, "sample_records", table=RESPONSES, seed=seed) for seed in (1, 1, 2))
    assert first == again != other


def test_aggregates_by_group_and_through_lists(tools):
    by_grade = answer(tools, "aggregate_records", table=RESPONSES, group_by=["correct"], fields=["tokens"])
    assert "correct=true: 50 records; tokens n=50 mean=98 median=98 min=0 max=196" in by_grade
    assert "correct n=200 mean=0.25" in answer(tools, "aggregate_records", table=RESPONSES, fields=["correct"])
    assert "n=120 mean=16 " in answer(tools, "aggregate_records", table=GROUPS, fields=["rollouts.reward"])


def test_code_runs_on_the_tables_that_it_names(tools):
    code = f"def analyze(tables):\n    return [list(tables), sum(r['tokens'] for r in tables['{RESPONSES}'].values())]"
    assert f'[["{RESPONSES}"], 19900]' in answer(tools, "run_python", code=code, tables=[RESPONSES])
    assert "ZeroDivisionError" in refusal(tools, "run_python", code="def analyze(tables):\n    return 1 / 0")


@pytest.mark.parametrize("table", ["L1-P1-T1/responses", "baseline/responses", "plans", f"{RESPONSES}/../../blobs"])
def test_no_tool_reads_a_table_outside_the_view(tools, table):
    for name in QUERIES.keys() - {"list_tables"}:
        needed = {"text": "1"} if name == "search_records" else {}
        assert "Unknown table" in refusal(tools, name, table=table, **needed)
    assert "Unknown table" in refusal(tools, "run_python", code="def analyze(tables): return tables", tables=[table])
    assert "has no record" in refusal(tools, "read_records", table=RESPONSES, ids=[f"{table}/0"])
    assert table not in answer(tools, "list_tables")


def test_code_cannot_read_the_runs_files(tools, tmp_path):
    (tmp_path / "held-out.txt").write_text("forty-two")
    code = f"def analyze(tables):\n    return open({str(tmp_path / 'held-out.txt')!r}).read()"
    assert "PermissionError" in refusal(tools, "run_python", code=code)


def test_a_wrong_argument_or_field_is_explained(tools):
    assert "limit: Input should be greater than 0" in refusal(tools, "read_records", table=RESPONSES, limit=0)
    assert "Its fields are: response, level" in refusal(tools, "read_records", table=RESPONSES, where={"right": True})


def test_results_are_capped_and_a_long_record_is_read_in_parts(tmp_path):
    research = Research(tmp_path, plans=2, text="x" * 100)
    tools, most = toolbox(research), RESULT_CHARACTERS + 500
    assert len(answer(tools, "read_records", table=GROUPS, limit=10_000)) < most
    assert len(answer(tools, "run_python", code="def analyze(tables): return 'y' * 10**6")) < most

    long = research.strategy.model_copy(update={"source": "z" * RESULT_CHARACTERS + "the end"})
    research.strategy = long
    tools = toolbox(research, "coordinator")
    wanted = {"table": "trials", "ids": ["L1-P1-T1"], "fields": ["strategy.source"]}
    assert f"from_character={RESULT_CHARACTERS}" in answer(tools, "read_records", **wanted)
    assert "the end" in answer(tools, "read_records", **wanted, from_character=RESULT_CHARACTERS)


def test_what_a_long_runs_prompt_leaves_out_is_within_reach(tmp_path):
    tools = toolbox(Research(tmp_path, plans=49), "coordinator")
    for table, record in {
        "lessons": "M2.2",
        "plans": "L1-P20",
        "findings": "L1-P20-T1/F3",
        "audits": "L1-P6-T1",
    }.items():
        assert f"\n{record} {{" in answer(tools, "read_records", table=table, ids=[record])
    assert "3 of 3 matching tables" in answer(tools, "list_tables", containing="L1-P20-")


def test_a_role_with_no_tables_gets_no_tools_for_them(tmp_path):
    research = Research(tmp_path)
    assert [spec.name for spec in toolbox(research, "builder").specs({})] == ["run_python", "deliver"]
    assert [spec.name for spec in toolbox(research, "plan_summarizer").specs({})] == ["deliver"]
