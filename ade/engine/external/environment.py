"""A heavy engine's own Python environment: building it from pinned requirements, and starting a program in it.

`gpu.txt` makes an environment that stands alone. `cpu.txt` lists only what ADE's own environment lacks or has in
another version: the rest, torch above all, is borrowed from there.
"""

import json
import os
import shlex
import shutil
import site
import subprocess
import sys
import sysconfig
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock
from platformdirs import user_data_path

from ade.caching import cache_folder
from ade.engine.external.logs import tail_of
from ade.errors import AdeError, InputError
from ade.records.base import digest_of

PACKAGE = Path(__file__).parents[2]
UNFINISHED_FILE = "ade-install-unfinished"
ASK_TIMEOUT_S = 120
ASK_VERSIONS = """
import importlib.metadata, json, sys
found = {}
for name in sys.argv[1:]:
    try:
        found[name] = importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        pass
print(json.dumps(found))
"""


@dataclass(frozen=True)
class Environment:
    name: str
    """Of the engine, and of its package."""
    version: str
    """The one that ADE's plug-ins and settings are written for."""
    requirements: Path
    """A folder with `gpu.txt`, `cpu.txt` or both; see `installing.py`."""
    gpu_packages: tuple[str, ...] = ()
    """Needed only on a GPU."""
    stubs: tuple[str, ...] = ()
    """Modules that the engine imports and never uses on text, and that have no build for ADE's torch."""

    @property
    def variable(self) -> str:
        """Names the Python of an environment that the user has made."""
        return f"ADE_{self.name.upper()}_PYTHON"

    @property
    def folder(self) -> Path:
        """Where `ade engine install` puts it."""
        home = os.environ.get("ADE_ENGINES")
        return (Path(home).expanduser().absolute() if home else user_data_path("ade") / "engines") / self.name

    @property
    def python(self) -> Path:
        own = os.environ.get(self.variable)
        return Path(own).expanduser().absolute() if own else self.folder / "bin" / "python"

    def program(self, name: str) -> str:
        return str(self.python.with_name(name))

    def variables(self) -> dict[str, str]:
        """With these, its programs find each other, and `ade` but none of ADE's libraries. Creates nothing."""
        return {
            "PATH": os.pathsep.join([str(self.python.parent), os.environ.get("PATH", os.defpath)]),
            "PYTHONPATH": str(_plug_in_folder()),
            "PYTHONUNBUFFERED": "1",
            "PYTHONSAFEPATH": "1",
        }

    def versions(self, packages: Sequence[str]) -> dict[str, str]:
        """Of those that are installed. Raises `OSError` if its Python does not run."""
        command = [str(self.python), "-I", "-c", ASK_VERSIONS, *packages]
        try:
            answer = subprocess.run(command, capture_output=True, check=True, timeout=ASK_TIMEOUT_S)
            return dict(json.loads(answer.stdout.splitlines()[-1]))
        except (subprocess.SubprocessError, ValueError, IndexError, TypeError) as error:
            raise OSError("it does not answer as Python does") from error

    def describe(self) -> str:
        """The versions that decide its results."""
        found = self.versions([self.name, "torch", "transformers", *self.gpu_packages])
        return ", ".join(f"{package} {version}" for package, version in found.items())

    def lacks(self, on_gpu: bool) -> list[str]:
        """Each fault with its cure; none if it is ready. Imports nothing of the engine, so it is quick."""
        is_own = bool(os.environ.get(self.variable))
        flag = " --cpu" if not on_gpu and self.has("cpu") and self.has("gpu") else ""
        install = f"`ade engine install {self.name}{flag}`"
        cure = f"Mend that environment, or unset {self.variable} and run {install}." if is_own else f"Run {install}."
        if not is_own and not self.python.exists():
            return [f"{self.name} is not installed. Run {install}, or set {self.variable} to a Python that has it."]
        if not is_own and (self.folder / UNFINISHED_FILE).exists():
            return [f"The installation of {self.name} in {self.folder} did not finish. {cure}"]
        wanted = [self.name, "torch", *(self.gpu_packages if on_gpu else ())]
        try:
            found = self.versions(wanted)
        except OSError as error:
            return [f"{self.python} cannot run {self.name}: {error.strerror or error}. {cure}"]
        if missing := [package for package in wanted if package not in found]:
            return [f"The environment of {self.python} lacks {' and '.join(missing)}. {cure}"]
        if found[self.name].split("+")[0] != self.version:
            return [f"{self.python} has {self.name} {found[self.name]}, and ADE needs {self.version}. {cure}"]
        if on_gpu and found["torch"].endswith("+cpu"):
            return [f"{self.python} has a torch that cannot use a GPU. {cure}"]
        return []

    def has(self, flavour: str) -> bool:
        return (self.requirements / f"{flavour}.txt").exists()


def expose_ade(folder: Path | None = None) -> None:
    """Links `ade` into a folder for another Python's path, since the folder that holds it would bring torch along."""
    folder = folder or _plug_in_folder()
    folder.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        (folder / PACKAGE.name).symlink_to(PACKAGE, target_is_directory=True)


def _plug_in_folder() -> Path:
    return cache_folder().absolute() / "plug-ins" / digest_of(str(PACKAGE))[:16]


STAMP_FILE = "ade-requirements"
LOG_FILE = "install.log"


def install(environment: Environment, cpu: bool, say: Callable[[str], None]) -> None:
    """Does nothing if the same requirements are installed. An install that fails or is killed is never used."""
    if cpu and not environment.has("cpu"):
        raise InputError(f"{environment.name} has no build for the CPU. Leave out --cpu, on a machine with a GPU.")
    cpu = cpu or not environment.has("gpu")
    folder, pins = environment.folder, environment.requirements / ("cpu.txt" if cpu else "gpu.txt")
    borrowed = site.getsitepackages() if cpu else []
    stamp = digest_of("\n".join([sys.version, *borrowed, *environment.stubs, pins.read_text()]))
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        python, stamped = folder / "bin" / "python", folder / STAMP_FILE
        if python.exists() and stamped.exists() and stamped.read_text() == stamp:
            say(f"{environment.name} {environment.version} is already in {folder}.")
            return
        _clear(environment)
        say(f"Installing {environment.name} {environment.version} into {folder}; pip writes to {LOG_FILE} there.")
        _run(environment, [sys.executable, "-m", "venv", str(folder)])
        if cpu:
            _borrow(environment, borrowed)
        options = ["--no-deps", "--no-compile"] if cpu else []
        _run(environment, [str(python), "-I", "-m", "pip", "install", *options, "--requirement", str(pins)])
        (folder / UNFINISHED_FILE).unlink()
        stamped.write_text(stamp)
    say(f"Installed {environment.name} {environment.version}.")


def _borrow(environment: Environment, borrowed: list[str]) -> None:
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(environment.folder)}))
    (packages / "borrowed-from-ade.pth").write_text("".join(f"{path}\n" for path in borrowed))
    for module in environment.stubs:
        (packages / f"{module}.py").touch()
    # ADE's own torchrun would start its processes in ADE's environment.
    torchrun, python = environment.folder / "bin" / "torchrun", environment.folder / "bin" / "python"
    torchrun.write_text(f'#!/bin/sh\nexec {shlex.quote(str(python))} -m torch.distributed.run "$@"\n')
    torchrun.chmod(0o755)


def _clear(environment: Environment) -> None:
    folder = environment.folder
    if folder.exists() and any(folder.iterdir()):
        if not any((folder / mark).exists() for mark in (STAMP_FILE, UNFINISHED_FILE)):
            raise InputError(
                f"{folder} was not made by ADE, so it is left as it is. Move it, or set {environment.variable} to "
                "its Python."
            )
        shutil.rmtree(folder)
    folder.mkdir(exist_ok=True)
    (folder / UNFINISHED_FILE).touch()


def _run(environment: Environment, command: list[str]) -> None:
    log = environment.folder / LOG_FILE
    with log.open("ab") as output:
        code = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, check=False).returncode
    if code:
        raise AdeError(f"Installing {environment.name} failed. Mend the cause and run it again. {tail_of(log)}")
