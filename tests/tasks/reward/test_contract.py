import re

import pytest

from ade.errors import StrategyError
from ade.records.problems import Group, Rollout
from ade.records.recipe import GrpoBinding
from ade.scoring.judge.judges import BuiltinJudge
from ade.tasks.contract import Bench
from ade.tasks.reward.contract import RewardContract
from tests.support.agents import shaped

CONTRACT = RewardContract()
RECORDED = Group(
    problem="Start with 2. Add 3. What is the result?",
    max_tokens=48,
    rollouts=[
        Rollout(step=1, problem_id="p", sample=at, text=text, tokens=tokens, truncated=False, answer="5", correct=True)
        for at, (text, tokens) in enumerate([("#### 5", 3), ("2 + 3 = 5. #### 5", 9)])
    ],
)


def bench(quick, **settings):
    return Bench(quick.config(**settings), lambda: pytest.fail("A reward needs no model to be admitted."), BuiltinJudge)


def test_the_baseline_binds_to_the_engines_own_outcome_reward(quick):
    assert CONTRACT.bind(CONTRACT.baseline(), bench(quick)) == GrpoBinding()


def test_the_guides_example_is_admitted(quick):
    guide = CONTRACT.guide(quick.config())
    example = re.findall(r"```python\n(.*?)```", guide, re.DOTALL)[-1]
    assert "w < 1/4" in guide
    assert CONTRACT.bind(example, bench(quick)).reward_source == example


def test_the_configured_sign_rule_decides_admission(quick):
    with pytest.raises(StrategyError, match="sign rule"):
        CONTRACT.bind(shaped(0.4), bench(quick))
    assert CONTRACT.bind(shaped(0.4), bench(quick, scoring={"sign_rule": "rank"})).reward_source == shaped(0.4)


def test_a_realization_goes_by_what_is_trained_and_shows_what_changes(quick):
    def realize(source):
        return CONTRACT.realize(GrpoBinding(reward_source=source), bench(quick), [RECORDED])

    plain, brief = realize(None), realize(shaped(0.1))
    rescaled = realize(CONTRACT.baseline().replace('record["outcome_score"]', '0.2 + record["outcome_score"] / 2'))
    assert rescaled.fingerprint == plain.fingerprint != brief.fingerprint
    assert "all_correct: 1 groups, 0 with a reward spread" in plain.report
    assert "all_correct: 1 groups, 1 with a reward spread" in brief.report
    assert re.search(r"advantage \+0\.\d+  right  '#### 5'", brief.report)
