"""One process owns a Run at a time. The lock is the kernel's, so it goes when its process does, however that ends."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from ade.errors import AdeError, command

LOCK_FILE = "owner.lock"
ASKED_FILE = ".partial-config.json"
"""What `ade run` was asked, so that a Run that is killed before its store exists can still be resumed."""
PATIENCE_S = 1.0
"""Long enough to outwait another process that only asks whether the Run is live."""


class Owned(AdeError):
    """Another process has the Run."""


@contextmanager
def owning(folder: Path) -> Iterator[None]:
    lock = FileLock(folder / LOCK_FILE)
    try:
        lock.acquire(timeout=PATIENCE_S)
    except Timeout as error:
        raise Owned(f"Another process is running {folder}. Follow it with {command('status', folder)}.") from error
    try:
        yield
    finally:
        lock.release()


def is_owned(folder: Path) -> bool:
    if not (folder / LOCK_FILE).exists():
        return False
    try:
        with FileLock(folder / LOCK_FILE, timeout=0):
            return False
    except Timeout:
        return True
    except OSError:  # A copy that cannot be written to is being run by no one.
        return False
