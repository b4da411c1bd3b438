"""The `selection-code` preset of `selection`."""

from dataclasses import replace

from ade.tasks.general import SELECTION
from ade.tasks.own_data import SMALL_MODEL, own_data_settings
from ade.tasks.paper.profiles import code_selection_profiles
from ade.tasks.selection.playbook import CODE_MOVES, GENERAL_MOVES, selection_playbook
from ade.tasks.task import Profile
from ade.tasks.testbed import CODE_MAX_TOKENS, CODE_SFT, SELECT_SIZE, SMALL_SELECT_SIZE, SMALL_SFT, coding, pools

TINY = Profile(
    settings={
        "model": "tiny-code",
        "max_tokens": CODE_MAX_TOKENS,
        "scoring": {"grader": {"kind": "code"}, "judge": {"arithmetic": False}},
        "sft": CODE_SFT.model_dump(mode="json"),
        "selection": {"size": SELECT_SIZE},
        # With a second sample, the baseline's Pass is above 90, too near 100 to rank by.
        "evaluation": {"in_loop_samples": 1, "held_out_samples": 1},
        "baseline": {"seeds": 5},
        "confirm": {"seeds": 5},
        "compute": {"device": "cpu", "workers": 2, "threads": 1},
    },
    problems=coding.TINY_CODE.problem_sets,
    trajectories=pools.code_pool,
)

SMALL = Profile(
    settings={
        "model": SMALL_MODEL,
        "max_tokens": coding.SMALL_MAX_TOKENS,
        "prompt": coding.SMALL_PROMPTING.model_dump(mode="json"),
        "scoring": {"grader": {"kind": "code"}, "judge": {"arithmetic": False}},
        "sft": SMALL_SFT.model_dump(mode="json"),
        "selection": {"size": SMALL_SELECT_SIZE},
        "data": {"split_limit": 64},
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
    profiles={"tiny": TINY, "small": SMALL, **code_selection_profiles("selection-code")},
    order=("pass", "average"),
    playbook=selection_playbook((*CODE_MOVES, *GENERAL_MOVES)),
)
