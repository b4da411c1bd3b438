"""A corpus on disk: `ade prepare` writes it, and a profile reads it."""

import shutil
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from ade.caching import cache_folder
from ade.data.corpora.corpora import Built, Choices, Corpus
from ade.data.corpora.sources import Reader
from ade.errors import InputError, unknown
from ade.records.base import Record, digest_of
from ade.records.problems import Problem, ProblemSets, Trajectory

MANIFEST_FILE = "prepared.json"
TRAINING, POOL = "train", "pool"
R = TypeVar("R", bound=Record)


class NotPrepared(InputError):
    """A profile's data has yet to be fetched."""


class PreparedSet(Record):
    rows: int
    sha256: str


class Manifest(Record):
    seed: int
    test_bytes: int
    sets: dict[str, PreparedSet]
    notes: tuple[str, ...]
    """Where each source came from, and all that was left out or mended."""


@dataclass(frozen=True)
class Prepared:
    """A corpus, as one profile of one task uses it."""

    task: str
    corpus: Corpus
    in_loop: str
    held_out: tuple[str, ...]

    @property
    def command(self) -> str:
        return f"ade prepare --task {self.task}"

    @property
    def folder(self) -> Path:
        """In the cache, which a command agent cannot read: the held-out sets lie here."""
        return cache_folder() / "prepared" / self.corpus.name

    def problems(self) -> ProblemSets:
        train = self._read(TRAINING, Problem) if TRAINING in self._manifest().sets else ()
        held_out = {name: self._read(name, Problem) for name in self.held_out}
        return ProblemSets(train, self._read(self.in_loop, Problem), held_out)

    def trajectories(self) -> tuple[Trajectory, ...]:
        return self._read(POOL, Trajectory)

    def prepare(self, reader: Reader, choices: Choices) -> Manifest:
        """What was prepared before stays until all of the new is written."""
        names = [source.name for source in self.corpus.sources]
        for name in reader.copies.keys() - set(names):
            raise InputError(f"--from {name}: {unknown('source', name, names)}")
        for source in self.corpus.sources:
            reader.check(source)
        built = self.corpus.build(reader, choices)
        _check(built)
        training: dict[str, Sequence[Record]] = {TRAINING: built.problems, POOL: built.trajectories}
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=self.folder.parent) as scratch:
            new = Path(scratch) / "new"
            new.mkdir()
            sets = {name: _write(new, name, rows) for name, rows in {**training, **built.evaluation}.items() if rows}
            notes = reader.notes.sentences()
            manifest = Manifest(seed=choices.seed, test_bytes=choices.test_bytes, sets=sets, notes=notes)
            (new / MANIFEST_FILE).write_text(manifest.model_dump_json(indent=2) + "\n", encoding="utf-8")
            if self.folder.exists():
                shutil.move(self.folder, Path(scratch) / "old")
            new.rename(self.folder)
        return manifest

    def _manifest(self) -> Manifest:
        try:
            return Manifest.model_validate_json((self.folder / MANIFEST_FILE).read_bytes())
        except (FileNotFoundError, ValueError) as error:
            raise NotPrepared(f"This profile's data is not prepared. Run `{self.command}`.") from error

    def _read(self, name: str, kind: type[R]) -> tuple[R, ...]:
        listed, file = self._manifest().sets.get(name), self.folder / f"{name}.jsonl"
        content = file.read_bytes() if file.is_file() else b""
        if listed is None or digest_of(content) != listed.sha256:
            raise NotPrepared(
                f"{file} is not as it was prepared. Run `{self.command}` again. Files of your own are given with "
                "--train, --val and --test."
            )
        return tuple(map(kind.model_validate_json, content.splitlines()))


def _check(built: Built) -> None:
    for name, problems in built.evaluation.items():
        if not problems:
            raise InputError(f"No problem is left for the set {name}. Give the whole of its source.")
        [(commonest, count)] = Counter(problem.id for problem in problems).most_common(1)
        if count > 1:
            raise InputError(f"The set {name} has {count} problems with the id {commonest!r}. Give each file once.")


def _write(folder: Path, name: str, rows: Sequence[Record]) -> PreparedSet:
    content = b"".join(row.model_dump_json().encode() + b"\n" for row in rows)
    (folder / f"{name}.jsonl").write_bytes(content)
    return PreparedSet(rows=len(rows), sha256=digest_of(content))
