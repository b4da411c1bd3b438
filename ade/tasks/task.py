"""A task: a contract, plus data, a grader, a metric order and profiles."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import JsonValue

from ade.data.corpora.prepared import Prepared
from ade.data.testbed import CODE_MODEL, MATH_MODEL, TOOLS_MODEL
from ade.records.config import TaskFile
from ade.records.problems import Metric, ProblemSets, Trajectory
from ade.tasks.contract import Contract
from ade.tasks.playbook import Playbook

PACKAGED_MODELS: Mapping[str, Path] = {"tiny-math": MATH_MODEL, "tiny-code": CODE_MODEL, "tiny-tools": TOOLS_MODEL}


def locate_model(name: str) -> str:
    """A Run stores a packaged model by name, so that it still opens where ADE is installed elsewhere."""
    return str(PACKAGED_MODELS.get(name, name))


@dataclass(frozen=True)
class Profile:
    settings: Mapping[str, JsonValue]
    """A layer of configuration, as a `--config` file would hold it."""
    problems: Callable[[], ProblemSets]
    trajectories: Callable[[], Sequence[Trajectory]] | None = None
    """The pool of a contract that trains by SFT, which leaves the training problems unused."""
    prepared: Prepared | None = field(default=None, kw_only=True)
    """The public data that those two read, which `ade prepare` must fetch first."""
    for_own_data: Mapping[str, JsonValue] | None = field(default=None, kw_only=True)
    """In place of `settings` when the user gives `--train`, if those suit only the profile's own problems."""
    needs_own_data: bool = field(default=False, kw_only=True)
    """Its problems are only for checking a task or a strategy, and no Run is made on them."""


@dataclass(frozen=True)
class Task:
    name: str
    description: str
    contract: Contract
    profiles: Mapping[str, Profile]
    """The first is the default."""
    order: tuple[Metric, Metric] = ("average", "pass")
    playbook: Playbook | None = None
    file: TaskFile | None = field(default=None, kw_only=True)
    """Set by ADE for a task that it loaded from a file, so that a Run finds it again."""
    home: Path | None = field(default=None, kw_only=True)
    reads: frozenset[Path] = field(default=frozenset(), kw_only=True)
    """Set by ADE for a task that is not built in: its folder, and the files that it read as it loaded."""
