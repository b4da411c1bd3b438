import pytest
from hypothesis import given
from hypothesis import strategies as st

from ade.errors import StrategyError
from ade.records.problems import Trajectory, Turn
from ade.tasks.contract import Pool
from ade.tasks.selection.contract import SelectionContract, distribution_table, inventory, selection_faults

CONTRACT = SelectionContract()
KNOWN = [f"t{number}" for number in range(12)]
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=4,
)
SELECTIONS = st.lists(st.sampled_from(KNOWN), min_size=1, unique=True)


def trajectory(number, **labels):
    turns = (Turn(role="user", text=f"What is {number} + 1?"), Turn(role="assistant", text=rf"\boxed{{{number + 1}}}"))
    return Trajectory(id=f"t{number}", problem_id=f"p{number}", turns=turns, **labels)


def selector(*lines):
    body = ['ids = [each["trajectory_ids"][0] for each in candidates]', *lines]
    return "async def select_trajectories(candidates, size, judge):\n" + "".join(f"    {line}\n" for line in body)


def asking(criterion):
    dimension = {"id": criterion, "criterion": "c", "weight": 1, "score_levels": [{"value": 1, "standard": "s"}]}
    request = {"question": "1 + 1?", "response": r"\boxed{2}", "rubric": {"projection": {"dimensions": [dimension]}}}
    return selector(f"await judge([{request!r}])", "return ids[:size]")


@given(SELECTIONS)
def test_any_distinct_known_ids_are_admitted_at_their_own_size_only(ids):
    assert not list(selection_faults(ids, KNOWN, len(ids)))
    assert f"returned {len(ids)} ids" in next(selection_faults(ids, KNOWN, len(ids) + 1))


@given(SELECTIONS, JSON, st.data())
def test_one_stray_value_anywhere_gives_one_short_printable_fault(ids, stray, data):
    stray = data.draw(st.sampled_from([ids[0], [stray], f"x{stray}"]))
    ids.insert(data.draw(st.integers(0, len(ids))), stray)
    (fault,) = selection_faults(ids, KNOWN, len(ids))
    assert fault.isprintable()
    assert len(fault) < 2000


@given(JSON.filter(lambda value: not isinstance(value, list)))
def test_whatever_is_not_a_list_is_refused(value):
    assert "Return a list of 1 trajectory ids" in next(selection_faults(value, KNOWN, 1))


def test_a_candidate_has_exactly_the_public_fields():
    pool = Pool((), {"t1": 4097}, (trajectory(1, domain="math"),))
    conversations = [{"from": "user", "value": "What is 1 + 1?"}, {"from": "assistant", "value": r"\boxed{2}"}]
    assert inventory(pool) == [
        {
            "candidate_id": "t1",
            "problem_id": "p1",
            "trajectory_ids": ["t1"],
            "token_count": 4097,
            "domain": "math",
            "difficulty": "unlabeled",
            "length_bin": "4097_8192",
            "training_examples": [{"trajectory_id": "t1", "conversations": conversations}],
        }
    ]


@pytest.mark.parametrize(
    ("source", "fault"),
    [
        (selector("return ids[:size - 1]"), "returned 39 ids"),
        (selector('return [each["problem_id"] for each in candidates[:size]]'), "in no candidate's"),
        (selector("import random", "return random.sample(ids, size)"), "different results"),
    ],
)
def test_a_broken_selector_is_refused_with_its_fault(bench_with, source, fault):
    with pytest.raises(StrategyError, match=fault):
        CONTRACT.bind(source, bench_with())


def test_the_order_of_the_ids_does_not_change_the_binding(bench_with):
    forwards, backwards = (selector(f"return ids[:size][::{step}]") for step in (1, -1))
    assert CONTRACT.bind(forwards, bench_with()) == CONTRACT.bind(backwards, bench_with())


def test_a_required_judge_must_have_scored_something_unless_the_strategy_is_the_baseline(bench_with):
    bench = bench_with(require_judge=True)
    for source in (selector("return ids[:size]"), asking("elegance")):
        with pytest.raises(StrategyError, match="requires that a selector use the Judge"):
            CONTRACT.bind(source, bench)
    for source in (asking("completeness"), CONTRACT.baseline()):
        assert len(CONTRACT.bind(source, bench).trajectory_ids) == 40


def test_the_distribution_sets_the_selected_beside_the_candidates():
    trajectories = tuple(trajectory(number, domain="code" if number < 2 else "math") for number in range(8))
    pool = Pool((), {f"t{number}": 10 + number for number in range(8)}, trajectories)
    rows = {(row["facet"], row["value"]): row for row in distribution_table(pool, {"t0", "t7"}).records.values()}
    assert (rows["domain", "code"]["selected_percent"], rows["domain", "code"]["candidate_percent"]) == (50, 25)
    lengths = {value: row["selected"] for (facet, value), row in rows.items() if facet == "tokens"}
    assert lengths == {"10 to 11": 1, "12 to 13": 0, "14 to 15": 0, "16 to 17": 1}


def test_ten_times_the_usual_pool_fits_the_sandbox(bench_with):
    usual = bench_with().pool.trajectories
    pool = [each.model_copy(update={"id": f"{each.id}-{copy}"}) for copy in range(96) for each in usual]
    assert len(pool) == 38_400
    assert len(CONTRACT.bind(CONTRACT.baseline(), bench_with(pool, size=384)).trajectory_ids) == 384
