"""This machine's GPUs, and leases on them that every ADE process respects. Nothing here loads CUDA.

A lease is a lock on a folder named for the GPU, so the kernel ends it when its holder dies.
"""

import fcntl
import os
import re
import subprocess
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from ade.errors import InputError
from ade.records.compute import Compute

LOCKS = Path("/tmp")  # Not TMPDIR, on which two shells or two users may disagree.
LISTING_TIMEOUT_S = 60
_LISTED = re.compile(r"^\s*(?:GPU (?P<index>\d+):|MIG) (?P<model>.*?) \(UUID: (?P<uuid>[\w/-]+)\)", re.MULTILINE)


@dataclass(frozen=True)
class Gpu:
    name: str
    """As CUDA_VISIBLE_DEVICES takes it: the index in the order of the PCI bus, or the UUID of a MIG slice."""
    uuid: str
    model: str


def visible_gpus() -> list[Gpu]:
    """As CUDA reads CUDA_VISIBLE_DEVICES: indices or beginnings of UUIDs, up to the first that names no GPU."""
    try:
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, timeout=LISTING_TIMEOUT_S).stdout
    except OSError:
        return []
    except subprocess.TimeoutExpired:
        raise InputError("`nvidia-smi -L` does not answer. Mend the driver, or set compute.device to cpu.") from None
    present = [Gpu(row["index"] or row["uuid"], row["uuid"], row["model"]) for row in _LISTED.finditer(listing)]
    wanted = os.environ.get("CUDA_VISIBLE_DEVICES")
    if wanted is None:
        return [gpu for gpu in present if gpu.name.isdigit()]
    chosen: list[Gpu] = []
    for word in map(str.strip, wanted.split(",")):
        named = [gpu for gpu in present if word and (gpu.name == word or gpu.uuid.startswith(word))]
        if len(named) != 1 or named[0] in chosen:
            break
        chosen += named
    return chosen


def usable_gpus(compute: Compute) -> list[Gpu]:
    """None where jobs run on the CPU. Raises `InputError` if one job could not run here even on an idle machine."""
    if compute.nodes > 1:
        raise InputError(
            f"Each job is to be spread over {compute.nodes} machines (compute.nodes). Add --executor ray, or set "
            "compute.nodes to 1 and compute.gpus to what this machine has."
        )
    gpus = [] if compute.device == "cpu" else visible_gpus()
    if len(gpus) < compute.gpus and (gpus or compute.device == "cuda"):
        limit = os.environ.get("CUDA_VISIBLE_DEVICES")
        source = "`nvidia-smi -L` lists" if limit is None else f"CUDA_VISIBLE_DEVICES={limit} leaves"
        cure = "Lower compute.gpus" if gpus else "Set compute.device to cpu, take a smaller --profile"
        raise InputError(
            f"Too few GPUs: each job needs {compute.gpus}, and {source} {len(gpus)} on this machine. "
            f"{cure}, or use a cluster with --executor ray."
        )
    return gpus


def lease_gpus(compute: Compute, held: ExitStack) -> list[Sequence[Gpu]]:
    """The GPUs of as many workers as there is room for, until `held` closes."""
    gpus = usable_gpus(compute)
    if not gpus:
        return [()] * compute.workers
    leases: list[Sequence[Gpu]] = []
    for place in range(compute.jobs_per_gpu):  # Every GPU gets one job before any gets a second.
        untried = list(gpus)
        while untried and len(leases) < compute.workers:
            with ExitStack() as locks:
                taken: list[Gpu] = []
                while untried and len(taken) < compute.gpus:
                    if _take(gpu := untried.pop(0), place, compute.jobs_per_gpu > 1, locks):
                        taken.append(gpu)
                if len(taken) == compute.gpus:
                    leases.append(taken)
                    held.enter_context(locks.pop_all())
    if not leases:
        raise InputError(
            f"Too few GPUs are free: each job needs {compute.gpus} of the {len(gpus)} here, and another Run holds "
            "them. Wait for it, or let both Runs share GPUs with compute.jobs_per_gpu."
        )
    return leases


def environment_for(gpus: Sequence[Gpu]) -> dict[str, str]:
    if not gpus:
        return {}
    return {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": ",".join(gpu.name for gpu in gpus)}


def _take(gpu: Gpu, place: int, sharing: bool, held: ExitStack) -> bool:
    """Those who share a GPU lock it jointly, which keeps out a Run that does not, and each locks a place on it."""
    name = "ade-" + gpu.uuid.replace("/", "-")
    with ExitStack() as locks, suppress(BlockingIOError):
        _lock(LOCKS / name, fcntl.LOCK_SH if sharing else fcntl.LOCK_EX, locks)
        if sharing:
            _lock(LOCKS / f"{name}.{place}", fcntl.LOCK_EX, locks)
        held.enter_context(locks.pop_all())
        return True
    return False


def _lock(folder: Path, kind: int, held: ExitStack) -> None:
    """A folder, because any user can lock one that another made, and systemd's cleaner leaves a locked one alone."""
    with suppress(FileExistsError):
        folder.mkdir()
        folder.chmod(0o755)
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    held.callback(os.close, descriptor)
    fcntl.flock(descriptor, kind | fcntl.LOCK_NB)


def memory_of(gpu: Gpu) -> int | None:
    """In bytes. None for a MIG slice, for which nvidia-smi has no such query."""
    query = ["nvidia-smi", f"--id={gpu.uuid}", "--query-gpu=memory.total", "--format=csv,noheader,nounits"]
    with suppress(OSError, ValueError, subprocess.TimeoutExpired):
        return int(subprocess.run(query, capture_output=True, text=True, timeout=LISTING_TIMEOUT_S).stdout) << 20
    return None
