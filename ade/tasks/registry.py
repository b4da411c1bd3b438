"""Finding a task by name."""

from importlib import import_module

from ade.errors import InputError, unknown
from ade.tasks.task import Task

BUILT_IN = {
    "reward-math": "ade.tasks.reward.task:REWARD_MATH",
    "curriculum-math": "ade.tasks.curriculum.task:CURRICULUM_MATH",
    "selection-math": "ade.tasks.selection.task:SELECTION_MATH",
    "selection-code": "ade.tasks.selection.code:SELECTION_CODE",
    "algorithm-math": "ade.tasks.algorithm.task:ALGORITHM_MATH",
}


def find_task(name: str) -> Task:
    if name not in BUILT_IN:
        raise InputError(unknown("task", name, BUILT_IN))
    module, _, attribute = BUILT_IN[name].partition(":")
    task: Task = getattr(import_module(module), attribute)
    return task
