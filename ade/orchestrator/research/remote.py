"""Acting in an open Run that another process owns."""

from functools import partial
from pathlib import Path
from typing import TypeVar

from pydantic import JsonValue

from ade.errors import AdeError, InputError, command
from ade.memory.history import History
from ade.memory.inbox import Inbox
from ade.memory.store import Store
from ade.orchestrator.ownership import is_owned
from ade.records.base import Record
from ade.records.research.actions import Reply
from ade.records.research.outside import Briefing, OutsideCall

R = TypeVar("R", bound=Record)


class RemoteDesk:
    def __init__(self, folder: Path, actor: str | None) -> None:
        """With no `actor`, the briefing settles which Worker this is."""
        self._history = History(Store.open(folder))
        self._folder = folder
        self._actor = actor
        if not self._history.config.is_open:
            raise InputError(f"{folder} is a Run of {self._history.config.task}, which is not open research.")

    def briefing(self) -> Briefing:
        briefing = self._ask(OutsideCall(actor=self._actor, action=None), Briefing)
        self._actor = briefing.actor
        return briefing

    def act(self, name: str, arguments: JsonValue) -> Reply:
        return self._ask(OutsideCall(actor=self._actor, action=name, arguments=arguments), Reply)

    def _ask(self, call: OutsideCall, reply: type[R]) -> R:
        self._history.store.catch_up()
        if self._history.closed:
            raise AdeError(
                f"The research of {self._folder} has closed. {command('status', self._folder)} has its result."
            )
        return Inbox(self._folder).ask(call, reply, partial(is_owned, self._folder))
