"""The profiles that the GRPO math tasks share."""

from ade.tasks.own_data import SMALL_MODEL, own_data_settings
from ade.tasks.task import Profile
from ade.tasks.testbed import MATH_MAX_TOKENS, MATH_RECIPE, arithmetic, word_problems

TINY = Profile(
    settings={
        "model": "tiny-math",
        "max_tokens": MATH_MAX_TOKENS,
        "grpo": MATH_RECIPE.model_dump(mode="json"),
        "baseline": {"seeds": 5},
        "confirm": {"seeds": 5},
        # A model this small cannot use a second thread, but a second job can use the second core.
        "compute": {"device": "cpu", "workers": 2, "threads": 1},
    },
    problems=arithmetic.problem_sets,
)

SMALL = Profile(
    settings={
        "model": SMALL_MODEL,
        "max_tokens": word_problems.MAX_TOKENS,
        "prompt": word_problems.PROMPTING.model_dump(mode="json"),
        "grpo": {"steps": 8, "prompts_per_step": 8, "group_size": 8, "learning_rate": 1e-5, "checkpoint_every": 4},
        "data": {"split_limit": 64},
        "evaluation": {"in_loop_samples": 2, "held_out_samples": 2},
    },
    problems=word_problems.problem_sets,
    for_own_data=own_data_settings("grpo", features=False, grader="math"),
)

MATH_PROFILES = {"tiny": TINY, "small": SMALL}
