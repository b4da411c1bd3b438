"""What a Run would ask of its models, and the bill."""

from dataclasses import dataclass

from ade.engine import memory
from ade.engine.external.gpus import on_gpu
from ade.engine.gpus import memory_of, visible_gpus
from ade.experiment.methods import OWN_METHODS
from ade.hub import config_at_hand, parameters_in_name
from ade.llm.client import is_model
from ade.llm.prices import list_price
from ade.records.base import Record, derive_seed
from ade.records.compute import Device, Precision
from ade.records.config import ROLES, Role, RunConfig, Spender
from ade.records.jobs import GrpoJob, Selection, SftJob
from ade.records.llm import Usage
from ade.records.problems import Problem, Trajectory
from ade.records.recipe import GrpoBinding, MethodName, SftBinding
from ade.roles.programs.named import coding_agent
from ade.tasks.contract import Pool
from ade.tasks.task import Task, locate_model

# For one Trial on `tiny`, rounded from the Run that docs/guides/agents.md describes.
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


@dataclass(frozen=True)
class Sizes:
    """All that the bill depends on of a Run's data."""

    training: int
    """Problems or trajectories."""
    tokens_each: int
    in_loop: int | None
    """None until the data is prepared."""


class Line(Record):
    role: Spender
    model: str
    usage: Usage
    usd: float | None


class Estimate(Record):
    trials: int
    trainings: int
    judged_a_trial: int
    """The most responses or problems that the Judge reads once each."""
    judged: int
    lines: tuple[Line, ...]
    usd: float | None
    """None unless every model has a price."""


def estimate(task: Task, config: RunConfig, sizes: Sizes) -> Estimate:
    budget = config.trainings()
    trials, again = budget.trials, budget.replications + budget.confirmation // 2 + budget.controls
    reviewed = (
        config.review.sample or (sizes.in_loop or 0) * config.evaluation.in_loop_samples or SAMPLE_BEHIND_PER_TRIAL
    )
    times: dict[Role, float] = dict.fromkeys(ROLES, trials) | {
        "coordinator": config.lanes * config.plans,
        # The baseline is analyzed too, and the Run is audited at its end.
        "analyzer": trials + 1,
        "review_worker": (trials + 1) * reviewed / SAMPLE_BEHIND_PER_TRIAL,
        "reviewer": trials + 1,
    }
    lines = [_line(config, role, config.agents.of(role), PER_TRIAL[role], times[role]) for role in ROLES]

    rollouts = config.grpo.steps * config.grpo.prompts_per_step * config.grpo.group_size
    # Rollouts are judged again on every further seed. A pool is judged before training, once for each Trial.
    a_trial, times_judged, tokens = {
        "rollouts": (rollouts, trials + again, sizes.tokens_each + config.max_tokens),
        "pool": (sizes.training, trials, sizes.tokens_each),
        "nothing": (0, 0, 0),
    }[task.contract.judges]
    each = Usage(input=tokens + JUDGE_TOKENS_AROUND_A_RESPONSE, output=JUDGE_TOKENS_OF_SCORES)
    lines.append(_line(config, "judge", config.scoring.judge.model, each, a_trial * times_judged))

    billed = tuple(line for line in lines if is_model(line.model) or coding_agent(line.model))
    prices = [line.usd for line in billed if line.usd is not None]
    return Estimate(
        trials=trials,
        trainings=budget.search + budget.confirmation + budget.controls,
        judged_a_trial=a_trial,
        judged=a_trial * times_judged,
        lines=billed,
        usd=sum(prices) if len(prices) == len(billed) else None,
    )


def _line(config: RunConfig, role: Spender, model: str, each: Usage, times: float) -> Line:
    usage = Usage.model_validate({kind: round(count * times) for kind, count in each})
    price = config.llm.prices.get(model)
    if not price and (agent := coding_agent(model)) and agent.model:
        price = list_price(agent.model, agent.provider)
    return Line(role=role, model=model, usage=usage, usd=price.cost(usage) if price else None)


SEED_NAME = "dry-run"
USUAL_GPU_BYTES = 80 * 10**9


def typical_training(
    config: RunConfig, method: MethodName, pool_size: int, selection: Selection
) -> tuple[GrpoJob | SftJob, Pool]:
    """With stand-ins for the data, on which no command depends."""
    names = [str(number) for number in range(max(pool_size, config.grpo.prompts_per_step, config.selection.size))]
    problems = tuple(Problem(id=name, text="", answer="") for name in names)
    pool = Pool(
        problems, dict.fromkeys(names, 0), tuple(Trajectory(id=name, problem_id=name, turns=()) for name in names)
    )
    chosen = SftBinding(trajectory_ids=tuple(names[: config.selection.size]))
    binding = chosen if method == "sft" else GrpoBinding()
    return OWN_METHODS[method].job(config, pool, binding, selection, derive_seed(config.seed, "train", SEED_NAME)), pool


class Budget(Record):
    """Of open research, whose agents decide what is trained."""

    samples: int
    experiments: int
    workers: int
    reviews: int
    seconds: float | None
    usd: float | None


def memory_forecast(config: RunConfig, job: GrpoJob | SftJob, row_tokens: int) -> tuple[str, bool] | None:
    """What a training on the local engine needs, in words, and whether it fits. Nothing is downloaded for it."""
    compute, model = config.compute, locate_model(config.model)
    described, named = config_at_hand(model), parameters_in_name(model)
    shape = memory.shape_of(described) if described else memory.typical_shape(named) if named else None
    if compute.engine.of(job.kind) != "local" or not shape:
        return None
    device, assumed = memory.cpu_device(compute), [] if described else ["the size in the model's name"]
    if on_gpu(compute):
        found = [memory_of(gpu) for gpu in visible_gpus()[:1] if compute.executor == "local"]
        assumed += [] if any(found) else [f"a GPU of {memory.gigabytes(USUAL_GPU_BYTES)}"]
        device = Device(is_gpu=True, memory_bytes=(next(iter(found), None) or USUAL_GPU_BYTES) // compute.jobs_per_gpu)
    usual: Precision = "bfloat16" if device.is_gpu else "float32"
    precision, work = usual if compute.precision == "auto" else compute.precision, memory.work_of(job, [row_tokens])
    lacking = memory.shortfall(shape, work, precision, device)
    said = lacking[0] if lacking else memory.describe(memory.plan(shape, work, precision, device))
    return f"{job.kind.upper()}: {said}" + (f" That goes by {' and '.join(assumed)}." if assumed else ""), not lacking
