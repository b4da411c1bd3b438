"""How a program is started for one assignment, and what it says afterwards. Also the program behind `command:`."""

import os
import re
import shlex
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Protocol

from ade.errors import InputError
from ade.records.config import COMMAND, public_spec
from ade.records.llm import Usage

KEY_LIKE = re.compile(r"KEY|TOKEN(?!S|IZER)|SECRET|PASSW|CREDENTIAL|AUTH(?!OR_)", re.IGNORECASE)
SHORTEST_KEY = 8


@dataclass(frozen=True)
class Launch:
    words: Sequence[str]
    variables: Mapping[str, str] = field(default_factory=dict)
    hidden: Sequence[Path] = ()
    writable: Sequence[Path] | None = None
    """The only files outside its folder that it may change. None for any that is not hidden."""
    secrets: Mapping[str, str] = field(default_factory=dict)
    """Beside those of the environment, each with the name that takes its place."""

    def without_secrets(self, text: str) -> str:
        keys = {value: name for name, value in os.environ.items() if KEY_LIKE.search(name)} | dict(self.secrets)
        for value in sorted(keys, key=len, reverse=True):
            text = text.replace(value, f"[{keys[value]}]") if len(value) >= SHORTEST_KEY else text
        return text


@dataclass(frozen=True)
class Account:
    """What a program reports of one run."""

    usage: Usage = field(default_factory=Usage)
    usd: float | None = None
    said: str | None = None
    """Its last words, where its output is a stream of events."""
    over_budget: bool = False


class Program(Protocol):
    @property
    def spec(self) -> str: ...

    @property
    def cure(self) -> str:
        """What most often helps when it fails."""

    def check(self) -> None:
        """Raises `InputError` if it cannot be started."""

    def launch(self, home: Path, usd: float | None) -> AbstractContextManager[Launch]:
        """`home` is a folder for its own state, which does not exist yet. `usd` is what it may spend."""

    def account(self, output: Iterable[bytes]) -> Account: ...


class AnyCommand:
    cure = "It runs in a fresh folder, so the files that it names need full paths."

    def __init__(self, line: str) -> None:
        self._line = line
        self.spec = public_spec(COMMAND + line)

    def check(self) -> None:
        self._words()

    @contextmanager
    def launch(self, home: Path, usd: float | None) -> Iterator[Launch]:
        words = self._words()
        options = pairwise(part for word in words for part in word.split("=", 1))
        yield Launch(words, secrets={value: option for option, value in options if KEY_LIKE.search(option)})

    def account(self, output: Iterable[bytes]) -> Account:
        return Account()

    def _words(self) -> list[str]:
        try:
            words = shlex.split(self._line)
        except ValueError as error:
            raise InputError(f"The agent's command cannot be split into words ({error}). Mend its quotes.") from error
        if not words:
            raise InputError("`command:` names no program. Write it as `command:PROGRAM ARGUMENTS`.")
        program = shutil.which(os.path.expanduser(words[0]))  # noqa: PTH111  (Path would drop a leading "./".)
        if program is None:
            raise InputError(
                f"The agent's program {words[0]!r} was not found, or is not executable. Install it, or give its full "
                "path. The command is run without a shell."
            )
        return [str(Path(program).absolute()), *words[1:]]
