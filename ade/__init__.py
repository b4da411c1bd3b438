"""Agentic Data Engineering: post-training research that a sceptical scientist can trust.

`run`, `compare` and `open_run` work with Runs. The rest is what a task is made of; `docs/api.md` lists them all.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ade.data.readers.evaluation_files import read_problems
    from ade.data.readers.trajectories import read_trajectories
    from ade.errors import AdeError, InputError, Paused, StrategyError
    from ade.orchestrator.checking import check_task
    from ade.orchestrator.runs import Run, compare, open_run, run
    from ade.orchestrator.watcher import Watcher
    from ade.records.config import RunConfig
    from ade.records.deliveries import MoveChoice
    from ade.records.evidence import Table
    from ade.records.jobs import Progress
    from ade.records.problems import Group, Problem, ProblemSets, Trajectory, Turn
    from ade.records.recipe import Binding, GrpoBinding, SftBinding
    from ade.records.summary import Summary
    from ade.records.verdicts import Realization
    from ade.tasks.algorithm.contract import AlgorithmContract
    from ade.tasks.contract import Bench, Contract, Pool, Training, call_strategy, judge_callback
    from ade.tasks.curriculum.contract import CurriculumContract
    from ade.tasks.harness.contract import HarnessContract
    from ade.tasks.playbook import Diagnostic, Move, Playbook
    from ade.tasks.registry import find_task
    from ade.tasks.reward.contract import RewardContract
    from ade.tasks.selection.contract import SelectionContract
    from ade.tasks.task import Profile, Task

__all__ = [
    "AdeError",
    "AlgorithmContract",
    "Bench",
    "Binding",
    "Contract",
    "CurriculumContract",
    "Diagnostic",
    "Group",
    "GrpoBinding",
    "HarnessContract",
    "InputError",
    "Move",
    "MoveChoice",
    "Paused",
    "Playbook",
    "Pool",
    "Problem",
    "ProblemSets",
    "Profile",
    "Progress",
    "Realization",
    "RewardContract",
    "Run",
    "RunConfig",
    "SelectionContract",
    "SftBinding",
    "StrategyError",
    "Summary",
    "Table",
    "Task",
    "Training",
    "Trajectory",
    "Turn",
    "Watcher",
    "call_strategy",
    "check_task",
    "compare",
    "find_task",
    "judge_callback",
    "open_run",
    "read_problems",
    "read_trajectories",
    "run",
]

# Loaded on first use, so that `ade.scoring` imports in an environment that has none of the harness's libraries.
_HOMES = {
    "ade.errors": ("AdeError", "InputError", "Paused", "StrategyError"),
    "ade.orchestrator.runs": ("Run", "compare", "open_run", "run"),
    "ade.orchestrator.checking": ("check_task",),
    "ade.orchestrator.watcher": ("Watcher",),
    "ade.records.recipe": ("Binding", "GrpoBinding", "SftBinding"),
    "ade.records.config": ("RunConfig",),
    "ade.records.deliveries": ("MoveChoice",),
    "ade.records.evidence": ("Table",),
    "ade.records.jobs": ("Progress",),
    "ade.records.problems": ("Group", "Problem", "ProblemSets", "Trajectory", "Turn"),
    "ade.records.summary": ("Summary",),
    "ade.records.verdicts": ("Realization",),
    "ade.tasks.algorithm.contract": ("AlgorithmContract",),
    "ade.tasks.contract": ("Bench", "Contract", "Pool", "Training", "call_strategy", "judge_callback"),
    "ade.tasks.curriculum.contract": ("CurriculumContract",),
    "ade.data.readers.evaluation_files": ("read_problems",),
    "ade.data.readers.trajectories": ("read_trajectories",),
    "ade.tasks.playbook": ("Diagnostic", "Move", "Playbook"),
    "ade.tasks.registry": ("find_task",),
    "ade.tasks.harness.contract": ("HarnessContract",),
    "ade.tasks.reward.contract": ("RewardContract",),
    "ade.tasks.selection.contract": ("SelectionContract",),
    "ade.tasks.task": ("Profile", "Task"),
}


def __getattr__(name: str) -> object:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(home), name)
    raise AttributeError(f"module 'ade' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
