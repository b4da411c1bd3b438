from itertools import combinations

import pytest

from ade.harness.planning import offered_moves
from ade.records.deliveries import MoveChoice
from ade.records.recipe import Scoring
from ade.scoring.strategies.reward import RewardStrategy, advantages
from ade.tasks.registry import find_task
from ade.tasks.reward.contract import OUTCOME_ONLY
from ade.tasks.reward.probes import admission_faults, synthetic_groups
from tests.support.agents import BUILTIN

REWARD_PLAYBOOK = BUILTIN.playbook
MOVES = REWARD_PLAYBOOK.moves
GROUP_SIZE, MAX_TOKENS, STD_FLOOR = 4, 48, 0.05
STRONGEST = [MoveChoice(move=move.name, value=move.values[-1]) for move in MOVES]
SINGLES = [(MoveChoice(move=move.name, value=value),) for move in MOVES for value in move.values]


def test_there_are_six_kinds_of_move_each_with_its_own_diagnostic():
    assert len({move.diagnostic.name for move in MOVES}) == len(MOVES) >= 6


@pytest.mark.parametrize("choice", STRONGEST, ids=lambda choice: choice.move)
def test_each_move_is_admitted_at_its_strongest(choice):
    assert admission_faults(REWARD_PLAYBOOK.write([choice]), Scoring(), GROUP_SIZE, MAX_TOKENS) == []


@pytest.mark.parametrize(("group_size", "order"), [(2, 1), (8, -1), (16, 1)])
def test_all_moves_together_are_admitted(group_size, order):
    assert admission_faults(REWARD_PLAYBOOK.write(STRONGEST[::order]), Scoring(), group_size, MAX_TOKENS) == []


def test_every_value_and_every_pair_keeps_the_sign_rule_and_trains_differently():
    groups, seen = synthetic_groups(GROUP_SIZE, MAX_TOKENS, Scoring()), {}
    for choices in [(), *SINGLES, *combinations(STRONGEST, 2)]:
        with RewardStrategy(REWARD_PLAYBOOK.write(choices) if choices else OUTCOME_ONLY, Scoring()) as strategy:
            shaped = [advantages(rewards, STD_FLOOR) for rewards in strategy.rewards(groups)]
        assert seen.setdefault(tuple(round(value, 6) for group in shaped for value in group), choices) == choices


@pytest.mark.parametrize(("std_floor", "offered"), [(STD_FLOOR, True), (0, False), (0.2, False)])
def test_a_move_that_counts_on_the_floor_is_offered_only_with_it(quick, std_floor, offered):
    moves = offered_moves(find_task("reward-math"), quick.config(grpo={"std_floor": std_floor}))
    assert ("hard_focus" in [move.name for move in moves], len(moves)) == (offered, len(MOVES) - (not offered))
