"""The four general tasks, for the user's own data. The `-math` and `-code` tasks are presets of these."""

from ade.tasks.algorithm.contract import AlgorithmContract
from ade.tasks.algorithm.playbook import ALGORITHM_PLAYBOOK
from ade.tasks.curriculum.contract import CurriculumContract
from ade.tasks.curriculum.playbook import CURRICULUM_PLAYBOOK
from ade.tasks.own_data import general_profiles
from ade.tasks.reward.contract import RewardContract
from ade.tasks.reward.playbook import REWARD_PLAYBOOK
from ade.tasks.selection.contract import SelectionContract
from ade.tasks.selection.playbook import SELECTION_PLAYBOOK
from ade.tasks.task import Task

REWARD = Task(
    name="reward",
    description="Design the reward that GRPO trains on, to raise the score on the user's problems.",
    contract=RewardContract(),
    profiles=general_profiles("grpo", features=False),
    playbook=REWARD_PLAYBOOK,
)
CURRICULUM = Task(
    name="curriculum",
    description="Choose the problems of each GRPO step, to raise the score on the user's problems.",
    contract=CurriculumContract(),
    profiles=general_profiles("grpo", features=True),
    playbook=CURRICULUM_PLAYBOOK,
)
SELECTION = Task(
    name="selection",
    description="Choose the rows that SFT trains on, to raise the score on the user's problems.",
    contract=SelectionContract(),
    profiles=general_profiles("sft", features=True),
    playbook=SELECTION_PLAYBOOK,
)
ALGORITHM = Task(
    name="algorithm",
    description="Design the advantages or the loss that replace GRPO's, to raise the score on the user's problems.",
    contract=AlgorithmContract(),
    profiles=general_profiles("grpo", features=False),
    playbook=ALGORITHM_PLAYBOOK,
)
