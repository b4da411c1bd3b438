"""The general tasks, for the user's own data. They leave most of the recipe to `defaults.py`."""

from pydantic import JsonValue

from ade.data.testbed import tickets
from ade.records.recipe import GraderKind, MethodName
from ade.tasks import defaults
from ade.tasks.algorithm.contract import AlgorithmContract
from ade.tasks.algorithm.playbook import ALGORITHM_PLAYBOOK
from ade.tasks.curriculum.contract import CurriculumContract
from ade.tasks.curriculum.playbook import CURRICULUM_PLAYBOOK
from ade.tasks.grader_checks import KEY
from ade.tasks.harness.contract import HarnessContract
from ade.tasks.harness.playbook import HARNESS_PLAYBOOK
from ade.tasks.reward.contract import RewardContract
from ade.tasks.reward.playbook import REWARD_PLAYBOOK
from ade.tasks.selection.contract import SelectionContract
from ade.tasks.selection.playbook import SELECTION_PLAYBOOK
from ade.tasks.task import Profile, Task

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SEEDS: dict[str, JsonValue] = {"baseline": {"seeds": 3}, "confirm": {"seeds": 6}}


def own_data_settings(method: MethodName, features: bool, grader: GraderKind | None = None) -> dict[str, JsonValue]:
    """Without a `grader`, the reference answers choose one."""
    scoring: JsonValue = {"grader": {"kind": grader}} if grader else {}
    return {
        "model": SMALL_MODEL,
        "automatic": [*defaults.KEYS[method], *defaults.BUDGET_KEYS, *([] if grader else [KEY]), defaults.ARITHMETIC],
        "scoring": scoring,
        "data": {"features": features},
        "sft": {"batch_size": 16, "patience": None},
        # Scoring each checkpoint would cost as much as training, and pick by noise among a few.
        "evaluation": {"pick_samples": 0},
        **SEEDS,
    }


def general_profiles(method: MethodName, features: bool) -> dict[str, Profile]:
    """A Run needs `--train`. The generated tickets stand in for it where a task or a strategy is only checked."""
    settings = own_data_settings(method, features)
    return {"auto": Profile(settings, tickets.problem_sets, tickets.pool, needs_own_data=True)}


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
HARNESS = Task(
    name="harness",
    description=(
        "Design the harness that a model is trained and scored in, to raise its reward in the user's environment."
    ),
    contract=HarnessContract(),
    profiles=general_profiles("grpo", features=False),
    playbook=HARNESS_PLAYBOOK,
)
