"""Running a user's command with its own environment, network and home, but out of reach of some files."""

import os
import stat
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ade.errors import AdeError
from ade.sandbox.isolation import isolation
from ade.sandbox.supervisor import Command, Supervised

KEPT_OUTPUT_BYTES = 1 << 16
POLL_S = 0.05
PRIVATE = 0o700


@dataclass(frozen=True)
class Ended:
    code: int | None
    """None if it was stopped."""
    output: str
    """The end of what it printed."""


def can_hide() -> bool:
    return "landlock" in isolation().mechanisms


@contextmanager
def fresh_folder() -> Iterator[Path]:
    """All of them lie in one folder, which is hidden, so that commands which run at once cannot read each other's."""
    shared = Path(tempfile.gettempdir()).resolve() / f"ade-commands-{os.getuid()}"
    shared.mkdir(mode=PRIVATE, exist_ok=True)
    found = shared.lstat()
    if found.st_uid != os.getuid() or not stat.S_ISDIR(found.st_mode):
        raise AdeError(f"{shared} is not a folder of yours. Remove it, or set TMPDIR to another place.")
    with tempfile.TemporaryDirectory(dir=shared, ignore_cleanup_errors=True) as root:
        for name in ("work", "tmp"):
            Path(root, name).mkdir()
        yield Path(root, "work")


def temporary_folder(folder: Path) -> Path:
    """The `TMPDIR` of the command that runs in a `fresh_folder`."""
    return folder.with_name("tmp")


def output_file(folder: Path) -> Path:
    """All that the command in a `fresh_folder` has printed."""
    return folder.with_name("output")


def run_command(
    command: Sequence[str],
    stdin: Path,
    hidden: Sequence[Path],
    timeout_s: float,
    halted: threading.Event,
    waiting: threading.Event | None = None,
    variables: Mapping[str, str] = {},
    writable: Sequence[Path] | None = None,
) -> Ended:
    """Runs it in the folder of `stdin`, a `fresh_folder`. When this returns, nothing that it started is left.

    While `waiting` is set, the command waits for ADE, and its time begins anew. With `writable`, it can change
    no other file outside its folder.
    """
    folder, root = stdin.parent, stdin.parent.parent
    hiding = [str(path.resolve()) for path in (*hidden, root.parent)] if can_hide() else None
    changed = None if writable is None else [str(path.resolve()) for path in writable]
    described = Command(
        list(command), dict(variables), str(folder), str(stdin), scratch=[str(root)], hidden=hiding, writable=changed
    )
    environment = os.environ | {"PWD": str(folder), "TMPDIR": str(temporary_folder(folder))}
    deadline = time.monotonic() + timeout_s
    with output_file(folder).open("a+b") as output:
        process = Supervised(described, output, environment)
        try:
            while (code := process.exit_code(POLL_S)) is None and not halted.is_set() and time.monotonic() < deadline:
                if waiting and waiting.is_set():
                    deadline = time.monotonic() + timeout_s
        finally:
            process.end()
        output.seek(max(output.seek(0, os.SEEK_END) - KEPT_OUTPUT_BYTES, 0))
        return Ended(code, output.read().decode(errors="replace"))
