"""Starts the interpreter that will confine itself, with nothing of this process in it."""

import json
import os
import site
import subprocess
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from importlib.util import find_spec
from pathlib import Path

from ade.errors import AdeError
from ade.records.recipe import SandboxSettings
from ade.sandbox.child import STARTUP_MODULES, Setup
from ade.sandbox.isolation import SANDBOX_EXEC, isolation

PERMITTED_PACKAGES = ("numpy",)
# torch, what it imports as it loads or on first use, and the format that tensors cross the pipe in.
TENSOR_PACKAGES = ("torch", "torchgen", "typing_extensions", "tqdm", "sympy", "mpmath", "safetensors")
ENVIRONMENT = {
    "PYTHONHASHSEED": "0",
    "LC_ALL": "C",
    "TZ": "UTC",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "VECLIB_MAXIMUM_THREADS": "1",
}
# No site-packages, no working folder on the path, no bytecode written, no buffering of prints.
PYTHON_FLAGS = ("-S", "-P", "-B", "-u", "-X", "utf8")
BOOTSTRAP = """
import json, sys
standard_path = sys.path[:]
sys.path += sys.argv[2:]
from ade.sandbox.{module} import main
main(json.loads(sys.argv[1]), standard_path)
"""


def launch(settings: SandboxSettings, tensors: bool = False) -> subprocess.Popen[bytes]:
    return _spawn(confining_command(settings, "child", tensors))


def confining_command(
    settings: SandboxSettings,
    module: str,
    tensors: bool = False,
    macos_rules: str = "",
    imports: Sequence[str] | None = None,
) -> list[str]:
    """Runs `main` of that module of this package, with what it needs to confine itself.

    With `imports`, it may use every installed library but ADE, and loads those at once.
    """
    system = isolation()
    if not system.complete and not settings.unsafe:
        raise AdeError(
            f"This system cannot isolate untrusted code: {'; '.join(system.missing)}. "
            "Fix that, or pass --unsafe-no-sandbox to let it run with your own access to files and the network."
        )
    packages = _locate(PERMITTED_PACKAGES + (TENSOR_PACKAGES if tensors else ()))
    # A wheel keeps the shared libraries that it brings in a folder beside the package.
    readable = [path for folder in packages.values() for path in (folder, folder.with_suffix(".libs"))]
    startup = _locate(STARTUP_MODULES)
    hidden = _installed_code(startup["ade"])
    libraries = [] if imports is None else _library_folders()
    setup = Setup(
        parent_pid=os.getpid(),
        memory_mb=settings.memory_mb,
        mechanisms=list(system.mechanisms),
        packages={name: str(folder) for name, folder in packages.items()},
        readable=[str(path) for path in readable],
        hidden=[str(path) for path in hidden],
        tensors=tensors,
        libraries=list(map(str, libraries)),
        warm=list(imports or ()),
    )
    import_path = dict.fromkeys(str(path.parent) for path in startup.values())
    command = [sys.executable, *PYTHON_FLAGS, "-c", BOOTSTRAP.format(module=module), json.dumps(setup), *import_path]
    if "sandbox-exec" in system.mechanisms:
        command = [
            str(SANDBOX_EXEC),
            "-p",
            macos_profile([*readable, *libraries], hidden, startup["ade"]) + macos_rules,
            *command,
        ]
    return command


def _locate(names: tuple[str, ...]) -> dict[str, Path]:
    """The folder of each installed package, or the file of a lone module, without importing it."""
    found = {}
    for name in names:
        spec = find_spec(name)
        if spec and spec.origin:
            file = Path(spec.origin)
            found[name] = (file.parent if spec.submodule_search_locations else file).resolve()
    return found


def _library_folders() -> list[Path]:
    """Also the user's own, and those that this environment borrows from another."""
    folders = (Path(each).resolve() for each in sys.path)
    return [
        each for each in dict.fromkeys(folders) if each.name in ("site-packages", "dist-packages") and each.is_dir()
    ]


def _installed_code(ade_folder: Path) -> list[Path]:
    """Folders that may lie among the interpreter's own files, and are no part of it."""
    folders = site.getsitepackages([sys.prefix, sys.base_prefix])
    return [*(Path(folder).resolve() for folder in folders), ade_folder]


def macos_profile(readable: list[Path], hidden: list[Path], ade_folder: Path) -> str:
    """For `sandbox-exec`, where the last rule that matches wins. It binds before Python starts, unlike Landlock."""

    def paths(kind: str, *folders: Path) -> str:
        return " ".join(f"({kind} {json.dumps(str(folder), ensure_ascii=False)})" for folder in folders)

    interpreter = Path(sys.base_prefix).resolve()
    # Homebrew's Python links to libraries in the folders of other formulae.
    homebrew = [folder for folder in interpreter.parents if folder.name == "Cellar"]
    system_libraries = [Path("/usr/lib"), Path("/System/Library"), *homebrew]
    startup_files = [
        Path(sys.prefix, "pyvenv.cfg").resolve(),
        ade_folder.parent,
        ade_folder,
        ade_folder / "__init__.py",
    ]
    executable = Path(sys.executable)
    return f"""
        (version 1)
        (deny default)
        (import "system.sb")
        (deny network*)
        (deny mach-lookup)
        (allow sysctl-read file-read-metadata)
        (allow signal (target self))
        (allow process-exec {paths("subpath", interpreter)} {paths("literal", executable, executable.resolve())})
        (allow file-read-data file-map-executable {paths("subpath", interpreter, *system_libraries)})
        (deny file-read-data {paths("subpath", *hidden)})
        (allow file-read-data file-map-executable {paths("subpath", *readable, ade_folder / "sandbox")})
        (allow file-read-data {paths("literal", *startup_files, executable.resolve())})
    """


def _spawn(command: list[str]) -> subprocess.Popen[bytes]:
    """Linux kills the child when the thread that started it ends, so it gets a thread that lasts as long as it does."""
    environment = dict(ENVIRONMENT)
    if "LD_LIBRARY_PATH" in os.environ:  # Some interpreters need it to start; the child then drops it.
        environment["LD_LIBRARY_PATH"] = os.environ["LD_LIBRARY_PATH"]
    started: Future[subprocess.Popen[bytes]] = Future()

    def keep() -> None:
        pipe = subprocess.PIPE
        try:
            process = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=pipe, env=environment, cwd="/", start_new_session=True
            )
        except OSError as error:
            started.set_exception(AdeError(f"The sandbox could not start: {error}."))
            return
        started.set_result(process)
        process.wait()

    threading.Thread(target=keep, name="ade-sandbox", daemon=True).start()
    return started.result()
