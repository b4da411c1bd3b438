"""`ade doctor --train`: a few real updates of each kind, by the model, device and engines that a Run would use.

It needs only the engine's own dependencies, so it also starts on a GPU image that lacks the harness's.
"""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import fmean

from ade.data.testbed import arithmetic
from ade.engine import engines
from ade.engine.executors import open_executor
from ade.engine.memory import gigabytes
from ade.errors import AdeError
from ade.experiment.validity import GAP
from ade.records.compute import Compute
from ade.records.config import RunConfig
from ade.records.jobs import MODEL_FOLDER, EvalJob, Evaluation, GrpoJob, MeasureJob, Selection, SftJob, TrainResult
from ade.records.operating import Check
from ade.records.problems import Trajectory, Turn
from ade.records.recipe import Decoding, Grpo, MethodName, Prompting, Scoring, Sft
from ade.tasks.task import locate_model

UPDATES = 3
RANK = 8
RESPONSE_TOKENS = 48
COMPARED_PROBLEMS = 64
MOST_RESPONSES_APART = 0.3
"""Greedy responses part ways where two tokens nearly tie, and two samplers round differently."""


def check_training(config: RunConfig) -> Iterator[Check]:
    compute = config.compute.model_copy(update={"workers": 1})
    model = locate_model(config.model)
    checks: dict[str, Callable[[Path], str]] = {"model": partial(_loading, compute, model)}
    for method in ("grpo", "sft"):
        for rank in () if engines.mismatch(config, method) else (None, RANK):
            name = f"{method.upper()}{' with LoRA' if rank else ''}, {compute.engine.of(method)} engine"
            checks[name] = partial(_training, config, compute, _job(model, method, rank))
    if compute.engine.sampler == "vllm":
        checks["vLLM"] = partial(_sampling, compute, model)
    for name, check in checks.items():
        with tempfile.TemporaryDirectory(prefix="ade-check-") as folder:
            try:
                yield Check(name=name, ok=True, detail=check(Path(folder)))
            except AdeError as error:
                yield Check(name=name, ok=False, detail=str(error))
                if name == "model":
                    return


def _job(model: str, method: MethodName, rank: int | None) -> GrpoJob | SftJob:
    problems = arithmetic.problem_sets().train[: 4 * UPDATES]
    selection = Selection(evaluation=_greedy(2), order=("average", "pass"))
    common = {"model": model, "prompting": Prompting(), "scoring": Scoring(), "selection": selection, "seed": 0}
    if method == "sft":
        turns = [(Turn(role="user", text=each.text), Turn(role="assistant", text=each.solution)) for each in problems]
        talks = [Trajectory(id=str(number), problem_id=str(number), turns=each) for number, each in enumerate(turns)]
        return SftJob(recipe=Sft(epochs=1, batch_size=4, lora_rank=rank), trajectories=talks, **common)
    # With an entropy bonus every step has a gradient, though the model may solve none of the problems.
    recipe = Grpo(steps=UPDATES, prompts_per_step=4, group_size=4, entropy_bonus=0.01, lora_rank=rank)
    schedule = [[each.id for each in problems[step::UPDATES]] for step in range(UPDATES)]
    return GrpoJob(
        recipe=recipe, max_tokens=RESPONSE_TOKENS, problems=problems, schedule=schedule, reward_source=None, **common
    )


def _greedy(problems: int) -> Evaluation:
    decoding = Decoding(temperature=0, max_tokens=RESPONSE_TOKENS)
    return Evaluation(problems=arithmetic.problem_sets().in_loop[:problems], samples=1, decoding=decoding, seed=0)


def _loading(compute: Compute, model: str, folder: Path) -> str:
    with open_executor(compute) as executor:
        job = MeasureJob(model=model, prompting=Prompting(), problems=_greedy(4).problems)
        measured = executor.run(job, folder, lambda _: None)
    return " ".join([f"{measured.shape.parameters:,} weights, on {measured.platform}.", *measured.notes])


def _training(config: RunConfig, compute: Compute, job: GrpoJob | SftJob, folder: Path) -> str:
    """In a worker of its own, whose peak of memory is therefore this training's."""
    if refused := engines.refusals(config.model_copy(update={job.kind: job.recipe, "prompt": job.prompting}), job.kind):
        raise AdeError(" ".join(refused))
    with open_executor(compute) as executor:
        result = executor.run(job, folder, lambda _: None)
    skipped = [step.skipped for step in result.steps] + [step.skipped for step in result.sft_steps]
    if len(skipped) < UPDATES or any(skipped):
        raise AdeError(f"Of {UPDATES} updates, {skipped.count(None)} were made: {', '.join(filter(None, skipped))}.")
    gap = max((step.logprob_gap or 0.0 for step in result.steps), default=None)
    if gap and gap > GAP.red:
        raise AdeError(f"The sampler's log-probs are {gap:.3f} from the trainer's. Try compute.precision=float32.")
    if not result.checkpoints or not any((folder / MODEL_FOLDER).glob("*.safetensors")):
        raise AdeError("No checkpoint was scored and kept.")
    readings = [f"{UPDATES} updates", f"{_tokens_a_second(job, result):,.0f} response tokens a second"]
    readings += [f"peak memory {gigabytes(result.peak_bytes)}"] if result.peak_bytes else []
    return ", ".join([*readings, *([] if gap is None else [f"log-prob gap {gap:.1e}"])])


def _tokens_a_second(job: GrpoJob | SftJob, result: TrainResult) -> float:
    if isinstance(job, SftJob):
        return sum(step.tokens for step in result.sft_steps) / sum(step.seconds for step in result.sft_steps)
    responses = job.recipe.prompts_per_step * job.recipe.group_size
    return responses * sum(step.tokens for step in result.steps) / sum(step.seconds for step in result.steps)


def _sampling(compute: Compute, model: str, folder: Path) -> str:
    job = EvalJob(model=model, prompting=Prompting(), scoring=Scoring(), evaluation=_greedy(COMPARED_PROBLEMS))
    answers = []
    for sampler in ("vllm", "local"):
        engine = compute.engine.model_copy(update={"sampler": sampler})
        with open_executor(compute.model_copy(update={"engine": engine})) as executor:
            answers.append(
                [each.text[:RESPONSE_TOKENS] for each in executor.run(job, folder, lambda _: None).responses]
            )
    apart = fmean(served != local for served, local in zip(*answers, strict=True))
    reading = f"{apart:.0%} of {COMPARED_PROBLEMS} greedy responses begin otherwise than the local sampler's"
    if apart > MOST_RESPONSES_APART:
        raise AdeError(f"{reading}.")
    return reading
