"""The `reward-math` preset of `reward`."""

from dataclasses import replace

from ade.tasks.general import REWARD
from ade.tasks.math_profiles import MATH_PROFILES
from ade.tasks.paper.profiles import grpo_profiles

REWARD_MATH = replace(
    REWARD,
    name="reward-math",
    description="Design the reward that GRPO trains on, to raise accuracy on math problems.",
    profiles=MATH_PROFILES | grpo_profiles("reward-math"),
)
