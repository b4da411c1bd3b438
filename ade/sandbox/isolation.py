"""What this system can enforce on untrusted code."""

import sys
from functools import cache
from pathlib import Path
from typing import Literal

from ade.records.base import Record

SANDBOX_EXEC = Path("/usr/bin/sandbox-exec")

Mechanism = Literal["landlock", "seccomp", "sandbox-exec"]


class Isolation(Record):
    mechanisms: tuple[Mechanism, ...]
    caps_memory: bool
    missing: tuple[str, ...] = ()

    @property
    def complete(self) -> bool:
        """Whether code can be kept from files, the network and other processes."""
        return not self.missing

    def describe(self) -> str:
        if not self.complete:
            return f"not isolated: {'; '.join(self.missing)}"
        memory = "" if self.caps_memory else ", with no cap on memory"
        return f"isolated by {' and '.join(self.mechanisms)}{memory}"


@cache
def isolation() -> Isolation:
    system: str = sys.platform
    if system == "linux":
        return _linux_isolation()
    if system == "darwin" and SANDBOX_EXEC.exists():
        return Isolation(mechanisms=("sandbox-exec",), caps_memory=False)
    return Isolation(mechanisms=(), caps_memory=False, missing=("it needs Linux, or macOS with sandbox-exec",))


def _linux_isolation() -> Isolation:
    mechanisms: list[Mechanism] = []
    missing = []
    if _has_landlock():
        mechanisms.append("landlock")
    else:
        missing.append("Landlock is off (it needs Linux 5.13 or later, and a container that lets it through)")
    if _has_seccomp():
        mechanisms.append("seccomp")
    else:
        missing.append("seccomp is unavailable (install libseccomp 2.5 or later)")
    return Isolation(mechanisms=tuple(mechanisms), caps_memory=True, missing=tuple(missing))


def _has_landlock() -> bool:
    try:
        import landlockpy

        return landlockpy.supported()
    except (ImportError, OSError):
        return False


def _has_seccomp() -> bool:
    try:
        import pyseccomp
    except (ImportError, OSError, RuntimeError, AttributeError):  # The last two: no libseccomp, or an old one.
        return False
    return bool(pyseccomp.get_api() > 1)  # libseccomp answers 1 when the kernel does not answer at all.
