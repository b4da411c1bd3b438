import socket
import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ade.records.recipe import SandboxSettings, Scoring
from ade.tasks.reward.probes import admission_faults, synthetic_groups

PROCESS = "sum((r['evidence']['process']['dimensions'] or {}).values()) / 3"
LENGTH = "(r['evidence']['response_length']['value'] - 1) / 63"
UNIQUE = "float(sum(other['response'] == r['response'] for other in records) == 1)"
RARE_ANSWER = "float(sum(other['response'][-6:] == r['response'][-6:] for other in records) == 1)"


def blend(weight, evidence=PROCESS, top="", first=""):
    """`top` runs at import and `first` at the start of each call."""
    return textwrap.dedent(f"""\
        {top}
        def assign_group_credit(group):
            records = group["records"]
            {first}
            return {{"rewards": {{r["record_id"]: (1 - {weight}) * r["outcome_score"] + {weight} * ({evidence})
                                for at, r in enumerate(records)}}}}
        """)


def faults(source, group_size=8, **scoring):
    return admission_faults(source, Scoring(**scoring), group_size, 64)


@pytest.mark.parametrize(
    ("rule", "weight", "admitted"),
    [
        ("advantage", 0, True),
        ("advantage", 0.1249, True),
        ("advantage", 0.125, False),
        ("rank", 0.4999, True),
        ("rank", 0.5, False),
    ],
)
def test_the_sign_rule_is_tight(rule, weight, admitted):
    found = faults(blend(weight), sign_rule=rule)
    assert [fault.startswith("The rewards break the sign rule") for fault in found] == ([] if admitted else [True])


@settings(max_examples=12)
@given(
    group_size=st.integers(2, 6),
    rule=st.sampled_from(["advantage", "rank"]),
    share_of_limit=st.floats(0, 0.999) | st.floats(1.001, 1.9),
    process_share=st.floats(0, 1),
    directions=st.tuples(*[st.sampled_from(["{}", "1 - {}"])] * 2),
)
def test_any_blend_of_evidence_passes_only_below_the_limit(group_size, rule, share_of_limit, process_share, directions):
    weight = share_of_limit / (group_size if rule == "advantage" else 2)
    process, length = directions[0].format(PROCESS), directions[1].format(LENGTH)
    evidence = f"min(1, {process_share} * ({process}) + (1 - {process_share}) * ({length}))"
    found = faults(blend(weight, evidence), group_size, sign_rule=rule)
    assert (found == []) == (share_of_limit < 1), found


@pytest.mark.parametrize(
    "evidence", [UNIQUE, f"1 - {UNIQUE}", RARE_ANSWER, f"{LENGTH} if r['is_correct'] else 1 - {LENGTH}"]
)
def test_rarity_and_two_sided_length_are_probed_at_their_extremes(evidence):
    assert faults(blend(0.12, evidence)) == []
    assert "sign rule" in faults(blend(0.5, evidence))[0]


@pytest.mark.parametrize("correct", range(1, 5))
def test_a_wrong_sign_at_any_one_count_of_correct_siblings_is_found(correct):
    source = blend("w", "1 - r['outcome_score']", first=f"w = sum(r['is_correct'] for r in records) == {correct}")
    [fault] = faults(source, 5)
    assert f"{correct} correct of 5" in fault


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (blend(0.1, "random.random()", top="import random"), "two fresh processes"),
        (blend(0.1, "noise", top="import random; noise = random.random()"), "two fresh processes"),
        (blend(0.1, "rng.random()", top="import random; rng = random.Random(0)"), "Keep no state"),
        (blend(0.1, "min(1, len(seen) / 9)", top="seen = []", first="seen.append(1)"), "Keep no state"),
        (blend(0.1, "seen.setdefault(r['response'], len(seen) % 2)", top="seen = {}"), "Keep no state"),
        (blend(0.1, "r['record_id'] / 8"), "renamed"),
        (blend(0.1, "at / 8"), "reordered"),
        (blend(0.1, "at in (0, len(records) - 1)"), "reordered"),
        (blend(0.1, "records[at - 1]['outcome_score']"), "reordered"),
        (blend(0.1, "r is max(records, key=lambda other: len(other['response']))"), "reordered"),
        (blend(0.1, "r['evidence']['process']['dimensions']['conclusion_support']"), "unavailable"),
        (blend(0.1, "1 / sum(other['is_correct'] for other in records)"), "0 correct of 4"),
        (blend(0.1, "1 / sum(not other['is_correct'] for other in records)"), "4 correct of 4"),
        (blend(0.1, "r['response'][0].isdigit()"), "IndexError"),
        (blend(0.1, "float('nan')"), "NaN"),
        (blend(0.1, top="import pandas"), "line 1 (`import pandas`)"),
        (blend(0.1, first="while True: pass"), "ran for more than 2 s and was stopped at strategy.py, line 4"),
        (blend(0.1, first="bytearray(10**10)"), "ran out of memory at strategy.py, line 4"),
        ("", "does not define `assign_group_credit`"),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_each_broken_promise_is_one_fault_that_names_it(source, words):
    [fault] = faults(source, 4, sandbox=SandboxSettings(timeout_s=2))
    assert words in fault


def test_opening_a_file_or_a_socket_is_refused(tmp_path):
    answers = tmp_path / "answers.txt"
    answers.write_text("42")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for line in (f"open({str(answers)!r})", f"socket.socket().connect({listener.getsockname()})"):
            [fault] = faults(blend(0, top="import socket", first=line))
            assert "line 4" in fault
            assert "cannot open files or sockets" in fault


def test_a_slow_strategy_is_refused_though_each_call_is_in_time():
    [fault] = faults(blend(0, top="import time", first="time.sleep(0.02)"), sandbox=SandboxSettings(timeout_s=0.25))
    assert "too slow: its calls took more than 3 s in all" in fault


def test_separate_faults_are_reported_together():
    found = faults(blend(0.9, "r['evidence']['process']['dimensions']['conclusion_support'] * (at > 0)"), 4)
    assert all(words in fault for words, fault in zip(["sign rule", "unavailable", "reordered"], found, strict=True))


def test_a_pure_cache_and_the_order_of_a_sum_are_no_faults():
    cache = "import functools; noise = functools.cache(lambda text: hash(text) % 97 / 97)"
    assert faults(blend(0.1, "sum(noise(other['response']) for other in records) / 8", top=cache)) == []


@settings(max_examples=10)
@given(group_size=st.integers(2, 12), max_tokens=st.integers(1, 8192))
def test_the_groups_are_fixed_well_formed_and_cover_every_count(group_size, max_tokens):
    groups = synthetic_groups(group_size, max_tokens, Scoring())
    assert groups == synthetic_groups(group_size, max_tokens, Scoring())
    assert {len(group.rollouts) for group in groups} == {group_size}
    assert {sum(rollout.correct for rollout in group.rollouts) for group in groups} == set(range(group_size + 1))
    lengths = {rollout.tokens for group in groups for rollout in group.rollouts}
    assert (min(lengths), max(lengths)) == (1, max_tokens)
