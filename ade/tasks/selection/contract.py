"""The selection contract: a strategy chooses a fixed number of trajectories from a pool."""

import math
from collections.abc import Sequence
from importlib.resources import files
from string import Template

from ade.errors import StrategyError
from ade.records.bindings import Binding, SftBinding
from ade.records.config import BUILTIN, RunConfig
from ade.records.evidence import Table
from ade.records.problems import Group
from ade.records.verdicts import Realization
from ade.sandbox.process import Callback
from ade.scoring.criteria import known_criteria
from ade.tasks.calling import call_strategy
from ade.tasks.contract import Bench, Contract, Training
from ade.tasks.features import features_guide
from ade.tasks.judging import MOST_REQUESTS, Judging
from ade.tasks.selection.admission import FUNCTION, selection_faults
from ade.tasks.selection.distributions import distribution_table, selection_report
from ade.tasks.selection.inventory import inventory

RANDOM_SUBSET = '''"""A fixed random subset: the trajectories whose ids hash lowest."""

import hashlib


async def select_trajectories(candidate_inventory, select_size, judge):
    ids = [candidate["trajectory_ids"][0] for candidate in candidate_inventory]
    return sorted(ids, key=lambda each: hashlib.sha256(each.encode()).digest())[:select_size]
'''
CANDIDATES_A_TIMEOUT = 4000
"""One call reads the whole pool, so the sandbox's time limit is granted once for each this many."""
JUDGE_REQUIRED = "This task requires that a selector use the Judge, and get at least one `completed` reply from it."
ON_SUMS = (
    "The first three read arithmetic only: they are 0 for an answer with no step, and `unavailable` for algebra or "
    "prose. "
)


class SelectionContract(Contract):
    name = "selection"
    method = "sft"

    def guide(self, config: RunConfig) -> str:
        return Template((files(__package__) / "guide.md").read_text(encoding="utf-8")).substitute(
            size=config.selection.size,
            seconds=f"{config.scoring.sandbox.timeout_s:g}",
            candidates=CANDIDATES_A_TIMEOUT,
            most_requests=MOST_REQUESTS,
            features=features_guide("its reply") + "\n" if config.data.features else "",
            judge=_describe_judge(config),
            judge_rule=JUDGE_REQUIRED if config.selection.require_judge else "Using the Judge is optional.",
        )

    def baseline(self) -> str:
        return RANDOM_SUBSET

    def bind(self, source: str, bench: Bench) -> SftBinding:
        pool, settings = bench.pool, bench.config.selection
        config = _with_time_for(len(pool.trajectories), bench.config)
        with bench.judge() as judge:
            asked = Judging(judge)
            returned = call_strategy(source, config, FUNCTION, inventory(pool), settings.size, Callback(asked))
        faults = list(selection_faults(returned, pool.tokens, settings.size))
        judged = any(answer.status == "completed" for answer in asked.answers.values())
        if settings.require_judge and not judged and source != RANDOM_SUBSET:
            faults.append(f"{JUDGE_REQUIRED} It got none for {len(asked.answers)} requests.")
        if faults:
            raise StrategyError("\n".join(faults))
        assert isinstance(returned, list)
        # In the pool's order, so that two strategies that choose the same trajectories train the same.
        chosen = set(returned)
        return SftBinding(trajectory_ids=tuple(each.id for each in pool.trajectories if each.id in chosen))

    def realize(self, binding: Binding, bench: Bench, recorded: Sequence[Group]) -> Realization:
        return Realization(report=selection_report(bench.pool, _selected(binding)), fingerprint=binding.digest())

    def evidence(self, binding: Binding, bench: Bench, training: Training) -> Sequence[Table]:
        return (distribution_table(bench.pool, _selected(binding)),)


def _with_time_for(candidates: int, config: RunConfig) -> RunConfig:
    sandbox = config.scoring.sandbox
    longer = sandbox.model_copy(update={"timeout_s": sandbox.timeout_s * math.ceil(candidates / CANDIDATES_A_TIMEOUT)})
    return config.model_copy(update={"scoring": config.scoring.model_copy(update={"sandbox": longer})})


def _selected(binding: Binding) -> set[str]:
    assert isinstance(binding, SftBinding)
    return set(binding.trajectory_ids)


def _describe_judge(config: RunConfig) -> str:
    if config.scoring.judge.model != BUILTIN:
        return "The Judge is a language model. It reads any rubric, and each request is paid for."
    arithmetic = config.scoring.judge.arithmetic
    known = "\n".join(f"- `{name}`: {each.description}" for name, each in known_criteria(arithmetic).items())
    return (
        "The Judge is a program. It knows only these dimension ids, gives the highest level that its measure in "
        f"[0, 1] reaches, and is `unavailable` where it cannot measure one of the rubric's dimensions:\n{known}\n"
        f"{ON_SUMS if arithmetic else ''}`code_syntax` is `unavailable` without a fenced block. "
        "No dimension runs code or knows the answer."
    )
