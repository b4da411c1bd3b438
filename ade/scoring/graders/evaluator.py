"""Scoring a checkpoint with a command of the user's, so that any benchmark harness can be the evaluator."""

import hashlib
import json
import os
import re
import shutil
import threading
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Literal

from ade.errors import AdeError, InputError
from ade.records.base import digest_of_json
from ade.records.research.settings import EvaluatorCommand, ItemScore
from ade.sandbox.commands import fresh_folder, run_command

EvaluatorFault = Literal["failed", "timeout", "halted", "output", "items"]

IDS_SHOWN = 5
_FORMAT = 'Write one JSON object on each line, such as {"id": "q1", "score": 1}.'


class EvaluatorFailed(AdeError):
    """`detail` is for the operator alone: it may quote evaluation items."""

    def __init__(self, fault: EvaluatorFault, message: str, detail: str = "") -> None:
        super().__init__(message)
        self.fault = fault
        self.detail = detail


def read_item_scores(path: Path) -> tuple[ItemScore, ...]:
    items, lines = [], dict[str, int]()
    for number, line in enumerate(path.read_bytes().splitlines(), 1):
        if not line.strip():
            continue
        try:
            item = _item(line)
            if item.id in lines:
                raise ValueError(f"the id is already on line {lines[item.id]}. Give an item one line, with its mean.")
        except ValueError as error:
            detail = line[:500].decode(errors="replace")
            raise EvaluatorFailed("output", f"The evaluator's output, line {number}: {error}", detail) from error
        lines[item.id] = number
        items.append(item)
    if not items:
        raise EvaluatorFailed("output", f"The evaluator's output has no items. {_FORMAT}")
    return tuple(items)


def require_same_items(items: Collection[ItemScore], expected_ids: Collection[str]) -> None:
    ids = {item.id for item in items}
    missing, new = sorted(set(expected_ids) - ids), sorted(ids.difference(expected_ids))
    if missing or new:
        raise EvaluatorFailed(
            "items",
            f"The evaluator scored other items than before ({len(missing)} missing, {len(new)} new), so its scores "
            "cannot be compared. Make it score every item under the same id each time, with 0 for one that fails.",
            f"Missing: {missing[:IDS_SHOWN]}. New: {new[:IDS_SHOWN]}.",
        )


def _item(line: bytes) -> ItemScore:
    try:
        fields = json.loads(line.decode("utf-8-sig"))
    except UnicodeError as error:
        raise ValueError("this is not UTF-8. Write the file in that encoding.") from error
    except (ValueError, RecursionError) as error:
        raise ValueError(f"this is not JSON. {_FORMAT}") from error
    if not isinstance(fields, dict):
        raise ValueError(f"this is not an object. {_FORMAT}")
    item_id, score = fields.get("id"), fields.get("score")
    if isinstance(item_id, bool) or not isinstance(item_id, str | int) or not str(item_id).strip():
        raise ValueError(f"`id` is missing, or is neither text nor a whole number. {_FORMAT}")
    if not isinstance(score, int | float):
        raise ValueError(f"`score` is missing, or is not a number. {_FORMAT}")
    if not 0 <= score <= 1:
        raise ValueError("`score` is not between 0 and 1. Scale it so that 1 is best; divide a percentage by 100.")
    texts = {name: _text(fields[name]) for name in ("prompt", "answer", "response") if fields.get(name) is not None}
    return ItemScore(id=_text(item_id), score=float(score), **texts)


def _text(value: object) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text.encode(errors="replace").decode()  # A response may end in half a character.


__all__ = ["EvaluatorFailed", "evaluate_with_command", "evaluator_digest", "evaluator_files"]

LOG_FILE = "evaluator.log"
SCORES_FILE = "scores.jsonl"
DETAIL_CHARACTERS = 2000

_PLACEHOLDER = re.compile(r"\{(checkpoint|output|seed|folder)\}")


def evaluate_with_command(
    settings: EvaluatorCommand,
    checkpoint: Path,
    work: Path,
    *,
    seed: int = 0,
    expected_ids: Collection[str] | None = None,
    halted: threading.Event | None = None,
) -> tuple[ItemScore, ...]:
    """Leaves the end of what the command printed in `work`, and its scores as it wrote them."""
    halted = halted or threading.Event()
    work.mkdir(parents=True, exist_ok=True)
    scores = work / SCORES_FILE
    scores.unlink(missing_ok=True)
    with fresh_folder() as folder:
        output, stdin = folder / SCORES_FILE, folder / ".stdin"
        stdin.touch()
        values = {"checkpoint": checkpoint.absolute(), "output": output, "seed": seed, "folder": _folder(settings)}
        words = [_PLACEHOLDER.sub(lambda found: str(values[found[1]]), word) for word in _words(settings)]
        ended = run_command(words, stdin, (), settings.timeout_s, halted)
        if output.is_file():
            shutil.copyfile(output, scores)
    (work / LOG_FILE).write_text(ended.output, encoding="utf-8")
    detail = ended.output[-DETAIL_CHARACTERS:]
    if ended.code is None and halted.is_set():
        raise EvaluatorFailed("halted", "The evaluator was stopped with the Run.", detail)
    if ended.code is None:
        message = f"The evaluator was stopped after {settings.timeout_s:g} s. Raise its `timeout_s`."
        raise EvaluatorFailed("timeout", message, detail)
    if ended.code:
        message = f"The evaluator exited with code {ended.code}. Mend it; `ade evaluator` shows what it prints."
        raise EvaluatorFailed("failed", message, detail)
    if not scores.exists():
        raise EvaluatorFailed("output", "The evaluator wrote no scores. Write them to the path in {output}.", detail)
    items = read_item_scores(scores)
    if expected_ids is not None:
        require_same_items(items, expected_ids)
    return items


def evaluator_digest(settings: EvaluatorCommand) -> str:
    """Changes with the command's words, and with the name or content of any of `evaluator_files`."""
    folder, contents = _folder(settings), {}
    for path in evaluator_files(settings):
        try:
            with path.open("rb") as file:
                contents[os.path.relpath(path, folder)] = hashlib.file_digest(file, "sha256").hexdigest()
        except OSError as error:
            raise InputError(f"The evaluator's file {path} cannot be read: {error.strerror}. Check it.") from error
    return digest_of_json([settings.command, contents])


def evaluator_files(settings: EvaluatorCommand) -> list[Path]:
    """The program, each file that an argument names, and everything under `files`."""
    folder = _folder(settings)
    named = (Path(word.replace("{folder}", str(folder)).rpartition("=")[2]) for word in _words(settings))
    # A folder among the arguments may be a cache or hold logs, which change with each call.
    found = {path for path in named if path.is_absolute() and os.path.isfile(path)}  # noqa: PTH113  (Never raises.)
    for name in settings.files:
        path = folder / Path(name).expanduser()
        if not path.exists():
            raise InputError(f"The evaluator's file {path} does not exist. Correct its `files` or its `folder`.")
        found.update(_files_under(path))
    return sorted(found)


def _files_under(path: Path) -> Iterator[Path]:
    if path.is_file():
        yield path
    for parent, folders, names in os.walk(path):
        folders[:] = [name for name in folders if name != "__pycache__" and not name.startswith(".")]
        yield from (Path(parent, name) for name in names if not name.startswith("."))


def _folder(settings: EvaluatorCommand) -> Path:
    return Path(settings.folder).expanduser().absolute()


def _words(settings: EvaluatorCommand) -> list[str]:
    """With full paths, because the command runs in a fresh folder."""
    folder = _folder(settings)
    name, *arguments = settings.command
    name = name.replace("{folder}", str(folder))
    # Not resolved: the Python of a virtual environment is a link.
    program = shutil.which(folder / Path(name).expanduser() if os.sep in name else name)
    if program is None:
        raise InputError(
            f"The evaluator's program {name!r} was not found, or is not executable. Install it, or give its full "
            "path. The command is run without a shell."
        )
    return [str(Path(program).absolute()), *(_anchored(word, folder) for word in arguments)]


def _anchored(word: str, folder: Path) -> str:
    """A bare word such as `run` may be a subcommand, whatever lies in the folder. A path has a slash or a dot."""
    option, equals, value = word.rpartition("=") if word.startswith("-") else ("", "", word)
    if (os.sep in value or "." in value) and os.path.exists(folder / value):  # noqa: PTH110  (Never raises.)
        return f"{option}{equals}{folder / value}"
    return word
