"""Content-addressed files: blobs and checkpoints. A name is a digest, so nothing here is ever rewritten."""

import gzip
import hashlib
import os
import shutil
import tempfile
import zlib
from pathlib import Path

from ade.errors import AdeError
from ade.records.base import digest_of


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


def digest_of_folder(folder: Path) -> str:
    lines = []
    for path in sorted(path for path in folder.rglob("*") if path.is_file()):
        with path.open("rb") as file:
            lines.append(f"{path.relative_to(folder).as_posix()} {hashlib.file_digest(file, 'sha256').hexdigest()}")
    return digest_of("\n".join(lines))


class Files:
    def __init__(self, run_folder: Path) -> None:
        self.blobs = run_folder / "blobs"
        self.checkpoints = run_folder / "checkpoints"

    def put(self, content: bytes | str) -> str:
        content = content.encode() if isinstance(content, str) else content
        digest = digest_of(content)
        if not self._path(digest).exists():
            write_atomically(self._path(digest), gzip.compress(content, compresslevel=3, mtime=0))
        return digest

    def get(self, digest: str) -> bytes:
        path = self._path(digest)
        try:
            content = gzip.decompress(path.read_bytes())
        except (OSError, EOFError, zlib.error) as error:
            raise AdeError(f"{path} cannot be read ({error}). Restore it from a copy of the Run.") from error
        if digest_of(content) != digest:
            raise AdeError(f"{path} was changed after it was stored. Restore it from a copy of the Run.")
        return content

    def put_checkpoint(self, folder: Path) -> str:
        digest = digest_of_folder(folder)
        target = self.checkpoints / digest
        if not target.exists():
            self.checkpoints.mkdir(exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self.checkpoints, prefix=".partial-") as scratch:
                copy = shutil.copytree(folder, Path(scratch) / digest)
                try:
                    Path(copy).rename(target)
                except OSError:
                    if not target.exists():  # Otherwise another lane has just stored the same weights.
                        raise
        return digest

    def checkpoint(self, digest: str) -> Path:
        path = self.checkpoints / digest
        if not path.is_dir():
            raise AdeError(f"The checkpoint {path} is missing. Restore it from a copy of the Run.")
        return path

    def remove_partial(self) -> None:
        """Clears what a killed owner was in the middle of writing."""
        for path in list(self.blobs.parent.rglob(".partial-*")):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)

    def _path(self, digest: str) -> Path:
        return self.blobs / digest[:2] / f"{digest}.gz"
