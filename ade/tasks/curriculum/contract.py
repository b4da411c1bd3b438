"""The curriculum contract: a strategy chooses the problems of each step, and the reward is the outcome."""

from collections.abc import Sequence
from importlib.resources import files
from string import Template

from ade.records.bindings import Binding, GrpoBinding
from ade.records.config import BUILTIN, RunConfig
from ade.records.evidence import Table
from ade.records.problems import Group
from ade.records.verdicts import Realization
from ade.tasks.calling import call_strategy
from ade.tasks.contract import Bench, Contract, Training
from ade.tasks.curriculum.admission import FUNCTION, Schedule, admit_schedule, inventory
from ade.tasks.curriculum.coverage import describe_schedule, schedule_tables
from ade.tasks.features import features_guide
from ade.tasks.judging import judge_callback

SHUFFLED = '''"""Shuffled data. As the baseline, it is shuffled afresh for each training seed."""

import random


async def build_curriculum(candidate_inventory, total_steps, prompts_per_step, judge_batch):
    dice = random.Random(0)
    ids = [item["problem_id"] for item in candidate_inventory]
    batches = []
    while len(batches) < total_steps:
        dice.shuffle(ids)
        starts = range(0, len(ids) - prompts_per_step + 1, prompts_per_step)
        batches += [ids[start : start + prompts_per_step] for start in starts]
    return batches[:total_steps]
'''
PROGRAM_JUDGE = (
    "In this Run the Judge is a program that checks written responses. It cannot rate a question, and answers "
    "`unavailable` for a dimension that it does not know."
)
MODEL_JUDGE = "In this Run the Judge is a language model, which reads any rubric. Each different request is billed."


class CurriculumContract(Contract):
    name = "curriculum"

    def guide(self, config: RunConfig) -> str:
        return Template((files(__package__) / "guide.md").read_text(encoding="utf-8")).substitute(
            steps=config.grpo.steps,
            size=config.grpo.prompts_per_step,
            group_size=config.grpo.group_size,
            timeout_s=f"{config.scoring.sandbox.timeout_s:g}",
            features=features_guide("a number that stands for its answer") + "\n" if config.data.features else "",
            judge=PROGRAM_JUDGE if config.scoring.judge.model == BUILTIN else MODEL_JUDGE,
        )

    def baseline(self) -> str:
        return SHUFFLED

    def bind(self, source: str, bench: Bench) -> Binding:
        # One fixed shuffle would hide the luck of the draw from the baseline's seed noise, and so from every interval.
        if source == SHUFFLED:
            return GrpoBinding()
        config, pool = bench.config, bench.pool
        with bench.judge() as judge:
            arguments = (inventory(pool), config.grpo.steps, config.grpo.prompts_per_step, judge_callback(judge))
            batches = call_strategy(source, config, FUNCTION, *arguments)
        return GrpoBinding(schedule=admit_schedule(batches, pool.tokens, config.grpo))

    def realize(self, binding: Binding, bench: Bench, recorded: Sequence[Group]) -> Realization:
        schedule = _schedule(binding)
        report = describe_schedule(schedule, bench.pool) if schedule else "Each training seed shuffles the pool."
        return Realization(report=report, fingerprint=binding.digest())

    def evidence(self, binding: Binding, bench: Bench, training: Training) -> Sequence[Table]:
        return schedule_tables(_schedule(binding), bench.pool, training)


def _schedule(binding: Binding) -> Schedule | None:
    assert isinstance(binding, GrpoBinding)
    return binding.schedule
