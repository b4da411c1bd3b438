"""The kinds of Run. The orchestrator asks here, and nowhere else, which one it has."""

from typing import TYPE_CHECKING

from ade.orchestrator.kinds.comparison import Comparison
from ade.orchestrator.kinds.contract_loop import ContractLoop
from ade.orchestrator.kinds.kind import RunKind
from ade.orchestrator.kinds.open_research import OpenResearch
from ade.records.config import RunConfig

if TYPE_CHECKING:
    from ade.tasks.task import Task


def kind_of(config: RunConfig) -> RunKind:
    if config.compare.arms:
        return Comparison()
    return OpenResearch() if config.is_open else ContractLoop()


def kind_of_task(task: "Task", profile: str | None = None) -> RunKind:
    """A profile of open research brings a goal of its own. Without a name, the task's first profile."""
    settings = task.profiles[profile or next(iter(task.profiles))].settings
    return OpenResearch() if "goal" in settings else ContractLoop()
