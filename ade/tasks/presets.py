"""The `-math` and `-code` tasks: presets of the general ones, with test beds and the paper's profiles."""

from dataclasses import replace

from ade.data.testbed import (
    CODE_MAX_TOKENS,
    CODE_SFT,
    MATH_MAX_TOKENS,
    MATH_RECIPE,
    MATH_SFT,
    SELECT_SIZE,
    SMALL_SELECT_SIZE,
    SMALL_SFT,
    arithmetic,
    coding,
    pools,
    word_problems,
)
from ade.tasks.defaults import BUDGET_KEYS
from ade.tasks.general import ALGORITHM, CURRICULUM, REWARD, SEEDS, SELECTION, SMALL_MODEL, own_data_settings
from ade.tasks.paper_profiles import code_selection_profiles, grpo_profiles, math_selection_profiles
from ade.tasks.selection.playbook import CODE_MOVES, GENERAL_MOVES, MATH_MOVES, selection_playbook
from ade.tasks.task import Profile

TINY_GRPO = Profile(
    settings={
        "model": "tiny-math",
        "max_tokens": MATH_MAX_TOKENS,
        "grpo": MATH_RECIPE.model_dump(mode="json"),
        **SEEDS,
        # A model this small cannot use a second thread, but a second job can use the second core.
        "compute": {"device": "cpu", "workers": 2, "threads": 1},
    },
    problems=arithmetic.problem_sets,
)

SMALL_GRPO = Profile(
    settings={
        "model": SMALL_MODEL,
        "max_tokens": word_problems.MAX_TOKENS,
        "prompt": word_problems.PROMPTING.model_dump(mode="json"),
        "grpo": {"steps": 8, "prompts_per_step": 8, "group_size": 8, "learning_rate": 1e-5, "checkpoint_every": 4},
        "data": {"split_limit": 64},
        "automatic": [*BUDGET_KEYS],
        **SEEDS,
        "evaluation": {"in_loop_samples": 2, "held_out_samples": 2},
    },
    problems=word_problems.problem_sets,
    for_own_data=own_data_settings("grpo", features=False, grader="math"),
)

MATH_PROFILES = {"tiny": TINY_GRPO, "small": SMALL_GRPO}


REWARD_MATH = replace(
    REWARD,
    name="reward-math",
    description="Design the reward that GRPO trains on, to raise accuracy on math problems.",
    profiles=MATH_PROFILES | grpo_profiles("reward-math"),
)


CURRICULUM_MATH = replace(
    CURRICULUM,
    name="curriculum-math",
    description="Choose the problems of each GRPO step, to raise accuracy on math problems.",
    profiles=MATH_PROFILES | grpo_profiles("curriculum-math"),
)


ALGORITHM_MATH = replace(
    ALGORITHM,
    name="algorithm-math",
    description="Design the advantages or the loss that replace GRPO's, to raise accuracy on math problems.",
    profiles=MATH_PROFILES,
)


TINY_MATH_POOL = Profile(
    settings={
        "model": "tiny-math",
        "max_tokens": MATH_MAX_TOKENS,
        "sft": MATH_SFT.model_dump(mode="json"),
        "selection": {"size": SELECT_SIZE},
        # With a third sample, Pass would come too near 100 to rank by.
        "evaluation": {"in_loop_samples": 2, "held_out_samples": 2},
        **SEEDS,
        "compute": {"device": "cpu", "workers": 2, "threads": 1},
    },
    problems=arithmetic.problem_sets,
    trajectories=pools.math_pool,
)

SMALL_MATH_POOL = Profile(
    settings={
        "model": SMALL_MODEL,
        "max_tokens": word_problems.MAX_TOKENS,
        "prompt": word_problems.PROMPTING.model_dump(mode="json"),
        "sft": SMALL_SFT.model_dump(mode="json"),
        "selection": {"size": SMALL_SELECT_SIZE},
        "data": {"split_limit": 64},
        "automatic": [*BUDGET_KEYS],
        **SEEDS,
        "evaluation": {"in_loop_samples": 2, "held_out_samples": 2},
    },
    problems=word_problems.problem_sets,
    trajectories=pools.word_pool,
    for_own_data=own_data_settings("sft", features=True, grader="math"),
)

SELECTION_MATH = replace(
    SELECTION,
    name="selection-math",
    description="Choose the trajectories that SFT trains on, to raise accuracy on math problems.",
    profiles={"tiny": TINY_MATH_POOL, "small": SMALL_MATH_POOL, **math_selection_profiles("selection-math")},
    order=("pass", "average"),
    playbook=selection_playbook((*MATH_MOVES, *GENERAL_MOVES)),
)


TINY_CODE_POOL = Profile(
    settings={
        "model": "tiny-code",
        "max_tokens": CODE_MAX_TOKENS,
        "scoring": {"grader": {"kind": "code"}, "judge": {"arithmetic": False}},
        "sft": CODE_SFT.model_dump(mode="json"),
        "selection": {"size": SELECT_SIZE},
        # With a second sample, the baseline's Pass is above 90, too near 100 to rank by.
        "evaluation": {"in_loop_samples": 1, "held_out_samples": 1},
        **SEEDS,
        "compute": {"device": "cpu", "workers": 2, "threads": 1},
    },
    problems=coding.TINY_CODE.problem_sets,
    trajectories=pools.code_pool,
)

SMALL_CODE_POOL = Profile(
    settings={
        "model": SMALL_MODEL,
        "max_tokens": coding.SMALL_MAX_TOKENS,
        "prompt": coding.SMALL_PROMPTING.model_dump(mode="json"),
        "scoring": {"grader": {"kind": "code"}, "judge": {"arithmetic": False}},
        "sft": SMALL_SFT.model_dump(mode="json"),
        "selection": {"size": SMALL_SELECT_SIZE},
        "data": {"split_limit": 64},
        "automatic": [*BUDGET_KEYS],
        **SEEDS,
        "evaluation": {"in_loop_samples": 2, "held_out_samples": 2},
    },
    problems=coding.SMALL_CODE.problem_sets,
    trajectories=pools.small_code_pool,
    for_own_data=own_data_settings("sft", features=True, grader="code"),
)

SELECTION_CODE = replace(
    SELECTION,
    name="selection-code",
    description="Choose the trajectories that SFT trains on, to raise the share of Python functions that pass tests.",
    profiles={"tiny": TINY_CODE_POOL, "small": SMALL_CODE_POOL, **code_selection_profiles("selection-code")},
    order=("pass", "average"),
    playbook=selection_playbook((*CODE_MOVES, *GENERAL_MOVES)),
)
