"""A dry run's folder: the configuration, and each process that a job would start as a shell script."""

import shlex
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from ade.engine.engines import launches
from ade.errors import InputError
from ade.records.base import Record
from ade.records.config import RunConfig
from ade.records.engines import Launch
from ade.records.jobs import Job

CONFIG_FILE = "config.json"
MARK_FILE = ".dry-run"


class Command(Record):
    job: str
    script: Path
    launch: Launch


def write_dry_run(config: RunConfig, jobs: Mapping[str, Job], folder: Path) -> tuple[Command, ...]:
    """Takes the place of an earlier dry run, and of nothing else."""
    commands = tuple(
        Command(job=name, script=folder / name / f"{number}-{_slug(launch.name)}.sh", launch=launch)
        for name, job in jobs.items()
        for number, launch in enumerate(launches(config.compute, job, folder / name), 1)
    )
    if (folder / MARK_FILE).exists():
        _remove_earlier(folder)
    elif folder.exists():
        raise InputError(f"{folder} exists, and is no dry run's. Give another --out.")
    files = {folder / CONFIG_FILE: config.public().model_dump_json(indent=2) + "\n"}
    for command in commands:
        files |= command.launch.files | {command.script: _script(command.launch)}
    files[folder / MARK_FILE] = "".join(f"{path.relative_to(folder)}\n" for path in files)
    for path, text in reversed(files.items()):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    return commands


def _remove_earlier(folder: Path) -> None:
    """The mark lists what ADE wrote. Whatever else the folder holds is the user's."""
    for name in (folder / MARK_FILE).read_text(encoding="utf-8").splitlines():
        if (path := (folder / name).resolve()).is_relative_to(folder) and path.is_file():
            path.unlink()
            for parent in path.relative_to(folder).parents[:-1]:
                with suppress(OSError):
                    (folder / parent).rmdir()


def _slug(name: str) -> str:
    return "-".join("".join(each if each.isalnum() else " " for each in name.lower()).split())


def _script(launch: Launch) -> str:
    lines = [f"# {launch.name}, as ADE would start it. Seeds, ports and paths differ from job to job."]
    lines += [f"# ADE first writes {path.name}: {what}" for path, what in launch.inputs.items()]
    lines.append(f"cd {shlex.quote(str(launch.log.parent))}")
    lines += [f"export {name}={shlex.quote(value)}" for name, value in launch.variables.items()]
    command = shlex.quote(launch.command[0])
    for before, word in zip(launch.command, launch.command[1:], strict=False):
        starts_a_line = not before.startswith("-") and (word.startswith("--") or "=" in word)
        command += (" \\\n    " if starts_a_line else " ") + shlex.quote(word)
    return "\n".join([*lines, command, ""])
