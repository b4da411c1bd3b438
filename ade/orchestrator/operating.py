"""The operator's actions. Each is an entry in the ledger, and none rewrites anything."""

import shlex
import time
from collections import Counter
from functools import partial
from pathlib import Path

from ade.errors import AdeError, InputError, command
from ade.experiment.budget import shortfall
from ade.memory.contents import load_problems
from ade.memory.history import History
from ade.memory.inbox import PULSE_S, Inbox
from ade.memory.ownership import is_owned
from ade.memory.store import Store
from ade.records import events as ev
from ade.records.operating import Order, Receipt

LONGEST_GUIDANCE = 4000
PATIENCE_S = 120.0
"""For the owner to reply, and then to stop. One that has just started reads its inbox once it has loaded."""


def how_to_resume(folder: Path) -> str:
    return f"Go on with {command('resume', folder)}."


def has_ended(history: History) -> bool:
    """Not if more work was asked for afterwards, even where a kill came before that work could begin."""
    last = history.store.last(ev.StateChanged, ev.Extended, ev.ConfirmationAsked, ev.Forked)
    return isinstance(last, ev.StateChanged) and last.state in ("finished", "cancelled")


def checked_guidance(history: History, text: str) -> str:
    text = text.encode(errors="replace").decode().strip()
    if not text:
        raise InputError('The guidance is empty. Write it in quotes: ade guide RUN "Try shorter responses."')
    if len(text) > LONGEST_GUIDANCE:
        raise InputError(f"The guidance has {len(text):,} characters. Keep it to {LONGEST_GUIDANCE:,}.")
    if any(each.text in text for ref in history.started.held_out for each in load_problems(history.store.files, ref)):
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
    return f"{folder} is {history.state}." if has_ended(history) else f"{folder} is paused. {how_to_resume(folder)}"


def take(history: History, order: Order, live: bool) -> str:
    """Enters the order in the ledger, once, and says what will come of it. The caller owns the Run."""
    store, folder = history.store, history.store.folder
    with store.lock:
        if order.action == "guide":
            return _guide(history, order, live)
        if has_ended(history):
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


def extend(history: History, plans: int) -> bool:
    """Gives each lane `plans` Plans in all. False if that is what an unfinished Run is working towards already."""
    store, folder = history.store, history.store.folder
    if history.config.is_open:
        raise InputError(f"{folder} is open research, which has no Plans. Leave out --plans.")
    if not has_ended(history) and plans == history.plans and not history.ending:
        return False
    if history.config.strategy is not None:
        raise InputError(f"{folder} trained one given strategy, and has no Coordinator to write more Plans.")
    limit = store.get(ev.LimitReached, ev.RUN)
    if reason := limit.reason if limit else shortfall(history, history.wall_seconds):
        raise AdeError(
            f"{folder} cannot be extended, because its limits never change. {reason} "
            f"Start a new Run with --memory-from {shlex.quote(str(folder))}."
        )
    if history.cancelling and not has_ended(history):
        raise AdeError(f"{folder} is being cancelled. Complete that with {command('cancel', folder)}, then extend it.")
    used = Counter(key.partition("-")[0] for kind in (ev.PlanAdmitted, ev.PlanAbandoned) for key in store.keys(kind))
    most = max(used.values(), default=0)
    no_room = sum(used.values()) >= plans * history.config.lanes
    if plans < max(most, 1) or (no_room and history.closed):
        raise InputError(
            f"--plans counts all of a lane's Plans, and {folder} has had {most}. "
            f"For {max(plans, 1)} more, give --plans {most + max(plans, 1)}."
        )
    store.append(ev.Extended(key=str(store.count(ev.Extended) + 1), plans=plans))
    return True


def _guide(history: History, order: Order, live: bool) -> str:
    store, folder = history.store, history.store.folder
    over, resuming = has_ended(history) or history.closed or history.ending, "" if live else f" {how_to_resume(folder)}"
    if over and history.config.is_open:
        raise AdeError(f"The research of {folder} has closed, so nobody would read it. Start a Run with --goal.")
    if not store.has(ev.Guided, order.id):
        store.append(ev.Guided(key=order.id, text=order.text))
    if history.config.is_open:
        return f"Noted. It wakes the Main Agent.{resuming}"
    shown = [key.removesuffix("/plan") for key in store.keys(ev.ViewShown) if key.endswith("/plan")]
    begun = [plan for plan in shown if not (store.has(ev.PlanAdmitted, plan) or store.has(ev.PlanAbandoned, plan))]
    missed = f" It comes too late for {', '.join(begun)}, which `ade fork --guide` can reach." if begun else ""
    if over:
        extending = f"{command('resume', folder, '--plans', 'N')}"
        return f"Noted. No more Plans are due, so it is read once you extend the Run: {extending}.{missed}"
    return f"Noted. Each Plan that is begun from now on will have it.{missed}{resuming}"
