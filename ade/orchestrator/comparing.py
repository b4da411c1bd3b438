"""From `NAME=ARM` to a Run's configuration: what kind each arm is, and what it may change."""

import os
import re
from collections.abc import Mapping, Sequence
from os import PathLike, fspath
from pathlib import Path

from pydantic import JsonValue, ValidationError

from ade.data.readers.logged_samples import harness_files
from ade.engine.engines import require_ready
from ade.errors import InputError
from ade.orchestrator.configuration import Layer, configure, leaves, read_text
from ade.records.arms import NO_MODEL, ArmKind, ArmSpec
from ade.records.config import RunConfig
from ade.records.script import PLACEHOLDER
from ade.tasks.comparison import COMPARISON
from ade.tasks.registry import find_task
from ade.tasks.script.folder import placeholders_of
from ade.tasks.task import PACKAGED_MODELS, Task

GivenArm = str | PathLike[str] | Mapping[str, JsonValue]
USUAL_SEEDS = 6
MAY_VARY = (
    "model",
    "grpo",
    "sft",
    "selection",
    "prompt",
    "max_tokens",
    "thinking_budget",
    "data.train",
    "baseline.source",
    "scoring.sign_rule",
)
"""The rest decides how every arm is scored."""
HUB_ID = re.compile(r"[A-Za-z0-9][\w.-]*(/[\w.-]+)?")
FILE_SUFFIXES = {".toml", ".yaml", ".yml", ".py", ".jsonl", ".json", ".csv", ".tsv", ".parquet", ".xlsx"}


def comparison(
    given: Sequence[tuple[str, GivenArm]], task_name: str | PathLike[str] | None, layers: Sequence[Layer]
) -> tuple[Task, RunConfig]:
    if len(given) < 2:
        raise InputError("Give two arms or more, the reference first: ade compare old=ARM new=ARM.")
    names = [name.casefold() for name, _ in given]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"Two arms are named {repeated[0]}. Give each a name of its own.")
    task = find_task(task_name) if task_name else COMPARISON
    arms = [_read(name, each) for name, each in given]

    def configured(arms: Sequence[ArmSpec], *more: Layer) -> RunConfig:
        listed: JsonValue = [arm.model_dump(mode="json") for arm in arms]
        return configure(task, [*layers, *more, Layer("ade compare", {"compare": {"arms": listed}})])

    shared = configured(arms)
    _require_comparable(task, shared, arms)
    for place, (arm, (_, each)) in enumerate(zip(arms, given, strict=True)):
        if arm.kind == "settings":
            layer = Layer(f"The arm {arm.name}", each) if isinstance(each, Mapping) else Layer.of_file(Path(arm.given))
            # Or an arm that names a model would get the profile for a user's own model, with its whole recipe.
            own = configured(arms, Layer.of_key("ade compare", "profile", shared.profile), layer)
            require_ready(own, task.contract.method)
            arms[place] = arm.model_copy(update={"settings": _changes(layer, shared, own)})
    config = configured(arms)
    seeds = config.confirm.model_copy(update={"seeds": config.confirm.seeds or USUAL_SEEDS})
    return task, config.model_copy(update={"confirm": seeds})


def _read(name: str, given: GivenArm) -> ArmSpec:
    text = "" if isinstance(given, Mapping) else fspath(given)
    kind = "settings" if isinstance(given, Mapping) else _kind(name, text)
    own: dict[str, JsonValue] = {"script.command": text, "script.folder": str(Path.cwd())} if kind == "command" else {}
    path = _from_home(text)
    place = str(path.resolve()) if text and kind != "command" and path.exists() else text
    try:
        return ArmSpec(
            name=name,
            kind=kind,
            given=place,
            settings=own,
            source=read_text(Path(place)) if kind == "strategy" else None,
        )
    except ValidationError:
        raise InputError(f"{name!r} cannot name an arm. Use up to 40 letters, digits, `.`, `-` and `_`.") from None


def _from_home(text: str) -> Path:
    return Path(os.path.expanduser(text))  # noqa: PTH111  (`Path.expanduser` raises for an unknown user.)


def _kind(name: str, text: str) -> ArmKind:
    path = _from_home(text)
    # A command may be too long for a path, on which `Path.exists` raises.
    if PLACEHOLDER.search(text) or (" " in text and not os.path.exists(path)):  # noqa: PTH110
        placeholders_of(text, f"The arm {name} is no file or folder, and as a command it")
        return "command"
    if text and path.is_dir():
        is_model = any((path / each).is_file() for each in ("config.json", "adapter_config.json"))
        if not is_model and not harness_files(path):
            raise InputError(
                f"The arm {name}: {text} holds neither a model's config.json nor logged samples. Check the path."
            )
        return "model" if is_model else "samples"
    if path.is_file():
        kinds: dict[str, ArmKind] = {".toml": "settings", ".yaml": "settings", ".yml": "settings", ".py": "strategy"}
        return kinds.get(path.suffix.lower(), "samples")
    if text in PACKAGED_MODELS or (HUB_ID.fullmatch(text) and path.suffix.lower() not in FILE_SUFFIXES):
        return "model"
    raise InputError(f"The arm {name}: there is no file or folder {text!r}. Check the path.")


def _require_comparable(task: Task, config: RunConfig, arms: Sequence[ArmSpec]) -> None:
    logged = [arm.kind == "samples" for arm in arms]
    if any(logged):
        if not all(logged) or task is not COMPARISON:
            raise InputError("Logged samples were graded elsewhere, so give only such arms, and no --task.")
        return
    for arm in arms:
        if arm.kind in ("settings", "strategy") and task.contract.method == "script":
            cure = "Add --task NAME, such as reward-math. To run a script, give its command, with {seed} and {out}."
            raise InputError(f"The arm {arm.name} is for ADE's own engine. {cure}")
        used = set(PLACEHOLDER.findall(arm.given)) if arm.kind == "command" else set()
        if "model" in used and config.model == NO_MODEL:
            raise InputError(f"The arm {arm.name} takes {{model}}. Give --model.")
        if "train" in used and task is COMPARISON and not config.data.train:
            raise InputError(f"The arm {arm.name} takes {{train}}. Give --train.")
    if task is COMPARISON and not config.data.test:
        raise InputError(
            "Give --test FILE, with the problems that are to score the arms, or a --task that has its own."
        )


def _changes(layer: Layer, shared: RunConfig, own: RunConfig) -> dict[str, JsonValue]:
    """With what follows from them, such as LoRA's learning rate."""
    before, after = (dict(leaves(each.model_dump(mode="json"))) for each in (shared, own))
    named = {key for key, _ in leaves(layer.values)}
    changed = {key: value for key, value in after.items() if value != before.get(key) or key in named}
    varying = {
        key: value for key, value in changed.items() if any(f"{key}.".startswith(f"{each}.") for each in MAY_VARY)
    }
    if fixed := sorted(key for key in named - varying.keys() if after.get(key) != before.get(key)):
        raise InputError(
            f"{layer.origin}: `{fixed[0]}` must be the same for every arm. Give it with --set or --config."
        )
    return varying
