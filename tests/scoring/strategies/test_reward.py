import pytest
from hypothesis import given
from hypothesis import strategies as st

from ade.errors import StrategyError
from ade.records.problems import Group, Process, Rollout
from ade.records.recipe import Scoring
from ade.scoring.strategies.reward import RewardStrategy, advantages, sign_fault

SOUND = Process(derivation_soundness=1, conclusion_support=0.5, substantive_relevance=0)
DECISION = {"mode": "shaped", "reason_code": "test", "evidence_sources": ["outcome"], "process_dimensions": []}
PRE_GROUP = """
def assign_group_credit(group):
    return {"rewards": {r["record_id"]: r["pre_group_reward"] for r in group["records"]}, "reason": "as scored"}
"""


def group(*verdicts, problem="1 + 1?"):
    """The first rollout has an answer and process evidence, and the others have neither."""
    rollouts = [
        Rollout(
            step=0,
            problem_id="p",
            sample=at,
            text=f"text {at}",
            tokens=10 + at,
            truncated=False,
            answer=None if at else "2",
            correct=bool(verdict),
            process=None if at else SOUND,
        )
        for at, verdict in enumerate(verdicts)
    ]
    return Group(problem=problem, max_tokens=64, rollouts=tuple(rollouts))


def rewards_of(source, *groups, sign_rule="advantage"):
    with RewardStrategy(source, Scoring(sign_rule=sign_rule)) as strategy:
        return strategy.rewards(groups)


def returning(expression):
    return f"def assign_group_credit(group): return {expression}"


def test_the_strategy_sees_exactly_the_contract_s_input():
    def record(at, outcome, process):
        return {
            "record_id": at,
            "response": f"text {at}",
            "extracted_answer": group(1, 0).rollouts[at].answer,
            "is_correct": outcome == 1,
            "outcome_score": outcome,
            "pre_group_reward": outcome,
            "evidence": {
                "outcome": {"status": "authoritative", "value": outcome},
                "process": process,
                "rule_based": {"status": "not_configured", "value": None},
                "response_length": {"status": "authoritative", "value": 10 + at, "maximum": 64},
            },
        }

    dimensions = {"derivation_soundness": 1.0, "conclusion_support": 0.5, "substantive_relevance": 0.0}
    expected = {
        "schema_version": "ade.group_credit_input.v3",
        "group_type": "mixed",
        "problem": "1 + 1?",
        "records": [
            record(0, 1.0, {"status": "available", "dimensions": dimensions}),
            record(1, 0.0, {"status": "unavailable", "dimensions": None}),
        ],
    }
    assert rewards_of(returning(f"{{'rewards': {{0: int(group == {expected}), 1: 0}}}}"), group(1, 0)) == [(1, 0)]


def test_groups_are_typed_by_their_outcomes():
    source = returning(
        "{'rewards': {0: {'all_wrong': 0.1, 'mixed': 0.2, 'all_correct': 0.3}[group['group_type']], 1: 0}}"
    )
    assert rewards_of(source, group(0, 0), group(1, 0), group(1, 1)) == [(0.1, 0), (0.2, 0), (0.3, 0)]


def test_groups_of_any_size_keep_their_order():
    assert rewards_of(PRE_GROUP, group(0, 1, 1), group(), group(1)) == [(0, 1, 1), (), (1,)]
    assert rewards_of(PRE_GROUP) == []


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_compute_score_feeds_the_group(kind):
    source = f"""
{kind} compute_score(question_prompt, response_content, extracted_answer, outcome_score, tokens, max_tokens):
    assert question_prompt == "1 + 1?" and (response_content, extracted_answer) in [("text 0", "2"), ("text 1", "")]
    return {{"schema_version": "ade.reward_result.v2", "score": outcome_score / 2, "outcome_score": outcome_score,
            "artifact_projection": None, "rule_evidence": {{"status": "available", "value": tokens / max_tokens}}}}
def assign_group_credit(group):
    return {{"rewards": {{r["record_id"]: r["pre_group_reward"] + r["evidence"]["rule_based"]["value"]
                        for r in group["records"]}}}}
"""
    assert rewards_of(source, group(1, 0), group(0, 0)) == [(0.5 + 10 / 64, 11 / 64), (10 / 64, 11 / 64)]


def test_the_score_is_the_outcome_when_left_out():
    source = "def compute_score(*_): return {'rule_evidence': {'status': 'not_configured', 'value': None}}"
    assert rewards_of(source + PRE_GROUP, group(0, 1)) == [(0, 1)]


def test_the_long_form_is_read_by_id_and_not_by_order():
    assignments = [{"record_id": 1, "training_reward": 0.25}, {"record_id": 0, "training_reward": 0.75}]
    output = {"schema_version": "ade.group_credit_output.v2", "assignments": assignments, "decision": DECISION}
    assert rewards_of(returning(output), group(1, 0)) == [(0.75, 0.25)]


def test_numpy_ids_and_rewards_are_accepted():
    source = "import numpy as np\n" + returning("{'rewards': dict(zip(np.arange(2), np.float32([0.5, 0])))}")
    assert rewards_of(source, group(1, 0)) == [(0.5, 0)]


@pytest.mark.parametrize(
    ("output", "words"),
    [
        ("{'rewards': {0: float('nan'), 1: 0}}", "record 0 the reward NaN, which is not finite"),
        ("{'rewards': {0: float('inf'), 1: 0}}", "inf, which is not finite"),
        ("{'rewards': {0: 10**400, 1: 0}}", "not finite"),
        ("{'rewards': {0: 1.5, 1: 0}}", "1.5, outside [0, 1]"),
        ("{'rewards': {0: 1, 1: -0.1}}", "record 1 the reward -0.1, outside [0, 1]"),
        ("{'rewards': {0: '1', 1: 0}}", "not a number"),
        ("{'rewards': {0: True, 1: 0}}", "not a number"),
        ("{'rewards': {0: 1}}", "no reward for record ids ['1']"),
        ("{'rewards': {0: 1, 1: 0, 2: 0}}", "unknown or repeated record ids ['2']"),
        ("{'rewards': [1, 0]}", 'Return {"rewards"'),
        ("None", "returned None"),
        ({"rewards": {}, "assignments": []}, "only one"),
        ({"assignments": []}, "`decision` None"),
        ({"assignments": [], "decision": DECISION | {"mode": "best"}}, "shaped, identity, abstained"),
        ({"assignments": [{"record_id": 0}], "decision": DECISION}, "`training_reward`"),
        (
            {"assignments": [{"record_id": at, "training_reward": 0} for at in (0, 1, 1)], "decision": DECISION},
            "unknown or repeated record ids ['1']",
        ),
    ],
)
def test_bad_output_is_refused_with_its_group(output, words):
    with pytest.raises(StrategyError) as caught:
        rewards_of(returning(output), group(1, 0))
    assert words in str(caught.value)
    assert "1 correct of 2, for '1 + 1?'" in str(caught.value)


@pytest.mark.parametrize(
    ("output", "words"),
    [
        ("1.0", "Return a dict"),
        ("{'scroe': 1.0}", "Return a dict"),
        ("{'score': float('nan')}", "score NaN"),
        ("{'score': 1, 'rule_evidence': 0.5}", "`rule_evidence` 0.5"),
        ("{'score': 1, 'rule_evidence': {'status': 'available', 'value': None}}", "not a number"),
    ],
)
def test_a_bad_score_is_refused(output, words):
    with pytest.raises(StrategyError, match=words):
        rewards_of(f"def compute_score(*_): return {output}" + PRE_GROUP, group(1, 0))


def test_the_required_function_is_named_when_missing():
    with pytest.raises(StrategyError, match="does not define `assign_group_credit`"):
        RewardStrategy("def compute_score(*_): return {}", Scoring())


@pytest.mark.parametrize(
    "source",
    [
        returning("{'rewards': {0: 1 / (group['problem'] != 'second'), 1: 0}}"),
        "def compute_score(problem, *_): return {'score': 1 / (problem != 'second')}" + PRE_GROUP,
    ],
)
def test_an_exception_names_the_group_that_caused_it(source):
    with pytest.raises(StrategyError, match=r"ZeroDivisionError.*line 1.*\n.*'second'"):
        rewards_of(source, *(group(0, 0, problem=problem) for problem in ("first", "second", "third")))


def test_the_sign_rule_holds_on_every_group_and_rank_loosens_it():
    source = returning("{'rewards': {0: 1, 1: 0.9, 2: 0}}")
    groups = group(1, 1, 0), group(1, 0, 0, problem="late")
    with pytest.raises(StrategyError, match=r"wrong response got 0.9, above the group's mean.*below 1/3.*\n.*'late'"):
        rewards_of(source, *groups)
    assert rewards_of(source, *groups, sign_rule="rank") == [(1, 0.9, 0)] * 2
    with pytest.raises(StrategyError, match=r"correct response got 0, no more than a wrong one's 0\.9"):
        rewards_of(source, group(1, 0, 1), sign_rule="rank")


@given(st.lists(st.tuples(st.booleans(), st.floats(0, 1)), max_size=6), st.floats(0, 0.6))
def test_the_sign_rule_is_about_the_advantages_that_training_uses(siblings, weight):
    siblings = [(True, 0.0), (False, 1.0), *siblings]
    verdicts = [correct for correct, _ in siblings]
    rewards = [(1 - weight) * correct + weight * quality for correct, quality in siblings]
    signs_hold = [advantage > 0 for advantage in advantages(rewards, 0.05)] == verdicts
    assert (sign_fault(group(*verdicts), rewards, Scoring()) is None) == signs_hold
