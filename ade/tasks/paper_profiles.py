"""The `paper` profiles, and the `gpu` profiles that cut them down. `docs/reference/profiles.md` lists them."""

from collections.abc import Mapping

from pydantic import JsonValue

from ade.data.corpora.code_sets import CODEELO, CODEFORCES, EARLY, HUMANEVAL_PLUS, LATE
from ade.data.corpora.corpora import CODE_TRAJECTORIES, CONTESTS, MATH_PROBLEMS, MATH_TRAJECTORIES, THINK_TAGS
from ade.data.corpora.math_sets import AIME_2024, AIME_2025, HMMT, MATH_500, MATH_S
from ade.data.corpora.prepared import Prepared
from ade.tasks.task import Profile

Settings = dict[str, JsonValue]

SMALL_MODEL = "Qwen/Qwen2.5-0.5B"
BOXED = "{problem}\n\nWork step by step, and put the final answer in \\boxed{}."
THINKING = (
    "First reason inside <think> and </think>, and then give your solution. Put the final answer to a math problem in "
    "\\boxed{}, and a program in one fenced block."
)
PAPER_CONTEST_SAMPLES, GPU_CONTEST_SAMPLES = 32, 8

# A training here takes hours of many GPUs, so further seeds and controls are the user's to ask for.
ONE_SEED: Settings = {"search": {"replications": 0}, "confirm": {"controls": []}}
PAPER: Settings = {"seed": 42, "lanes": 1, "plans": 5, "require_model_judge": True, **ONE_SEED}
GPU: Settings = {**PAPER, "plans": 3, "model": SMALL_MODEL}
GRPO: Settings = {
    "steps": 100,
    "prompts_per_step": 256,
    "group_size": 8,
    "temperature": 1.0,
    "learning_rate": 5e-7,
    "weight_decay": 0.01,
    "max_grad_norm": 1.0,
    "entropy_bonus": 1e-3,
    "kl_weight": 1e-4,
    "std_floor": 0.0,
    "checkpoint_every": 4,
    "micro_batch_tokens": 16384,
}
SFT: Settings = {
    "epochs": 13,
    "batch_size": 32,
    "learning_rate": 1e-5,
    "warmup": 0.1,
    "weight_decay": 0.0,
    "max_grad_norm": 1.0,
    "max_tokens": 16384,
    "patience": 4,
    "micro_batch_tokens": 16384,
    "added_tokens": list(THINK_TAGS),
}
# A selector is handed the whole pool at once, which is about a hundred megabytes of text.
ROOMY_SANDBOX: Settings = {"memory_mb": 4096, "timeout_s": 600}


def grpo_profiles(task: str) -> dict[str, Profile]:
    data = Prepared(task, MATH_PROBLEMS, MATH_S, (MATH_500.name, *(each.name for each in CONTESTS)))
    prompt: Settings = {"template": BOXED, "max_tokens": 1024}
    gpu: Settings = {
        **GPU,
        "prompt": prompt,
        "max_tokens": 1024,
        "grpo": GRPO | {"steps": 40, "prompts_per_step": 64, "checkpoint_every": 10, "micro_batch_tokens": 4096},
        "evaluation": _evaluation(1, 3, GPU_CONTEST_SAMPLES, data),
        "compute": _one_gpu("verl"),
    }
    paper: Settings = {
        **PAPER,
        "model": SMALL_MODEL,
        "prompt": prompt,
        "max_tokens": 8192,
        "grpo": GRPO,
        "evaluation": _evaluation(1, 3, PAPER_CONTEST_SAMPLES, data) | {"max_tokens": 16384},
        # verl shares a step's 2,048 responses evenly, so any GPU set aside for scoring would cost half of them.
        "compute": _cluster("verl", nodes=2, scoring_gpus=0),
    }
    return {"gpu": Profile(gpu, data.problems, prepared=data), "paper": Profile(paper, data.problems, prepared=data)}


def math_selection_profiles(task: str) -> dict[str, Profile]:
    # A model of 0.5B solves next to none of AIME, which could then rank no Trial.
    gpu = Prepared(task, MATH_TRAJECTORIES, MATH_S, (MATH_500.name, *(each.name for each in CONTESTS)))
    paper = Prepared(task, MATH_TRAJECTORIES, AIME_2024.name, (AIME_2025.name, HMMT.name, MATH_500.name, MATH_S))
    return _selection_profiles("math", gpu, paper, _evaluation(8, 32, PAPER_CONTEST_SAMPLES, paper))


def code_selection_profiles(task: str) -> dict[str, Profile]:
    # Likewise for contest problems.
    gpu = Prepared(task, CODE_TRAJECTORIES, HUMANEVAL_PLUS.name, (EARLY, LATE))
    paper = Prepared(task, CODE_TRAJECTORIES, EARLY, (LATE, HUMANEVAL_PLUS.name, CODEFORCES.name, CODEELO.name))
    return _selection_profiles("code", gpu, paper, _evaluation(1, 3, PAPER_CONTEST_SAMPLES, paper))


def _selection_profiles(grader: str, gpu: Prepared, paper: Prepared, paper_evaluation: Settings) -> dict[str, Profile]:
    both: Settings = {"selection": {"size": 384}, "scoring": {"grader": {"kind": grader}, "sandbox": ROOMY_SANDBOX}}
    cut_down: Settings = {
        **GPU,
        **both,
        "prompt": {"system": THINKING, "max_tokens": 4096},
        "max_tokens": 6144,
        "thinking_budget": 4096,
        "sft": SFT | {"epochs": 4, "patience": None, "max_tokens": 8192, "micro_batch_tokens": 8192},
        "evaluation": _evaluation(1, 3, GPU_CONTEST_SAMPLES, gpu),
        "compute": _one_gpu("llamafactory"),
    }
    whole: Settings = {
        **PAPER,
        **both,
        "model": "Qwen/Qwen2.5-7B-Instruct",
        "prompt": {"system": THINKING, "max_tokens": 16384},
        "max_tokens": 16384,
        "thinking_budget": 8192,
        "sft": SFT,
        "evaluation": paper_evaluation,
        "compute": _cluster("llamafactory", nodes=3, scoring_gpus=4),
    }
    return {"gpu": _on_a_pool(cut_down, gpu), "paper": _on_a_pool(whole, paper)}


def _on_a_pool(settings: Mapping[str, JsonValue], data: Prepared) -> Profile:
    return Profile(settings, data.problems, data.trajectories, prepared=data)


def _evaluation(pick: int, score: int, contest: int, data: Prepared) -> Settings:
    """A contest has 30 problems, so it needs more samples than the other held-out sets."""
    contests: Settings = {each.name: contest for each in CONTESTS if each.name in data.held_out}
    return {"pick_samples": pick, "in_loop_samples": score, "held_out_samples": 3, "set_samples": contests}


def _one_gpu(engine: str) -> Settings:
    return {"device": "cuda", "gpus": 1, "engine": {"name": engine, "sampler": "vllm"}}


def _cluster(engine: str, nodes: int, scoring_gpus: int) -> Settings:
    settings: Settings = {"name": engine, "sampler": "vllm", "scoring_gpus": scoring_gpus}
    return {"device": "cuda", "executor": "ray", "gpus": 8 * nodes, "nodes": nodes, "engine": settings}
