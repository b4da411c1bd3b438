"""The operator's actions. Each is an entry in the ledger, and none rewrites anything."""

import time
from functools import partial
from pathlib import Path

from ade.data.overlap.quotes import Quotes
from ade.errors import AdeError, InputError, command
from ade.memory.contents import load_problems
from ade.memory.history import History
from ade.memory.inbox import PULSE_S, Inbox
from ade.memory.ownership import is_owned
from ade.memory.store import Store
from ade.orchestrator.kinds import kind_of
from ade.records import events as ev
from ade.records.operating import Order, Receipt

LONGEST_GUIDANCE = 4000
PATIENCE_S = 120.0
"""For the owner to reply, and then to stop. One that has just started reads its inbox once it has loaded."""


def how_to_resume(folder: Path) -> str:
    return f"Go on with {command('resume', folder)}."


def checked_guidance(history: History, text: str) -> str:
    text = text.encode(errors="replace").decode().strip()
    if not text:
        raise InputError('The guidance is empty. Write it in quotes: ade guide RUN "Try shorter responses."')
    if len(text) > LONGEST_GUIDANCE:
        raise InputError(f"The guidance has {len(text):,} characters. Keep it to {LONGEST_GUIDANCE:,}.")
    held_out = (each.text for ref in history.started.held_out for each in load_problems(history.store.files, ref))
    if Quotes(held_out).occur_in(text):
        raise InputError("The guidance quotes a held-out problem, which no agent may see. Describe its kind instead.")
    return text


def send(folder: Path, order: Order) -> str:
    """To the Run's owner. A pause or a cancellation returns once that has let go."""
    alive, deadline = partial(is_owned, folder), time.monotonic() + PATIENCE_S
    try:
        message = Inbox(folder).ask(order, Receipt, alive, PATIENCE_S).message
    except AdeError as error:
        if time.monotonic() > deadline:
            raise AdeError(f"{error} Nothing was changed. SIGTERM pauses it, and SIGKILL loses nothing.") from error
        raise
    if order.action not in ("pause", "cancel"):
        return message
    while alive():
        if time.monotonic() > deadline:
            return f"{message} It has not stopped yet: follow it with {command('status', folder)}."
        time.sleep(PULSE_S / 5)
    history = History(Store.open(folder))
    return f"{folder} is {history.state}." if history.has_ended else f"{folder} is paused. {how_to_resume(folder)}"


def take(history: History, order: Order, live: bool) -> str:
    """Enters the order in the ledger, once, and says what will come of it. The caller owns the Run."""
    store, folder = history.store, history.store.folder
    with store.lock:
        if order.action == "guide":
            over = history.has_ended or history.closed or history.ending
            said = kind_of(history.config).guide(history, ev.Guided(key=order.id, text=order.text), over)
            return said if live or over else f"{said} {how_to_resume(folder)}"
        if history.has_ended:
            return f"{folder} is already {history.state}."
        if order.action == "pause":
            return f"{folder} is pausing." if live else f"Nothing is running {folder}. {how_to_resume(folder)}"
        if order.action == "cancel" and not history.cancelling:
            store.append(ev.CancelAsked(key=order.id))
        if history.cancelling:
            return f"{folder} is being cancelled."
        if not history.ending:
            store.append(ev.FinishAsked(key=order.id))
        return f"{folder} will start nothing new, and will close when what is running has ended."
