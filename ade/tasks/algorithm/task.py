"""The `algorithm-math` preset of `algorithm`."""

from dataclasses import replace

from ade.tasks.general import ALGORITHM
from ade.tasks.math_profiles import MATH_PROFILES

ALGORITHM_MATH = replace(
    ALGORITHM,
    name="algorithm-math",
    description="Design the advantages or the loss that replace GRPO's, to raise accuracy on math problems.",
    profiles=MATH_PROFILES,
)
