"""The settings for a Run on the user's own data, which leave most of the recipe to `defaults.py`."""

from pydantic import JsonValue

from ade.records.bindings import MethodName
from ade.records.recipe import GraderKind
from ade.tasks import defaults, grader_choice
from ade.tasks.task import Profile
from ade.tasks.testbed import tickets

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SEEDS = 3


def own_data_settings(method: MethodName, features: bool, grader: GraderKind | None = None) -> dict[str, JsonValue]:
    """Without a `grader`, the reference answers choose one."""
    scoring: JsonValue = {"grader": {"kind": grader}} if grader else {}
    return {
        "model": SMALL_MODEL,
        "automatic": [*defaults.KEYS[method], *([] if grader else [grader_choice.KEY]), defaults.ARITHMETIC],
        "scoring": scoring,
        "data": {"features": features},
        "sft": {"batch_size": 16, "patience": None},
        # Scoring each checkpoint would cost as much as training, and pick by noise among a few.
        "evaluation": {"pick_samples": 0},
        "baseline": {"seeds": SEEDS},
        "confirm": {"seeds": SEEDS},
    }


def general_profiles(method: MethodName, features: bool) -> dict[str, Profile]:
    """A Run needs `--train`. The generated tickets stand in for it where a task or a strategy is only checked."""
    settings = own_data_settings(method, features)
    return {"auto": Profile(settings, tickets.problem_sets, tickets.pool, needs_own_data=True)}
