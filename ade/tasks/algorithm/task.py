"""The `algorithm-math` task."""

from ade.tasks.algorithm.contract import AlgorithmContract
from ade.tasks.algorithm.playbook import ALGORITHM_PLAYBOOK
from ade.tasks.math_profiles import MATH_PROFILES
from ade.tasks.task import Task

ALGORITHM_MATH = Task(
    name="algorithm-math",
    description="Design the advantages or the loss that replace GRPO's, to raise accuracy on math problems.",
    contract=AlgorithmContract(),
    profiles=MATH_PROFILES,
    playbook=ALGORITHM_PLAYBOOK,
)
