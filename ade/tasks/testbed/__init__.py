"""The test beds of the `tiny` and `small` profiles: generated problems, and a packaged model that half solves them."""

from pathlib import Path

from ade.records.recipe import Grpo
from ade.tasks.testbed.sets import ProblemSets

__all__ = ["MATH_MAX_TOKENS", "MATH_MODEL", "MATH_RECIPE", "ProblemSets"]

MATH_MODEL = Path(__file__).parent / "math_model"
MATH_RECIPE = Grpo(steps=20, prompts_per_step=16, group_size=8, learning_rate=1e-4, checkpoint_every=10)
MATH_MAX_TOKENS = 48
