"""The `curriculum-math` preset of `curriculum`."""

from dataclasses import replace

from ade.tasks.general import CURRICULUM
from ade.tasks.math_profiles import MATH_PROFILES
from ade.tasks.paper.profiles import grpo_profiles

CURRICULUM_MATH = replace(
    CURRICULUM,
    name="curriculum-math",
    description="Choose the problems of each GRPO step, to raise accuracy on math problems.",
    profiles=MATH_PROFILES | grpo_profiles("curriculum-math"),
)
