"""The `posttrain` task: open research. Its contract admits the reward that a GRPO experiment may bring."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from pydantic import JsonValue

from ade.data.testbed import MATH_SFT, SMALL_SFT, pools
from ade.records.problems import ProblemSets
from ade.tasks.defaults import INSTRUCTIONS
from ade.tasks.presets import SMALL_GRPO, TINY_GRPO
from ade.tasks.reward.contract import RewardContract
from ade.tasks.task import Profile, Task

GOAL = "Raise the model's score on the evaluator as far as the budget allows."
OPEN: dict[str, JsonValue] = {
    "automatic": [],
    "baseline": {"seeds": 1},
    "confirm": {"seeds": 4},
    "agents": {"max_turns": 40},
}
_SMALL: dict[str, JsonValue] = {
    **SMALL_GRPO.settings,
    **OPEN,
    "goal": GOAL,
    "sft": SMALL_SFT.model_dump(mode="json"),
    "research": {"samples": 1024, "experiments": 8, "workers": 4},
}


def _unsolved(problems: Callable[[], ProblemSets]) -> ProblemSets:
    """A test bed's own solutions are flawless, and would leave nothing to find out."""
    sets = problems()
    return replace(sets, train=tuple(each.model_copy(update={"solution": None}) for each in sets.train))


def _none_of_its_own() -> ProblemSets:
    return ProblemSets((), (), {})


POSTTRAIN = Task(
    name="posttrain",
    description="Open research: agents choose data, method and starting checkpoint, and return the best honest model.",
    contract=RewardContract(),
    profiles={
        "tiny": Profile(
            settings={
                **TINY_GRPO.settings,
                **OPEN,
                "goal": GOAL,
                "sft": MATH_SFT.model_dump(mode="json"),
                "research": {"default_recipe": True, "embedding_model": None},
            },
            problems=partial(_unsolved, TINY_GRPO.problems),
            trajectories=pools.math_pool,
        ),
        "small": Profile(
            settings=_SMALL,
            problems=partial(_unsolved, SMALL_GRPO.problems),
            trajectories=pools.word_pool,
            for_own_data={
                **_SMALL,
                "prompt": {"template": f"{INSTRUCTIONS['math']}\n\n{{problem}}"},
                "max_tokens": 256,
            },
        ),
        "paper": Profile(
            settings={
                **OPEN,
                "goal": GOAL,
                "model": "Qwen/Qwen3-4B-Base",
                "max_tokens": 8192,
                "prompt": {"max_tokens": 4096},
                "sft": {"batch_size": 32, "learning_rate": 1e-5, "max_tokens": 8192, "micro_batch_tokens": 8192},
                "grpo": {"prompts_per_step": 32, "group_size": 8, "learning_rate": 1e-6, "micro_batch_tokens": 8192},
                "confirm": {"seeds": None},
                "limits": {"max_time_s": 12 * 3600},
                "compute": {"device": "cuda", "engine": {"sampler": "vllm"}},
                # Time is the budget here, so these are set where it runs out first.
                "research": {
                    "samples": 5_000_000,
                    "experiments": 100,
                    "workers": 40,
                    "reviews": 20,
                    "staged_share": 0.05,
                    "reference": "Qwen/Qwen3-4B",
                },
            },
            problems=_none_of_its_own,
        ),
    },
)
