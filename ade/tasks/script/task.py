"""The task, and what a Run of it must be told."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import JsonValue

from ade.data.testbed import MATH_MAX_TOKENS, arithmetic
from ade.errors import InputError
from ade.records.arms import NO_MODEL
from ade.records.config import RunConfig
from ade.records.problems import Problem, ProblemSets
from ade.tasks.general import SEEDS
from ade.tasks.grader_checks import KEY
from ade.tasks.script.contract import ScriptContract
from ade.tasks.script.folder import frozen, placeholders_of
from ade.tasks.script.playbook import SCRIPT_PLAYBOOK, require_tunable
from ade.tasks.task import Profile, Task

NEEDED = {
    "folder": "--folder DIR, which holds your script",
    "command": "--command 'python train.py --seed {seed} --out {out}'",
    "editable": "--edit FILE, for each file that agents may change",
    "time_s": "--train-time 10m, the longest that one training may take",
}
# ADE does not know which number in a script is the learning rate, nor what a placebo of an edit would be.
CONTROLS: dict[str, JsonValue] = {"seeds": 6, "controls": ["parts"]}
SCRIPT = Task(
    name="script",
    description="Edit the user's own training script, so that the model which it leaves scores higher.",
    contract=ScriptContract(),
    profiles={
        "auto": Profile(
            settings={
                **SEEDS,
                "confirm": CONTROLS,
                "model": NO_MODEL,
                "automatic": [KEY, "baseline.seeds", "search.replications", "confirm.seeds"],
            },
            problems=lambda: ProblemSets((), (), {}),
        ),
        "tiny": Profile(
            settings={
                **SEEDS,
                "confirm": CONTROLS,
                "model": "tiny-math",
                "max_tokens": MATH_MAX_TOKENS,
                "compute": {"device": "cpu", "workers": 2, "threads": 1},
            },
            problems=arithmetic.problem_sets,
        ),
    },
    playbook=SCRIPT_PLAYBOOK,
)


def require_script(config: RunConfig) -> None:
    script, data = config.script, config.data
    lacking = [flag for key, flag in NEEDED.items() if not getattr(script, key)]
    lacking += ["--model ID, the model that it starts from"] if config.model == NO_MODEL else []
    if config.profile == "auto" and not (data.train or (data.val and data.test)):
        lacking.append("--val FILE and --test FILE, or --train FILE to split them from")
    if lacking:
        raise InputError("The task script also needs " + "; ".join(lacking) + ".")
    if not Path(script.folder or "").is_dir():
        raise InputError(f"--folder {script.folder} is no folder. Check the path.")
    if "train" not in placeholders_of(script.command or "", "The command") and data.train:
        raise InputError(
            "The command has no {train}, so it would not get the rows of --train. Put that where it takes its data. "
            "If it reads a file of its own, give --val and --test in place of --train."
        )


def with_its_folder(config: RunConfig, evaluation: Sequence[Problem]) -> RunConfig:
    """With the folder as it is now, unless the Run has read it already."""
    if config.script.sources:
        return config
    script = frozen(config, evaluation)
    require_tunable(script)
    return config.model_copy(update={"script": script})
