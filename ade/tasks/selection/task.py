"""The `selection-math` preset of `selection`."""

from dataclasses import replace

from ade.tasks.general import SELECTION
from ade.tasks.own_data import SMALL_MODEL, own_data_settings
from ade.tasks.paper.profiles import math_selection_profiles
from ade.tasks.selection.playbook import GENERAL_MOVES, MATH_MOVES, selection_playbook
from ade.tasks.task import Profile
from ade.tasks.testbed import (
    MATH_MAX_TOKENS,
    MATH_SFT,
    SELECT_SIZE,
    SMALL_SELECT_SIZE,
    SMALL_SFT,
    arithmetic,
    pools,
    word_problems,
)

TINY = Profile(
    settings={
        "model": "tiny-math",
        "max_tokens": MATH_MAX_TOKENS,
        "sft": MATH_SFT.model_dump(mode="json"),
        "selection": {"size": SELECT_SIZE},
        # With a third sample, Pass would come too near 100 to rank by.
        "evaluation": {"in_loop_samples": 2, "held_out_samples": 2},
        "baseline": {"seeds": 5},
        "confirm": {"seeds": 5},
        "compute": {"device": "cpu", "workers": 2, "threads": 1},
    },
    problems=arithmetic.problem_sets,
    trajectories=pools.math_pool,
)

SMALL = Profile(
    settings={
        "model": SMALL_MODEL,
        "max_tokens": word_problems.MAX_TOKENS,
        "prompt": word_problems.PROMPTING.model_dump(mode="json"),
        "sft": SMALL_SFT.model_dump(mode="json"),
        "selection": {"size": SMALL_SELECT_SIZE},
        "data": {"split_limit": 64},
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
    profiles={"tiny": TINY, "small": SMALL, **math_selection_profiles("selection-math")},
    order=("pass", "average"),
    playbook=selection_playbook((*MATH_MOVES, *GENERAL_MOVES)),
)
