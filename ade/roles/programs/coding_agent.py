"""What the coding agents have in common.

Each assignment gets a new folder of settings that holds the user's login and nothing else of theirs. So no hook, memory
or earlier conversation reaches a role, and no role leaves one behind. ADE's confinement takes the place of the
program's own sandbox, which cannot start inside it.
"""

import json
import os
import re
import shutil
import sysconfig
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, ClassVar

from ade.errors import InputError
from ade.roles.programs.program import Account, Launch
from ade.sandbox.commands import can_hide

SKILLS = ".agents/skills"
"""The user's own, which a program looks for whatever its folder of settings."""
LONGEST_LOGIN = 1 << 20
LOGIN_TOKEN = re.compile(r'"([\w.~+/=-]{20,})"')


class CodingAgent(ABC):
    name: ClassVar[str]
    executable: ClassVar[str]
    package: ClassVar[str]
    provider: ClassVar[str]
    home_variable: ClassVar[str]
    usual_home: ClassVar[str]
    login_file: ClassVar[str]
    histories: ClassVar[tuple[str, ...]]
    """Globs for the user's own conversations, which may quote held-out data."""
    reports_dollars: ClassVar[bool]

    def __init__(self, model: str | None) -> None:
        self.model = model
        self.spec = f"{self.name}:{model}" if model else self.name
        self.cure = f"Check that `{self.executable}` answers in a terminal, and log in there if it asks."

    @classmethod
    def users_home(cls) -> Path:
        return Path(os.environ.get(cls.home_variable) or Path.home() / cls.usual_home)

    def check(self) -> None:
        self._path()

    @contextmanager
    def launch(self, home: Path, usd: float | None) -> Iterator[Launch]:
        users, program = self.users_home(), self._path()
        login, link = users / self.login_file, home / self.login_file
        home.mkdir()
        held = login.read_text(encoding="utf-8", errors="replace") if login.is_file() else ""
        if held:
            link.symlink_to(login.absolute())  # Not a copy: a refreshed token revokes the one before it.
        settings = self._settle(home)
        variables = {
            self.home_variable: str(home),
            "XDG_CACHE_HOME": str(home / "cache"),
            "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)]),
        }
        try:
            yield Launch(
                words=[program, *self._arguments(usd), *(["--model", self.model] if self.model else [])],
                variables=variables | self._variables(home),
                hidden=[*_conversations(), *Path.home().glob(SKILLS)],
                writable=[login] if held else [],
                secrets=dict.fromkeys(LOGIN_TOKEN.findall(held + settings), "login"),
            )
        finally:
            if held:
                _keep_refreshed(link, login, held)

    def account(self, output: Iterable[bytes]) -> Account:
        events = []
        for line in output:
            with suppress(ValueError, RecursionError):
                events += [event] if isinstance(event := json.loads(line), dict) else []
        return self._account(events)

    def _path(self) -> str:
        if not can_hide():
            raise InputError(
                f"--agent {self.name} runs commands unasked, and only Linux 5.13 or later lets ADE confine them. Here, "
                f"give --agent 'command:{self.executable} ...' with that program's own sandbox."
            )
        if not (found := shutil.which(self.executable)):
            raise InputError(f"`{self.executable}` was not found. Install it with `npm install -g {self.package}`.")
        return str(Path(found).absolute())

    @abstractmethod
    def _settle(self, home: Path) -> str:
        """Writes those of the user's settings that say how to reach a model, and returns their text."""

    @abstractmethod
    def _arguments(self, usd: float | None) -> list[str]: ...

    def _variables(self, home: Path) -> dict[str, str]:
        return {}

    @abstractmethod
    def _account(self, events: list[dict[str, Any]]) -> Account: ...


def _conversations() -> list[Path]:
    """Those with any coding agent, since the user may operate Runs with one and name another for the roles."""
    agents = CodingAgent.__subclasses__()
    return [path for agent in agents for each in agent.histories for path in agent.users_home().glob(each)]


def _keep_refreshed(link: Path, login: Path, before: str) -> None:
    """A program that saves by renaming has put a file in the link's place."""
    with suppress(OSError, ValueError):
        if not link.is_symlink() and link.is_file() and link.stat().st_size <= LONGEST_LOGIN:
            text = link.read_text(encoding="utf-8")
            if text != before and isinstance(new := json.loads(text), dict) and new.keys() >= json.loads(before).keys():
                login.write_text(text, encoding="utf-8")
