"""Building a Run's configuration from layers: the task's profile, then a file, then flags and `--set`."""

import json
import re
import tomllib
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast, get_args

import yaml
from pydantic import BaseModel, JsonValue, ValidationError

from ade.data.readers.sources import from_anywhere
from ade.errors import InputError, unknown
from ade.orchestrator.agent_settings import list_prices
from ade.orchestrator.kinds import kind_of, kind_of_task
from ade.orchestrator.setting_rules import idle_settings
from ade.records.config import BUILTIN, RunConfig
from ade.records.episodes import GYM, SERVED, file_and_class
from ade.records.recipe import LORA_RATE_FACTOR, Grpo, Sft
from ade.tasks.task import PACKAGED_MODELS, Profile, Task

Values = Mapping[str, JsonValue]
PROFILE_FOR_OWN_MODEL = "small"


class _Strict(yaml.SafeLoader):
    """PyYAML keeps the last of two equal keys, and drops the first in silence."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value in seen:
                raise yaml.YAMLError(f"line {key.start_mark.line + 1} repeats the key `{key.value}`")
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


@dataclass(frozen=True)
class Layer:
    origin: str
    """Where the values came from, for error messages."""
    values: Values

    @classmethod
    def of_key(cls, origin: str, key: str, value: JsonValue) -> "Layer":
        # A model's name may hold dots of its own.
        of_a_model = re.fullmatch(r'(llm)\.(prices|models)\."?(.+?)"?\.([a-z_]+)', key)
        first, *rest = of_a_model.groups() if of_a_model else key.split(".")
        for part in reversed(rest):
            value = {part: value}
        return cls(origin, {first: value})

    @classmethod
    def of_assignment(cls, assignment: str) -> "Layer":
        key, equals, text = assignment.partition("=")
        if not equals or not key:
            raise InputError(f"--set {assignment} has no value. Write it as KEY=VALUE, such as grpo.steps=10.")
        try:
            value = json.loads(text)
        except ValueError:
            value = text
        if dict(config_keys()).get(key) in (str, str | None) and value is not None and not isinstance(value, str):
            value = text
        return cls.of_key(f"--set {assignment}", key, value)

    @classmethod
    def of_file(cls, path: Path) -> "Layer":
        if path.suffix.lower() not in (".toml", ".yaml", ".yml"):
            raise InputError(f"{path} is not a configuration file. Give one that ends in .toml, .yaml or .yml.")
        text = read_text(path)
        try:
            values = tomllib.loads(text) if path.suffix.lower() == ".toml" else yaml.load(text, _Strict)
        except (tomllib.TOMLDecodeError, yaml.YAMLError, RecursionError) as error:
            raise InputError(f"{path} cannot be parsed: {' '.join(str(error).split())}. Mend that line.") from error
        if not isinstance(values, dict | None):
            raise InputError(f"{path} must hold keys and values, such as `plans: 3`.")
        return cls(str(path), values or {})


def read_text(path: Path) -> str:
    """A file that a person wrote, as their editor saved it."""
    try:
        content = path.read_bytes()
        return content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig").replace(
            "\r\n", "\n"
        )
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path.") from error
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}, is not UTF-8. Save the file as UTF-8.") from error


def config_keys(model: type[BaseModel] = RunConfig, prefix: str = "") -> Iterator[tuple[str, object]]:
    """Every dotted key, with its type."""
    for name, field in model.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from config_keys(field.annotation, f"{prefix}{name}.")
        else:
            yield prefix + name, field.annotation


def configure(task: Task, layers: Sequence[Layer]) -> RunConfig:
    given = _given(layers)
    profile = str(given.get("profile") or _default_profile(task, given))
    if profile not in task.profiles:
        raise InputError(unknown("profile", profile, task.profiles))
    if given.get("task", task.name) != task.name:
        raise InputError(f"The configuration is for the task {given['task']!r}. Remove that key, or change --task.")
    if given.get("task_file"):
        raise InputError("`task_file` is set by ADE. Remove that key, and give the file as --task.")
    named: dict[str, object] = {"task": task.name, "task_file": task.file, "profile": profile}
    config = _validated({**_over_the_profile(task.profiles[profile], given), **named}, layers)
    (kind_of(config) if config.compare.arms else kind_of_task(task, profile)).check(task, config)
    _refuse_idle(task, config, layers, task.profiles[profile].settings)
    return _completed(config)


def reconfigure(config: RunConfig, layers: Sequence[Layer], task: Task | None) -> RunConfig:
    """A stored configuration with some keys changed, as it will be read back."""
    before = config.model_dump(mode="json")
    changed = _validated(merged(before, _given(layers)), layers)
    if task:
        _refuse_idle(task, changed, layers, before)
    return RunConfig.model_validate_json(_completed(changed).model_dump_json())


def refuse_conflicts(layers: Sequence[Layer]) -> None:
    """Flags override a file, but of two flags for one key neither is the obvious one to drop."""
    seen: dict[str, tuple[JsonValue, str]] = {}
    for layer in layers:
        for key, value in leaves(layer.values):
            first, origin = seen.setdefault(key, (value, layer.origin))
            if first is not value and first != value:
                raise InputError(f"Both {origin} and {layer.origin} set `{key}`. Leave out one of them.")


def acts(task: Task, layer: Layer) -> Layer:
    """The layer without the sections of the method that this task does not train by."""
    idle = kind_of_task(task).unused_sections(task)
    return Layer(layer.origin, {key: value for key, value in layer.values.items() if key not in idle})


def _given(layers: Sequence[Layer]) -> Values:
    given: Values = {}
    numbers = {key for key, kind in config_keys() if {kind, *get_args(kind)} & {int, float}}
    for layer in layers:
        for key, value in leaves(layer.values):
            if key in numbers and isinstance(value, bool):
                raise InputError(f"{layer.origin}: {key} takes a number, not {str(value).lower()}.")
        given = merged(given, _with_its_file(layer.values))
    return given


def leaves(values: Values, prefix: str = "") -> Iterator[tuple[str, JsonValue]]:
    for name, value in values.items():
        if isinstance(value, dict):
            yield from leaves(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def _validated(values: Mapping[str, object], layers: Sequence[Layer]) -> RunConfig:
    try:
        return RunConfig.model_validate(values)
    except ValidationError as error:
        faults = (
            _explain([str(part) for part in each["loc"]], each["type"], each["msg"], layers) for each in error.errors()
        )
        raise InputError("\n".join(faults)) from error


def _refuse_idle(task: Task, config: RunConfig, layers: Sequence[Layer], before: Values) -> None:
    """A value that the key has anyway changes nothing, wherever it is given."""
    unchanged = dict(leaves(merged(RunConfig(task="-", profile="-", model="-").model_dump(mode="json"), before)))
    rules = list(idle_settings(task, config))
    for layer in layers:
        for key, value in leaves(layer.values):
            for keys, why in rules:
                if value != unchanged.get(key) and any(f"{key}.".startswith(f"{each}.") for each in keys):
                    raise InputError(f"{layer.origin}: `{key}` would do nothing here: {why}.")


def _over_the_profile(profile: Profile, given: Values) -> dict[str, JsonValue]:
    own_data = any(map(dict(leaves(given)).get, ("data.train", "scoring.environment.name")))
    if _holds(given, ["scoring", "grader", "source"]) and not _holds(given, ["scoring", "grader", "kind"]):
        given = merged({"scoring": {"grader": {"kind": "custom"}}}, given)
    values = merged(profile.for_own_data if own_data and profile.for_own_data else profile.settings, given)
    for method, recipe in (("grpo", Grpo()), ("sft", Sft())):
        section = values.get(method)
        if isinstance(section, dict) and section.get("lora_rank") and not _holds(given, [method, "learning_rate"]):
            usual = cast("float", section.get("learning_rate", recipe.learning_rate))
            values[method] = {**section, "learning_rate": float(f"{LORA_RATE_FACTOR * usual:g}")}
    if dict(leaves(given)).get("scoring.environment.name"):
        chosen = [*cast("list[str]", values.get("automatic", [])), "scoring.grader.kind", "scoring.judge.arithmetic"]
        values["automatic"] = [*dict.fromkeys(chosen)]
    if isinstance(automatic := values.get("automatic"), list):
        values["automatic"] = [key for key in automatic if not _holds(given, str(key).split("."))]
    return values


def _with_its_file(given: Values) -> Values:
    """For each layer, so that a later name never keeps an earlier source."""
    named = dict(leaves(given))
    name = named.get("scoring.environment.name")
    if not isinstance(name, str) or named.get("scoring.environment.source"):
        return given
    file, _ = file_and_class(name)
    if not file.endswith(".py") and not name.startswith((GYM, *SERVED)):
        raise InputError(f"{name!r} is no environment. Give FILE.py, a server's http:// address, or {GYM}NAME.")
    source = None if name.startswith((GYM, *SERVED)) else read_text(Path(file))
    return merged(given, {"scoring": {"environment": {"source": source}}})


def _completed(config: RunConfig) -> RunConfig:
    """With absolute paths, for a resume from another folder, and with all that a job's Judge needs."""

    def absolute(name: str | None) -> str | None:
        return str(Path(name).resolve()) if name and name not in PACKAGED_MODELS and Path(name).exists() else name

    def file(name: str | None) -> str | None:
        return name and from_anywhere(name)

    values = config.model_dump()
    values["model"], values["memory_from"] = absolute(config.model), absolute(config.memory_from)
    data = config.data
    values["data"] |= {"train": file(data.train), "val": file(data.val), "test": list(map(file, data.test))}
    research = config.research
    values["research"] |= {"demonstrations": file(research.demonstrations), "reference": absolute(research.reference)}
    script = config.script
    values["script"] |= {"folder": absolute(script.folder), "readable": list(map(absolute, script.readable))}
    if command := config.research.evaluator:
        values["research"]["evaluator"]["folder"] = absolute(command.folder)
    if (data.val or config.research.evaluator) and not data.train:
        values["research"]["default_recipe"] = False  # It has no problems to train on.
    values["llm"]["prices"] |= {spec: price.model_dump() for spec, price in list_prices(config).items()}
    if config.scoring.judge.model != BUILTIN:
        values["scoring"]["judge"]["llm"] = values["llm"]
    return RunConfig.model_validate(values)


def _default_profile(task: Task, given: Values) -> str:
    """The first profile's recipe suits its packaged model only."""
    own_model = "model" in given and str(given["model"]) not in PACKAGED_MODELS
    return PROFILE_FOR_OWN_MODEL if own_model and PROFILE_FOR_OWN_MODEL in task.profiles else next(iter(task.profiles))


def merged(under: Values, over: Values) -> dict[str, JsonValue]:
    values = dict(under)
    for key, value in over.items():
        below = values.get(key)
        values[key] = merged(below, value) if isinstance(below, dict) and isinstance(value, dict) else value
    return values


def _explain(path: list[str], kind: str, message: str, layers: Sequence[Layer]) -> str:
    origin = next((layer.origin for layer in reversed(layers) if _holds(layer.values, path)), "The configuration")
    key = ".".join(path)
    if kind != "extra_forbidden":
        return f"{origin}: {key + ': ' if key else ''}{message.removeprefix('Value error, ')}."
    if elsewhere := [known for known, _ in config_keys() if known.endswith(f".{path[-1]}")]:
        return f"{origin}: Unknown key {key!r}. Did you mean {elsewhere[0]!r}?"
    return f"{origin}: {unknown('key', key, ('.'.join([*path[:-1], name]) for name in _keys_under(path[:-1])))}"


def _keys_under(path: Sequence[str]) -> list[str]:
    """Also in a section that is optional, or in a list or a table of sections."""
    section: type[BaseModel] = RunConfig
    for part in path:
        if field := section.model_fields.get(part):
            kinds = (field.annotation, *get_args(field.annotation))
            section = next((each for each in kinds if isinstance(each, type) and issubclass(each, BaseModel)), section)
    return list(section.model_fields)


def _holds(values: JsonValue | Values, path: Sequence[str]) -> bool:
    if not path or not isinstance(values, Mapping):
        return True
    return path[0] in values and _holds(values[path[0]], path[1:])
