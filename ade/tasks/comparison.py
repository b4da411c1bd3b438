"""What `ade compare` takes for a task where it is given none: the user's held-out sets, and no way to train."""

from ade.records.arms import NO_MODEL
from ade.records.problems import ProblemSets
from ade.tasks.grader_checks import KEY
from ade.tasks.script.contract import ScriptContract
from ade.tasks.task import Profile, Task

COMPARISON = Task(
    name="compare",
    description="Say whether each arm is really better than the first.",
    contract=ScriptContract(),
    profiles={"auto": Profile({"model": NO_MODEL, "automatic": [KEY]}, lambda: ProblemSets((), (), {}))},
)
