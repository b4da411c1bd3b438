"""Results that any Run may reuse, under a hash of everything that affects them."""

import os
import shutil
import tempfile
from contextlib import suppress
from functools import cache
from itertools import accumulate
from pathlib import Path
from typing import Generic, cast

from pydantic import TypeAdapter

from ade.caching import cache_folder
from ade.memory.files import digest_of_folder
from ade.records.base import digest_of
from ade.records.jobs import BaseJob, R, Result

RESULT_FILE = "result.json"
DIGEST_FILE = "digest"
OUTPUT_FOLDER = "output"
MOST_BYTES = 20 << 30
RESULT: TypeAdapter[Result] = TypeAdapter(Result)


class CachedResult(Generic[R]):
    """The cache only ever saves time: a damaged entry is a miss, and a folder that cannot be written is ignored."""

    def __init__(self, job: BaseJob[R], model_digest: str, platform: str) -> None:
        self._entry = cache_folder() / "results" / digest_of(job.key(model_digest) + platform + _code_digest())

    def restore(self, folder: Path) -> R | None:
        output = self._entry / OUTPUT_FOLDER
        with suppress(OSError, ValueError):
            if (self._entry / DIGEST_FILE).read_text() == digest_of_folder(output):
                shutil.copytree(output, folder, dirs_exist_ok=True)
                with suppress(OSError):
                    os.utime(self._entry)
                return cast("R", RESULT.validate_json((output / RESULT_FILE).read_bytes()))
        shutil.rmtree(self._entry, ignore_errors=True)
        return None

    def keep(self, result: R, folder: Path) -> None:
        with suppress(OSError):
            self._entry.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self._entry.parent, prefix=".partial-") as scratch:
                entry = Path(scratch) / "entry"
                shutil.copytree(folder, entry / OUTPUT_FOLDER)
                (entry / OUTPUT_FOLDER / RESULT_FILE).write_text(result.model_dump_json(), encoding="utf-8")
                (entry / DIGEST_FILE).write_text(digest_of_folder(entry / OUTPUT_FOLDER))
                entry.rename(self._entry)
            _shrink(self._entry.parent)


def _shrink(results: Path) -> None:
    """Removes what was used longest ago. The newest entry stays, however large it is."""
    entries = sorted(results.glob("[!.]*"), key=lambda entry: entry.stat().st_mtime, reverse=True)
    sizes = (sum(file.stat().st_size for file in entry.rglob("*") if file.is_file()) for entry in entries)
    for entry, total in zip(entries, accumulate(sizes), strict=True):
        if total > MOST_BYTES and entry != entries[0]:
            shutil.rmtree(entry, ignore_errors=True)


@cache
def _code_digest() -> str:
    """A changed engine or grader must not be served the old one's results."""
    package = Path(__file__).parents[1]
    sources = sorted(
        path
        for part in ("engine", "episodes", "scoring", "records", "sandbox", "llm")
        for path in (package / part).rglob("*.py")
    )
    return digest_of(b"".join(path.read_bytes() for path in sources))
