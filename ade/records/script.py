"""The user's own training script: its settings, and the edits that a Trial makes to a copy of it."""

import difflib
import re
from collections.abc import Iterator, Mapping
from typing import Literal

from pydantic import Field

from ade.records.base import Record

PLACEHOLDER = re.compile(r"\{(seed|out|train|model)\}")


class ScriptSettings(Record):
    folder: str | None = Field(default=None, description="Holds your script. Each training gets a copy; `--folder`.")
    command: str | None = Field(default=None, description="Trains on `{seed}`, and saves a model to `{out}`.")
    editable: tuple[str, ...] = Field(default=(), description="The files of that folder that agents may edit.")
    time_s: float | None = Field(default=None, gt=0, description="For one training, which is ended after it.")
    tune: tuple[str, ...] = Field(
        default=(), description="Numeric settings in those files, for the built-in researcher."
    )
    readable: tuple[str, ...] = Field(default=(), description="Further paths that the script may read.")
    network: bool = Field(default=False, description="Let it open sockets, as `torchrun` must.")
    sources: dict[str, str] = Field(default={}, description="The editable files as they were; ADE sets it.")
    digests: dict[str, str] = Field(default={}, description="The hash of each other file; ADE sets it.")


class ScriptBinding(Record):
    method: Literal["script"] = "script"
    edited: dict[str, str] = Field(default={})
    """The whole new text of each file that differs."""


def patch_of(sources: Mapping[str, str], edited: Mapping[str, str]) -> str:
    """With no `diff --git` line, so that `git apply` reads its paths from the folder in which it is run."""
    return "".join(line for name in sorted(edited) for line in _diff(name, sources[name], edited[name]))


def _diff(name: str, old: str, new: str) -> Iterator[str]:
    # Git ends a line at "\n" alone, where `splitlines` knows a dozen ends.
    before, after = (re.findall(r"[^\n]*\n|[^\n]+", text) for text in (old, new))
    end = "\t" if " " in name else ""
    for line in difflib.unified_diff(before, after, f"a/{name}{end}", f"b/{name}{end}"):
        yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"
