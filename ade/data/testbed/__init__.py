"""The `tiny` and `small` test beds: generated problems, and packaged models that half solve them."""

from pathlib import Path

from ade.records.recipe import Grpo, Sft

MATH_MODEL = Path(__file__).parent / "math_model"
MATH_RECIPE = Grpo(steps=20, prompts_per_step=16, group_size=8, learning_rate=1e-4, checkpoint_every=10)
MATH_MAX_TOKENS = 48

CODE_MODEL = Path(__file__).parent / "code_model"
CODE_MAX_TOKENS = 40

SELECT_SIZE = 384
MATH_SFT = Sft(epochs=2, batch_size=32, learning_rate=5e-4, max_tokens=256)
CODE_SFT = Sft(epochs=2, batch_size=32, learning_rate=5e-4, max_tokens=256)
SMALL_SELECT_SIZE = 64
SMALL_SFT = Sft(epochs=2, batch_size=8, learning_rate=1e-4, max_tokens=512)

TOOLS_MODEL = Path(__file__).parent / "tools_model"
TOOLS_RECIPE = Grpo(steps=10, prompts_per_step=16, group_size=8, learning_rate=2e-4, checkpoint_every=10)
TOOLS_MAX_TOKENS = 96
