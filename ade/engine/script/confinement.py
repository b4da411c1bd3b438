"""What a script that an agent has edited may read, and the little of ADE's environment that it gets."""

import os
import sys
from pathlib import Path

from huggingface_hub import constants

from ade.caching import cache_folder
from ade.records.jobs import ScriptJob

SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/proc", "/sys")
SEARCH_PATHS = ("PYTHONPATH", "LD_LIBRARY_PATH")
PASSED = ("PATH", "LANG", "LC_", "TZ", "CUDA_", "NVIDIA_", "NCCL_", "PYTORCH_", *SEARCH_PATHS)
"""How the names of its variables begin. No key or token is among them."""


def readable(job: ScriptJob, program: Path) -> list[str]:
    """The system, the program's own installation, and models. No home, and no data set in the Hub's cache."""
    paths = [*map(Path, (*SYSTEM, *job.script.readable)), *_installation(program)]
    paths += [
        Path(each)
        for name in SEARCH_PATHS
        for each in os.environ.get(name, "").split(os.pathsep)
        if each.startswith("/")
    ]
    paths += [*Path(constants.HF_HUB_CACHE).glob("models--*"), Path(job.model)]
    return [str(path.resolve()) for path in paths if path.is_absolute() and path.exists()]


def hidden(job: ScriptJob, run: Path, scratch: Path) -> list[str]:
    """Even where they lie in something readable. ADE's own package can generate its test beds' problems."""
    paths = (*map(Path, job.hidden), run, cache_folder(), scratch.parent, Path(__file__).parents[2])
    return [str(path.resolve()) for path in paths]


def environment(home: Path) -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if name.startswith(PASSED)}
    hub = {"HF_HUB_CACHE": constants.HF_HUB_CACHE, "HF_HUB_OFFLINE": "1", "WANDB_MODE": "disabled"}
    return kept | hub | {"HOME": str(home), "TMPDIR": str(home)}


def _installation(program: Path) -> list[Path]:
    """The folder above `bin`, of the program, of what it links to, and of the Python that ADE runs in."""
    above = [each.parent.parent for each in (program, program.resolve()) if each.parent.name in ("bin", "shims")]
    prefixes = [each for each in above if each not in (Path("/"), Path.home(), Path.home() / ".local")]
    return [program, *prefixes, Path(sys.prefix), Path(sys.base_prefix)]
