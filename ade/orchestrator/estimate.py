"""`--dry-run`: what a Run would ask of its models, and the bill, with nothing called, trained or written."""

from ade.harness.methods import method_of
from ade.llm.client import is_model
from ade.orchestrator.casting import check_casting, check_playbook, frozen_prompts
from ade.records.base import Record
from ade.records.config import ROLES, Role, RunConfig, Spender
from ade.records.llm import Usage
from ade.tasks.run_data import run_data
from ade.tasks.task import Task

# For one Trial on `tiny`, rounded from the Run that docs/agents.md describes.
PER_TRIAL: dict[Role, Usage] = {
    "coordinator": Usage(input=8_400, cached_input=6_300, output=750),
    "builder": Usage(input=7_800, cached_input=3_000, output=1_300),
    "analyzer": Usage(input=17_300, cached_input=14_800, output=2_600),
    "review_worker": Usage(input=17_200, output=1_300),
    "reviewer": Usage(input=8_800, cached_input=9_100, output=800),
    "plan_summarizer": Usage(input=3_500, cached_input=900, output=450),
    "run_summarizer": Usage(input=2_700, cached_input=2_100, output=400),
}
SAMPLE_BEHIND_PER_TRIAL = 32
JUDGE_TOKENS_AROUND_A_RESPONSE = 100
"""A response's share of the rubric and the markers in a batched request."""
JUDGE_TOKENS_OF_SCORES = 30


class Line(Record):
    role: Spender
    model: str
    usage: Usage
    usd: float | None


class Estimate(Record):
    trials: int
    trainings: int
    lines: tuple[Line, ...]
    usd: float | None
    """None unless every model has a price."""
    notes: tuple[str, ...]


def estimate(task: Task, config: RunConfig) -> Estimate:
    check_casting(config)
    check_playbook(task, config)
    frozen_prompts(config)
    notes: list[str] = []
    sets = run_data(task, config, notes)
    trials = config.lanes * config.plans * config.trials_per_plan
    fresh = (config.confirm.seeds or 0) if config.confirm.enabled else 0
    reviewed = config.review.sample or len(sets.in_loop) * config.evaluation.score_samples
    times: dict[Role, float] = dict.fromkeys(ROLES, trials) | {
        "coordinator": config.lanes * config.plans,
        # The baseline is analyzed too, and the Run is audited at its end.
        "analyzer": trials + 1,
        "review_worker": (trials + 1) * reviewed / SAMPLE_BEHIND_PER_TRIAL,
        "reviewer": trials + 1,
    }
    lines = [_line(config, role, config.agents.of(role), PER_TRIAL[role], times[role]) for role in ROLES]

    judged = method_of(task).judged(config, sets.training, trials, fresh)
    each = Usage(input=judged.tokens_each + JUDGE_TOKENS_AROUND_A_RESPONSE, output=JUDGE_TOKENS_OF_SCORES)
    lines.append(_line(config, "judge", config.scoring.judge.model, each, judged.requests))

    billed = tuple(line for line in lines if is_model(line.model))
    prices = [line.usd for line in billed if line.usd is not None]
    return Estimate(
        trials=trials,
        trainings=trials + fresh + max(config.baseline.seeds, fresh),
        lines=billed,
        usd=sum(prices) if len(prices) == len(billed) else None,
        notes=tuple(notes),
    )


def _line(config: RunConfig, role: Spender, model: str, each: Usage, times: float) -> Line:
    usage = Usage.model_validate({kind: round(count * times) for kind, count in each})
    price = config.llm.prices.get(model)
    return Line(role=role, model=model, usage=usage, usd=price.cost(usage) if price else None)
