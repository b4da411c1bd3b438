"""From an environment's name to the environment."""

from importlib.resources import files
from importlib.util import find_spec

from ade.episodes.environment import Environment
from ade.episodes.sandboxed import SandboxedEnvironment
from ade.errors import InputError
from ade.records.episodes import GYM, file_and_class
from ade.records.recipe import Scoring


def open_environment(scoring: Scoring) -> Environment:
    settings = scoring.environment
    name = settings.name or ""
    if settings.is_served:
        from ade.episodes.served import ServedEnvironment  # Another trainer's Python may lack its libraries.

        return ServedEnvironment(settings)
    if not name.startswith(GYM):
        return SandboxedEnvironment(scoring, settings.source or "", *file_and_class(name))
    if not find_spec("reasoning_gym"):
        raise InputError(f"{name} needs reasoning-gym. Install it: pip install reasoning-gym.")
    source = (files(__package__) / "gym_environment.py").read_text(encoding="utf-8")
    own = settings.model_copy(update={"options": {**settings.options, "generator": name.removeprefix(GYM)}})
    return SandboxedEnvironment(scoring.model_copy(update={"environment": own}), source, name, None)
