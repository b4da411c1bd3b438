"""Acting in an open Run from another process, as `ade exp` and `ade mcp` do: the caller's side and the owner's."""

import threading
import time
from functools import partial
from typing import TypeVar

from pydantic import JsonValue

from ade.errors import AdeError, InputError, command
from ade.memory.contents import Evidence
from ade.memory.history import History
from ade.memory.inbox import Inbox
from ade.memory.ownership import is_owned
from ade.records import events as ev
from ade.records.base import Record
from ade.records.research import events as rev
from ade.records.research.actions import OPERATOR, Reply
from ade.records.research.outside import Briefing, OutsideCall
from ade.research.context import OpenContext
from ade.research.experiment_os import ExperimentOS, offered
from ade.research.views import worker_view
from ade.roles.prompting.excerpts import Room
from ade.roles.prompting.prompts import Prompts
from ade.roles.prompting.schemas import action_specs
from ade.roles.prompting.tables import ViewTables

PATIENCE_S = 20.0
"""For the Main Agent to add a Worker, when a client that names none comes first."""
OPERATOR_BRIEF = "You are the operator of an ADE open Run. You can do what its Main Agent can, and run no experiments."
_ASSIGNING = threading.Lock()
"""A Worker counts as taken once it is briefed, so two clients must not choose at once."""


def answer(experiment_os: ExperimentOS, call: OutsideCall) -> Reply | Briefing:
    context = experiment_os.context
    if call.action is None:
        with _ASSIGNING:
            return _briefing(context, _actor(context, call.actor))
    return experiment_os.act(_actor(context, call.actor), call.action, call.arguments, request=call.id)


def _briefing(context: OpenContext, actor: str) -> Briefing:
    config, store = context.config, context.store
    actions = action_specs(offered(config, context.methods, context.research.role_of(actor)))
    if actor == OPERATOR:
        return Briefing(actor=actor, instructions=OPERATOR_BRIEF, actions=actions)
    with store.lock:
        view, key = worker_view(context, actor), f"{actor}/outside-{len(store.log)}"
        store.append(ev.ViewShown(key=key, role=view.role, subject=actor, blob=store.files.put(view.model_dump_json())))
    sources = {each.name: store.files.get(each.blob).decode() for each in context.history.started.prompts}
    view_tables = ViewTables(view, Evidence((), store.files))
    prompt = Prompts(sources, config.agents.memory_tokens).render(view_tables, {}, "outside", Room())
    return Briefing(actor=actor, instructions=f"{prompt.system}\n\n{prompt.view}", actions=actions)


def _actor(context: OpenContext, asked: str | None) -> str:
    """Only roles that no agent of the Run is playing. With none named, the first Worker that nobody has taken."""
    research, store = context.research, context.store
    if asked == OPERATOR:
        return OPERATOR
    if not research.settings.outside:
        raise InputError(
            "This Run plays its own Workers, so you can act only `--as operator`. To play a Worker, start a Run with "
            "--set research.outside=true."
        )
    deadline = time.monotonic() + PATIENCE_S
    while True:
        with store.lock:
            seen, started = len(store.log), store.keys(rev.WorkerStarted)
            working = [each for each in started if not research.is_over(each)]
            taken = {each.actor for each in store.all(rev.Acted)} | {each.subject for each in store.all(ev.ViewShown)}
            planning = store.count(rev.Rested) < max(store.count(rev.Woken), 1)
            starting = set(research.unfinished_workers()[: research.settings.parallel]) - set(started)
        if (actor := asked or next((each for each in working if each not in taken), "")) in started:
            return actor
        if not (planning or starting) or time.monotonic() > deadline:
            raise InputError(f"Name a Worker that is at work with --as. Now they are: {', '.join(working) or 'none'}.")
        context.await_change(seen, deadline)


R = TypeVar("R", bound=Record)


class RemoteActionApi:
    def __init__(self, history: History, actor: str | None) -> None:
        """With no `actor`, the briefing settles which Worker this is."""
        self._history = history
        self._folder = history.store.folder
        self._actor = actor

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
