"""Finding a task by name."""

from ade.errors import InputError, unknown
from ade.tasks.reward.task import REWARD_MATH
from ade.tasks.task import Task

TASKS = {task.name: task for task in (REWARD_MATH,)}


def find_task(name: str) -> Task:
    if name not in TASKS:
        raise InputError(unknown("task", name, TASKS))
    return TASKS[name]
