"""Content-addressed files: blobs and checkpoints. A name is a digest, so nothing here is ever rewritten."""

import gzip
import hashlib
import os
import shutil
import tempfile
import zlib
from itertools import takewhile
from pathlib import Path

from ade.errors import AdeError
from ade.records.base import digest_of

RESTORE = "Restore it from a copy of the Run."
HEADER = b"\x1f\x8b\x08\x10\0\0\0\0\0\xff"
"""Of a gzip file with a comment and no date (RFC 1952)."""
FLAGS = 3
SEALED_HEADER_BYTES = len(HEADER) + len(digest_of("")) + 1


def write_atomically(path: Path, content: bytes | str) -> None:
    """A reader, or a crash, sees the old file or the new one and never half of either."""
    path.parent.mkdir(parents=True, exist_ok=True)
    handle, scratch = tempfile.mkstemp(dir=path.parent, prefix=".partial-")
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        Path(scratch).chmod(path.parent.stat().st_mode & 0o666)
        Path(scratch).replace(path)
    finally:
        Path(scratch).unlink(missing_ok=True)


def is_litter(name: str) -> bool:
    """What a file manager leaves in a folder that was merely looked at."""
    return name in (".DS_Store", "Thumbs.db", "desktop.ini", ".directory") or name.startswith("._")


def missing_folders(folder: Path) -> list[Path]:
    """Those that making it would make, the innermost first."""
    return list(takewhile(lambda each: not os.path.lexists(each), (folder, *folder.absolute().parents)))


def listing_of(folder: Path) -> str:
    """A line for each file, with its digest."""
    lines = []
    for path in sorted(path for path in folder.rglob("*") if path.is_file() and not is_litter(path.name)):
        with path.open("rb") as file:
            lines.append(f"{path.relative_to(folder).as_posix()} {hashlib.file_digest(file, 'sha256').hexdigest()}")
    return "\n".join(lines)


def digest_of_folder(folder: Path) -> str:
    return digest_of(listing_of(folder))


class Files:
    def __init__(self, run_folder: Path) -> None:
        self.blobs = run_folder / "blobs"
        self.checkpoints = run_folder / "checkpoints"

    def put(self, content: bytes | str) -> str:
        content = content.encode() if isinstance(content, str) else content
        digest = digest_of(content)
        if not self._path(digest).exists():
            write_atomically(self._path(digest), _sealed(gzip.compress(content, compresslevel=3)[len(HEADER) :]))
        return digest

    def get(self, digest: str) -> bytes:
        path = self._path(digest)
        try:
            packed = path.read_bytes()
            content = gzip.decompress(packed)
        except (OSError, EOFError, zlib.error) as error:
            raise AdeError(f"{path} cannot be read ({error}). {RESTORE}") from error
        repacked = packed[FLAGS : FLAGS + 1] == b"\0"  # By plain gzip, which leaves only the content to check.
        if digest_of(content) != digest or not (repacked or packed == _sealed(packed[SEALED_HEADER_BYTES:])):
            raise AdeError(f"{path} was changed after it was stored. {RESTORE}")
        return content

    def digests(self) -> list[str]:
        return sorted(path.name.removesuffix(".gz") for path in self.blobs.glob("*/*.gz"))

    def put_checkpoint(self, folder: Path) -> str:
        """Its listing is kept as the blob of the same name, so that a change can be traced to one file."""
        digest = self.put(listing_of(folder))
        target = self.checkpoints / digest
        if not target.exists():
            self.checkpoints.mkdir(exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self.checkpoints, prefix=".partial-") as scratch:
                copy = shutil.copytree(folder, Path(scratch) / digest, copy_function=_copy_durably)
                try:
                    Path(copy).rename(target)
                except OSError:
                    if not target.exists():  # Otherwise another lane has just stored the same weights.
                        raise
        return digest

    def checkpoint_digests(self) -> list[str]:
        return sorted(path.name for path in self.checkpoints.glob("[0-9a-f]*"))

    def has_checkpoint(self, digest: str) -> bool:
        return (self.checkpoints / digest).is_dir()

    def changed_in_checkpoint(self, digest: str) -> list[Path]:
        """The files that were changed, added or removed; the folder itself if its listing is lost."""
        folder = self.checkpoint(digest)
        if digest_of(listing := listing_of(folder)) == digest:
            return []
        if not self._path(digest).exists():
            return [folder]
        lines = set(listing.splitlines()) ^ set(self.get(digest).decode().splitlines())
        return sorted({folder / line.rpartition(" ")[0] for line in lines})

    def remove_checkpoint(self, digest: str) -> None:
        """It loses its name first, so a kill never leaves half of one under it."""
        if self.has_checkpoint(digest):
            shutil.rmtree((self.checkpoints / digest).rename(self.checkpoints / f".partial-{digest}"))

    def checkpoint(self, digest: str) -> Path:
        path = self.checkpoints / digest
        if not path.is_dir():
            raise AdeError(f"The checkpoint {path} is missing. {RESTORE}")
        return path

    def verified_checkpoint(self, digest: str) -> Path:
        """For any use of the weights. A score of damaged ones would pass for a result."""
        if changed := self.changed_in_checkpoint(digest):
            raise AdeError(f"{changed[0]} was changed after it was scored. {RESTORE}")
        return self.checkpoints / digest

    def remove_partial(self) -> None:
        """Clears what a killed owner was in the middle of writing."""
        for path in list(self.blobs.parent.rglob(".partial-*")):
            if path.parent.name == "inbox":  # Another process may be writing it now.
                continue
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)

    def _path(self, digest: str) -> Path:
        return self.blobs / digest[:2] / f"{digest}.gz"


def _sealed(stream: bytes) -> bytes:
    """Some bytes of a gzip file can change and leave its content the same, so the comment holds their digest."""
    return HEADER + digest_of(stream).encode() + b"\0" + stream


def _copy_durably(source: str, target: str) -> None:
    with Path(shutil.copy(source, target)).open("rb") as file:
        os.fsync(file.fileno())
