"""The settings that ADE chooses from the user's data and model. Only a key in `config.automatic` is ever chosen."""

import math
import os
import random
import sys
from collections.abc import Iterator, Sequence

import psutil
from pydantic import JsonValue

from ade.data.labels import label_fields, labeller, object_fields
from ade.engine.external.gpus import on_gpu
from ade.hub import most_parameters
from ade.records.config import Choice, RunConfig
from ade.records.episodes import GYM
from ade.records.jobs import MeasureResult
from ade.records.problems import Problem
from ade.records.recipe import LORA_RATE_FACTOR, GraderKind, MethodName
from ade.scoring.graders.registry import training_target
from ade.tasks.pools import TrainingData
from ade.tasks.task import locate_model

PROMPT_KEYS = ["prompt.template", "prompt.examples", "prompt.stop", "max_tokens"]
COMPUTE_KEYS = ["compute.workers", "compute.threads"]
EVALUATION_KEYS = ["evaluation.temperature", "evaluation.in_loop_samples", "evaluation.held_out_samples"]
BUDGET_KEYS = ["baseline.seeds", "search.replications", "search.pilot", "confirm.seeds", "confirm.controls"]
"""Pre-flight chooses these, once it has timed a training."""
KEYS: dict[MethodName, list[str]] = {
    "grpo": [
        *PROMPT_KEYS,
        *EVALUATION_KEYS,
        "grpo.steps",
        "grpo.prompts_per_step",
        "grpo.learning_rate",
        *COMPUTE_KEYS,
    ],
    "sft": [*PROMPT_KEYS, *EVALUATION_KEYS, "selection.size", "sft.epochs", "sft.learning_rate", *COMPUTE_KEYS],
}

ARITHMETIC = "scoring.judge.arithmetic"

SHORT_ANSWERS: tuple[GraderKind, ...] = ("exact", "json", "choice")
"""One answer is right, and no reasoning leads to it, so the likeliest reply is the one to score."""
INSTRUCTIONS: dict[GraderKind, str] = {
    "math": r"Solve the problem step by step, and end with the final answer in \boxed{}.",
    "code": "Reply with the whole solution in one fenced Python block.",
    "choice": "Reply with the letter of the right choice, in the form `Answer: X`.",
}
MOST_LABELS_LISTED = 30
MOST_KEYS_LISTED = 20
EXAMPLES = 3
LONGEST_EXAMPLE = 400

ROWS_A_LABEL = 5
SUBSET_ON_A_CPU, SUBSET_ON_A_GPU = 256, 2048
LEAST_CHOICE = 3
"""The pool is at least this many times the subset, or every selection would be much the same."""
FEWEST_SFT_UPDATES, FEWEST_EPOCHS, MOST_EPOCHS = 36, 3, 8
FEWEST_STEPS, STEPS_ON_A_CPU, STEPS_ON_A_GPU = 8, 16, 200

REFERENCE_PARAMETERS = 135e6
RATES: dict[MethodName, tuple[float, float]] = {"grpo": (1e-5, 1e-4), "sft": (3e-4, 1e-3)}
"""Where the sweep starts at that size, and the most for a smaller model. It falls with the root of the size."""
ROOM_TO_REASON, ROOM_TO_ACT, ROOM_TO_THINK = 256, 512, 1024
FEWEST_TOKENS = 8
SLACK: dict[GraderKind, int] = {"exact": 2, "json": 12, "choice": 12}
"""Tokens beyond the longest answer, for a fence or a few words around it where the grader allows those."""
BYTES_TO_TRAIN_A_PARAMETER = 32


def data_choices(config: RunConfig, method: MethodName, data: TrainingData) -> list[Choice]:
    grader, answers = config.scoring.grader.kind, data.answers
    found = [*_prompt(config, method, data), *_evaluation(config), *_compute(config)]
    if grader != "math":
        found.append(Choice(key=ARITHMETIC, value=False, reason="this is no math task"))
    label = labeller(answers, grader)
    labels = len(set(map(label, answers))) if label else 0
    found += _sft(config, len(data.trajectories), labels) if method == "sft" else _grpo(config, len(data.problems))
    return _open(config, found)


def model_choices(config: RunConfig, method: MethodName, data: TrainingData, model: MeasureResult) -> list[Choice]:
    """`model` has measured the `targets`, and the prompts that will be asked."""
    start, most = RATES[method]
    factor = LORA_RATE_FACTOR if getattr(config, method).lora_rank else 1
    rate = float(f"{factor * min(start * math.sqrt(REFERENCE_PARAMETERS / model.shape.parameters), most):.0e}")
    found = [
        _length(config, method, model),
        Choice(key=f"{method}.learning_rate", value=rate, reason="where the sweep starts, for a model of this size"),
    ]
    if not model.has_chat_template:
        found += _for_a_base_model(config, [each.response for each in data.targets(config.scoring.grader.kind)])
    return _open(config, found)


def _open(config: RunConfig, choices: Sequence[Choice]) -> list[Choice]:
    return [choice for choice in choices if choice.key in config.automatic]


def _prompt(config: RunConfig, method: MethodName, data: TrainingData) -> Iterator[Choice]:
    grader = config.scoring.grader.kind
    # In the user's turn, because some chat templates take no system prompt.
    if config.prompt.system is None and (instruction := _instruction(config, method, data.answers)):
        template = instruction.replace("{problem}", "{ problem}") + "\n\n{problem}"
        yield Choice(key="prompt.template", value=template, reason="to ask for what the grader reads")
    is_one_turn = method == "grpo" and not config.prompt.tools  # Or the examples would show that no call is needed.
    if is_one_turn and grader in (*SHORT_ANSWERS, "custom") and (examples := _examples(config, data.problems)):
        yield Choice(key="prompt.examples", value=examples, reason="training rows, to show the form of a reply")


def _instruction(config: RunConfig, method: MethodName, answers: Sequence[str]) -> str | None:
    grader = config.scoring.grader.kind
    if (config.scoring.environment.name or "").startswith(GYM):
        return "End with your final answer between <answer> and </answer>."
    if grader == "exact":
        label = labeller(answers, grader)
        labels = sorted({str(label(answer)) for answer in answers}) if label else []
        if 0 < len(labels) <= MOST_LABELS_LISTED:
            return f"Reply with exactly one of these labels, and nothing else: {', '.join(labels)}."
        return f"Reply with the {config.data.columns.get('answer', 'label' if labels else 'answer')} alone."
    if grader == "json":
        keys = list(dict.fromkeys(".".join(path) for answer in answers for path in object_fields(answer)))
        parts = ["Reply with one JSON object, and nothing else."]
        parts += [f"Its keys are {', '.join(keys)}."] if len(keys) <= MOST_KEYS_LISTED else []
        few = {path: values for path, values in label_fields(answers).items() if len(values) <= MOST_LABELS_LISTED}
        return " ".join(parts + [f"{'.'.join(path)} is one of: {', '.join(values)}." for path, values in few.items()])
    # A pool of worked responses teaches its own form, which an instruction could only contradict.
    return INSTRUCTIONS.get(grader) if method == "grpo" or grader == "choice" else None


def _examples(config: RunConfig, problems: Sequence[Problem]) -> JsonValue:
    """Short rows with different answers."""
    grader = config.scoring.grader.kind
    label = labeller([each.answer for each in problems], grader) or str
    examples: dict[str | None, JsonValue] = {}
    for problem in random.Random(config.seed).sample(problems, len(problems)):
        target = training_target(problem, grader)
        if target and len(problem.text + target) <= LONGEST_EXAMPLE and len(examples) < EXAMPLES:
            examples.setdefault(label(problem.answer), {"problem": problem.text, "solution": target})
    return list(examples.values())


def _evaluation(config: RunConfig) -> Iterator[Choice]:
    evaluation, samples = config.evaluation, ("in_loop_samples", "held_out_samples")
    wants_several = any(f"evaluation.{key}" not in config.automatic and getattr(evaluation, key) > 1 for key in samples)
    greedy = evaluation.temperature == 0
    if "evaluation.temperature" in config.automatic and config.scoring.grader.kind in SHORT_ANSWERS:
        greedy = not wants_several and not evaluation.set_samples
        yield from [Choice(key="evaluation.temperature", value=0, reason="one short reply is right")] * greedy
    reason = "greedy replies do not vary" if greedy else "replies are sampled"
    yield from (Choice(key=f"evaluation.{key}", value=1 if greedy else 2, reason=reason) for key in samples)


def _compute(config: RunConfig) -> Iterator[Choice]:
    """On a CPU, two jobs on half the cores each do half as much again as one on all of them."""
    compute, cores = config.compute, len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    both_open = set(COMPUTE_KEYS) <= set(config.automatic)
    if both_open and cores > 1 and compute.executor == "local" and not on_gpu(compute):
        parameters = most_parameters(locate_model(config.model))
        if parameters and 2 * parameters * BYTES_TO_TRAIN_A_PARAMETER < psutil.virtual_memory().total / 2:
            yield Choice(key="compute.workers", value=2, reason="two trainings fit in half of the memory")
            yield Choice(key="compute.threads", value=cores // 2, reason=f"half of the {cores} cores")


def _sft(config: RunConfig, pool: int, labels: int) -> Iterator[Choice]:
    size = config.selection.size
    if "selection.size" in config.automatic:
        usual = SUBSET_ON_A_GPU if on_gpu(config.compute) else SUBSET_ON_A_CPU
        size, reason = usual, f"the usual on a {'GPU' if on_gpu(config.compute) else 'CPU'}"
        if ROWS_A_LABEL * labels > size:
            size, reason = ROWS_A_LABEL * labels, f"{ROWS_A_LABEL} rows for each of {labels} labels"
        if pool // LEAST_CHOICE < size:
            size, reason = max(pool // LEAST_CHOICE, 1), f"a third of the pool's {pool:,} rows"
        yield Choice(key="selection.size", value=size, reason=reason)
    updates = math.ceil(size / config.sft.batch_size)
    epochs = min(max(math.ceil(FEWEST_SFT_UPDATES / updates), FEWEST_EPOCHS), MOST_EPOCHS)
    yield Choice(key="sft.epochs", value=epochs, reason=f"{epochs * updates} updates")


def _grpo(config: RunConfig, pool: int) -> Iterator[Choice]:
    gpu, size = on_gpu(config.compute), config.grpo.prompts_per_step
    where = "GPU" if gpu else "CPU"
    if "grpo.prompts_per_step" in config.automatic:
        size = min(32 if gpu else 8, pool)
        yield Choice(key="grpo.prompts_per_step", value=size, reason=f"the usual on a {where}")
    one_pass, most = math.ceil(pool / size), STEPS_ON_A_GPU if gpu else STEPS_ON_A_CPU
    reason = f"the most on a {where}" if one_pass > most else f"enough to see all {pool:,} problems"
    yield Choice(key="grpo.steps", value=min(max(one_pass, FEWEST_STEPS), most), reason=reason)


def _length(config: RunConfig, method: MethodName, model: MeasureResult) -> Choice:
    grader, lengths = config.scoring.grader.kind, sorted(model.reply_tokens)
    if config.prompt.tools:
        room, reason = ROOM_TO_ACT, "room for several calls and their results"
    elif not lengths:
        room, reason = ROOM_TO_REASON, "there is no reference to go by"
    elif grader in SHORT_ANSWERS:
        room, reason = lengths[-1] + SLACK[grader], f"the longest answer has {lengths[-1]} tokens"
    else:
        usual = lengths[math.ceil(0.99 * len(lengths)) - 1]
        room, reason = math.ceil(1.5 * usual) + 8, f"99% of the references have at most {usual} tokens"
        if method == "grpo" and grader != "custom" and room < ROOM_TO_REASON:
            room, reason = ROOM_TO_REASON, "room to reason"
    if config.thinking_budget or (model.thinks and method == "grpo"):
        room, reason = room + (config.thinking_budget or ROOM_TO_THINK), f"{reason}, and the model thinks first"
    left = (model.context_tokens or math.inf) - max(model.prompt_tokens, default=0)
    if FEWEST_TOKENS <= left < room:
        room, reason = int(left), "all that the model's context leaves"
    return Choice(key="max_tokens", value=room, reason=reason)


def _for_a_base_model(config: RunConfig, replies: Sequence[str]) -> Iterator[Choice]:
    template = config.prompt.template.replace("{problem}", "Question: {problem}\nAnswer:")
    reason = "the model has no chat template"
    yield Choice(key="prompt.template", value=template, reason=reason)
    one_line = config.scoring.grader.kind in SHORT_ANSWERS and not any("\n" in reply for reply in replies)
    if one_line and "verl" not in config.compute.engine.names:
        yield Choice(key="prompt.stop", value=["\n"], reason=f"{reason}, and each answer is one line")
