"""What a heavy trainer gives ADE. Its module imports without torch, so that a dry run and a check are quick."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Protocol

from ade.engine.external.environment import Environment
from ade.engine.external.process import Heartbeat
from ade.engine.external.scorer import Scorer
from ade.records.compute import Compute, Launch
from ade.records.config import RunConfig
from ade.records.jobs import GrpoJob, SftJob, TrainResult
from ade.records.recipe import MethodName

if TYPE_CHECKING:
    from ade.engine.common.language import Language


@dataclass(frozen=True)
class Training:
    """One try of one job. The workdir in `folder` is open, and is removed once there is a result."""

    folder: Path
    language: "Language"
    """The model without its weights, for a `Prompter`."""
    scorer: Scorer
    report: Heartbeat


class Trainer(Protocol):
    method: ClassVar[MethodName]
    environment: ClassVar[Environment]

    def __init__(self, compute: Compute) -> None: ...

    def refusals(self, config: RunConfig) -> list[str]:
        """What it cannot do of this configuration on any machine, each with its cure."""

    def launch(self, job: GrpoJob | SftJob, folder: Path) -> Launch:
        """What `train` runs on a first try. It needs no model, GPU or installation, and writes nothing."""

    def train(self, job: GrpoJob | SftJob, training: Training) -> TrainResult:
        """Leaves the job's record file in the folder. The scorer leaves the model."""
