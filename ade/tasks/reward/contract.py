"""The reward contract: a strategy turns the graded siblings of one prompt into rewards."""

from collections.abc import Sequence
from importlib.resources import files
from statistics import fmean
from string import Template

from ade.errors import StrategyError
from ade.records.base import digest_of
from ade.records.config import BUILTIN, RunConfig
from ade.records.problems import Group, Rollout
from ade.records.recipe import Binding, GrpoBinding
from ade.records.verdicts import Realization
from ade.scoring.judge.judges import process_scores
from ade.scoring.strategies.reward import RewardStrategy, advantages
from ade.tasks.contract import Bench, Contract
from ade.tasks.reward.probes import admission_faults, synthetic_groups

OUTCOME_ONLY = '''"""The outcome alone: 1 for a correct response, 0 for a wrong one."""


def assign_group_credit(group_input):
    return {"rewards": {record["record_id"]: record["outcome_score"] for record in group_input["records"]}}
'''
SIGN_RULES = {
    "advantage": "In every mixed group, from 1 correct of {size} to all but one, and with the other evidence at its "
    "extremes, each correct response is above the group's mean and no wrong one is. This is tight: "
    "`(1 - w) * outcome + w * anything` passes only for w < 1/{size}.",
    "rank": "In every mixed group, each correct response has a higher reward than each wrong one.",
}
PARTIAL_CREDIT = (
    " This grader gives partial credit, and a group is mixed whenever its scores differ. The rule then holds for two "
    "scores that are 1/{rest} or more apart, and for one that is 1/{size} or more from the group's mean. Keep the "
    "weight of all other evidence under 1/{size}."
)
JUDGED = (
    "The Judge gives the process scores, each in [0, 1]: is each step valid; does the answer follow from the steps; is "
    "the work about this problem. Read `dimensions` only when the status is `available`."
)
UNJUDGED = "This Run has no Judge that can read its responses, so process evidence is always `unavailable`."
EPISODE = """

Each response is an episode. `response` is its transcript, and its length counts the tools' results. A record also has:

```json
"episode": {"ending": "answer | environment | harness | turn_limit | token_limit",
            "turns": [{"text": "...", "tokens": 9,
                       "calls": [{"name": "...", "arguments": {}, "result": "...", "error": null, "repeated": false}]}]}
```

`error` is None, `malformed`, `unknown_tool` or `failed`. A `repeated` call is the same as the one before it."""
SHOWN_CHARACTERS = 160


class RewardContract(Contract):
    name = "reward"
    judges = "rollouts"

    def guide(self, config: RunConfig) -> str:
        rule = SIGN_RULES[config.scoring.sign_rule] + (PARTIAL_CREDIT if config.scoring.grader.partial_credit else "")
        return Template((files(__package__) / "guide.md").read_text(encoding="utf-8")).substitute(
            std_floor=config.grpo.std_floor,
            sign_rule=rule.format(size=config.grpo.group_size, rest=config.grpo.group_size - 1),
            episode=EPISODE if config.scoring.environment.name else "",
            judge=JUDGED if config.scoring.judge.arithmetic or config.scoring.judge.model != BUILTIN else UNJUDGED,
        )

    def baseline(self) -> str:
        return OUTCOME_ONLY

    def bind(self, source: str, bench: Bench) -> Binding:
        config = bench.config
        if faults := admission_faults(source, config.scoring, config.grpo.group_size, config.max_tokens):
            raise StrategyError("\n".join(faults))
        # The engine's own outcome reward is the same function, and asks nothing of the Judge.
        return GrpoBinding(reward_source=None if source == OUTCOME_ONLY else source)

    def realize(self, binding: Binding, bench: Bench, recorded: Sequence[Group]) -> Realization:
        assert isinstance(binding, GrpoBinding)
        config = bench.config
        judged = _judged(recorded, bench) if binding.reward_source else list(recorded)
        probes = synthetic_groups(config.grpo.group_size, config.max_tokens, config.scoring)
        with RewardStrategy(binding.reward_source or OUTCOME_ONLY, config.scoring) as strategy:
            rewards = strategy.rewards([*judged, *probes])
        shaped = [advantages(each, config.grpo.std_floor) for each in rewards]
        # Rewards that differ by scale or offset train alike, so sameness is judged on the advantages.
        fingerprint = digest_of(repr([[round(value, 6) + 0.0 for value in group] for group in shaped]))
        return Realization(report=_report(judged, rewards, config.grpo.std_floor), fingerprint=fingerprint)


def _judged(groups: Sequence[Group], bench: Bench) -> list[Group]:
    with bench.judge() as judge:
        pairs = [(group.problem, rollout.text) for group in groups for rollout in group.rollouts]
        scores = iter(process_scores(judge, pairs))
    return [
        group.model_copy(
            update={"rollouts": tuple(each.model_copy(update={"process": next(scores)}) for each in group.rollouts)}
        )
        for group in groups
    ]


def _report(groups: Sequence[Group], rewards: Sequence[Sequence[float]], std_floor: float) -> str:
    lines = [f"On {len(groups)} groups recorded from the untrained model, against the outcome-only reward:"]
    examples = []
    for kind in ("all_wrong", "mixed", "all_correct"):
        shifts = [
            (_shift(group, given, std_floor), group, given)
            for group, given in zip(groups, rewards, strict=False)
            if group.kind == kind
        ]
        if not shifts:
            lines.append(f"- {kind}: no such group was recorded.")
            continue
        spread = sum(len(set(given)) > 1 for _, _, given in shifts)
        lines.append(
            f"- {kind}: {len(shifts)} groups, {spread} with a reward spread; "
            f"an advantage moves by {fmean(shift for shift, _, _ in shifts):.3f} on average."
        )
        shift, group, given = max(shifts, key=lambda each: each[0])
        if shift > 0:
            examples += [
                "",
                f"The {kind} group that changes most, with equal siblings once: {group.problem[:SHOWN_CHARACTERS]!r}",
            ]
            examples += _siblings(group, given, std_floor)
    return "\n".join(lines + examples)


def _shift(group: Group, rewards: Sequence[float], std_floor: float) -> float:
    plain = advantages([rollout.score for rollout in group.rollouts], std_floor)
    return fmean(abs(ours - theirs) for ours, theirs in zip(advantages(rewards, std_floor), plain, strict=True))


def _graded(rollout: Rollout) -> str:
    return f"score {rollout.score:.2f}" if 0 < rollout.score < 1 else "right" if rollout.correct else "wrong"


def _siblings(group: Group, rewards: Sequence[float], std_floor: float) -> list[str]:
    rows = zip(rewards, advantages(rewards, std_floor), group.rollouts, strict=True)
    lines = (
        f"  reward {reward:.3f}  advantage {advantage:+.2f}  {_graded(rollout)}  {rollout.text[:SHOWN_CHARACTERS]!r}"
        for reward, advantage, rollout in sorted(rows, key=lambda row: -row[0])
    )
    return list(dict.fromkeys(lines))
