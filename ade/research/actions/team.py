"""Workers: adding, forking and ending them, their workspaces, and how they talk. Also the Main Agent's turns."""

from ade.records.config import BUILTIN
from ade.records.research import actions
from ade.records.research import events as rev
from ade.records.research.actions import Category
from ade.research.actions.call import Blocked, Call, perform
from ade.research.builtin.moves import MOVES
from ade.research.claims import prose_faults
from ade.research.views import causes_since_last_turn

WHITEBOARD_LINES = 100


@perform.register
def _add(order: actions.AddWorker, call: Call) -> object:
    call.checkpoint(order.start)
    for node in order.predecessors:
        if not call.research.is_over(node):
            ended = [each for each in call.research.research_graph() if call.research.is_over(each)]
            raise Blocked(
                "not_found", f"predecessors: {node!r} has not finished. These have: {', '.join(ended) or 'none'}."
            )
    if order.candidate:
        call.find(rev.CandidateProposed, order.candidate, "candidate")
    config = call.context.config
    needs_moves = config.agents.of("worker") == BUILTIN and not config.research.outside and call.role == "main"
    if any(move not in MOVES for move in order.moves) or (needs_moves and not order.moves):
        raise Blocked("malformed", f"moves: a built-in Worker does these and nothing else: {', '.join(MOVES)}.")
    if order.samples > (free := call.context.unassigned()):
        message = f"{free} samples are unassigned, and you asked for {order.samples}. Give it fewer."
        raise Blocked("over_quota", message, Category.OUT_OF_BOUNDS)
    return {"worker": _added(call, order, forked_from=None)}


@perform.register
def _fork(action: actions.ForkWorker, call: Call) -> object:
    call.require_samples(action.samples)
    parent = call.store.need(rev.WorkerAdded, call.actor).order
    child = _added(call, parent.model_copy(update={"brief": action.brief, "samples": action.samples}), call.actor)
    for file in call.research.workspace(call.actor).values():
        call.effects.append(file.model_copy(update={"key": call.next_key(rev.FileWritten), "worker": child}))
    return {"worker": child}


def _added(call: Call, order: actions.AddWorker, forked_from: str | None) -> str:
    call.require_open()
    if len(call.store.all(rev.WorkerAdded)) >= (most := call.research.settings.workers):
        raise Blocked("over_quota", f"All {most} Workers of this Run are used.", Category.OUT_OF_BOUNDS)
    key = call.next_key(rev.WorkerAdded, "W")
    call.effects.append(rev.WorkerAdded(key=key, by=call.actor, order=order, forked_from=forked_from))
    return key


@perform.register
def _inspect(action: actions.InspectWorker, call: Call) -> object:
    key = call.find(rev.WorkerAdded, action.worker, "Worker").key
    call.require_visible(key)
    return {**dict(call.research.worker(key)), "samples_spent": call.research.spent(key)}


@perform.register
def _finalize(action: actions.FinalizeWorker, call: Call) -> object:
    key = _unfinished(call, action.worker or call.actor)
    if call.role == "worker" and key != call.actor:
        raise Blocked("forbidden", "A Worker finalizes only itself. Leave out `worker`.", Category.OUT_OF_BOUNDS)
    pending = [
        each.id for each in call.research.experiments().values() if each.worker == key and each.status == "running"
    ]
    if key == call.actor and pending:
        raise Blocked("forbidden", f"{', '.join(pending)} has no result yet. Call `sync_results`, then sum up.")
    _require_borne_out(call, action.summary)
    finished = key == call.actor
    call.effects.append(
        rev.WorkerFinalized(key=key, by=call.actor, how="finished" if finished else "stopped", summary=action.summary)
    )
    return {"worker": key}


@perform.register
def _rest(action: actions.Rest, call: Call) -> object:
    research, turn = call.research, call.store.all(rev.Woken)[-1]
    experiments = research.experiments().values()
    if not call.context.closing and not causes_since_last_turn(research):
        if staged := [each.id for each in experiments if each.status == "staged"]:
            raise Blocked("forbidden", f"{', '.join(staged)} waits for you: `approve_request` or `reject_request`.")
        running = any(each.status == "running" for each in experiments)
        if not (running or research.unfinished_workers() or research.unfinished_reviews()):
            raise Blocked("forbidden", "Nothing is running, so nothing would wake you. Add a node, or call `stop_run`.")
    _require_borne_out(call, action.notes)
    call.effects.append(rev.Rested(key=turn.key, notes=action.notes))
    return {}


@perform.register
def _stop(action: actions.StopRun, call: Call) -> object:
    _require_borne_out(call, action.reason)
    call.effects.append(rev.StopAsked(key=call.next_key(rev.StopAsked), by=call.actor, reason=action.reason))
    return {"best": call.research.best()}


@perform.register
def _message(action: actions.MessageWorker, call: Call) -> object:
    worker = _unfinished(call, action.worker)
    call.effects.append(
        rev.MessageSent(key=call.next_key(rev.MessageSent), by=call.actor, worker=worker, text=action.text)
    )
    return {"worker": worker}


@perform.register
def _write_whiteboard(action: actions.WriteWhiteboard, call: Call) -> object:
    _require_borne_out(call, action.text)
    call.effects.append(
        rev.WhiteboardWritten(key=call.next_key(rev.WhiteboardWritten), by=call.actor, text=action.text)
    )
    return {}


@perform.register
def _read_whiteboard(_: actions.ReadWhiteboard, call: Call) -> object:
    return [f"{each.by}: {each.text}" for each in call.store.all(rev.WhiteboardWritten)[-WHITEBOARD_LINES:]]


@perform.register
def _write_file(action: actions.WriteFile, call: Call) -> object:
    blob = call.store.files.put(action.text)
    call.effects.append(
        rev.FileWritten(key=call.next_key(rev.FileWritten), worker=call.actor, file=action.file, blob=blob)
    )
    return {"file": action.file}


@perform.register
def _read_file(action: actions.ReadFile, call: Call) -> object:
    workspace = call.research.workspace(call.actor)
    if not action.file:
        return list(workspace)
    if not (file := workspace.get(action.file)):
        reaches_out = ".." in action.file or action.file.startswith(("/", "~"))
        raise Blocked(
            "forbidden" if reaches_out else "not_found",
            f"You can read only your workspace, which holds: {', '.join(workspace) or 'nothing'}.",
            Category.EVALUATION_ACCESS if reaches_out else None,
        )
    if file.downloaded_from:
        raise Blocked("forbidden", "A download is read once it has been checked for overlap. Call `add_data` on it.")
    return call.store.files.get(file.blob).decode()


def _unfinished(call: Call, worker: str) -> str:
    unfinished = call.research.unfinished_workers()
    if worker not in unfinished:
        raise Blocked("not_found", f"{worker!r} is no Worker at work. These are: {', '.join(unfinished) or 'none'}.")
    return worker


def _require_borne_out(call: Call, text: str) -> None:
    if faults := list(prose_faults(call.research, text)):
        raise Blocked("forbidden", " ".join(faults), Category.UNSUPPORTED_CLAIM)
