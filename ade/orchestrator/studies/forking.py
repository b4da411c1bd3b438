"""Making a fork: a paused Run whose log begins as its parent's did, up to just before one Plan."""

import os
import re
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ade.errors import InputError, command, unknown
from ade.harness.planning import offered_moves
from ade.memory.files import Files
from ade.memory.history import History
from ade.memory.store import DATABASE, Entry, Store
from ade.orchestrator.agent_settings import check_agent_specs
from ade.orchestrator.agents import frozen_prompts
from ade.orchestrator.configuration import Layer, reconfigure
from ade.orchestrator.kinds import kind_of
from ade.orchestrator.notification import check_notify
from ade.orchestrator.operating import checked_guidance
from ade.orchestrator.runs import Run
from ade.records import events as ev
from ade.records.config import BUILTIN, RunConfig
from ade.records.deliveries import Plan
from ade.records.ids import Key, PlanId
from ade.records.verdicts import BASELINE
from ade.records.views import CoordinatorView
from ade.report.derived import write_everything
from ade.tasks.registry import BUILT_IN, task_of
from ade.tasks.task import Task

DIGEST = re.compile(r"\b[0-9a-f]{64}\b")
CONVERSATION = (ev.ViewShown, ev.ModelCalled, ev.DeliveryJudged, ev.NotesKept)
CONCLUDED_BY: dict[str, tuple[type[ev.Event], ...]] = {
    "plan": (ev.PlanAdmitted, ev.PlanAbandoned),
    "build": (ev.StrategyAdmitted, ev.TrialFailed),
    "revise": (ev.StrategyAdmitted, ev.TrialFailed),
    "design": (ev.ReviewDesigned,),
    "label": (ev.ReviewLabelled,),
    "findings": (ev.Analyzed,),
    "audit": (ev.Audited,),
    "summarize-plan": (ev.PlanMemoryPublished,),
    "summarize-run": (ev.RunMemoryPublished,),
}
"""By the start of a stage's name."""


def without_orders_to_end(entries: Sequence[Entry]) -> list[Entry]:
    """One may have come just as the Plan began. Those that an extension has since lifted stay, as history."""
    lifted = max((entry.seq for entry in entries if isinstance(entry.event, ev.Extended)), default=0)
    ending = (ev.FinishAsked, ev.CancelAsked, ev.LimitReached)
    return [entry for entry in entries if entry.seq < lifted or not isinstance(entry.event, ending)]


def without_open_conversations(entries: Sequence[Entry]) -> list[Entry]:
    """A new agent begins what other lanes were in the middle of afresh: it cannot go on from another's turns."""
    stored = {(entry.kind, entry.key) for entry in entries}

    def is_unfinished(view_key: str) -> bool:
        subject, stage = Key(view_key).subject, Key(view_key).part
        kinds = next(kinds for name, kinds in CONCLUDED_BY.items() if stage.startswith(name))
        return not any((kind.__name__, subject) in stored for kind in kinds)

    opened = {entry.key for entry in entries if isinstance(entry.event, ev.ViewShown) and is_unfinished(entry.key)}
    return [
        entry
        for entry in entries
        if not (isinstance(entry.event, CONVERSATION) and {entry.key, Key(entry.key).parent} & opened)
    ]


def without_lost_trainings(entries: Sequence[Entry], parent: Files) -> list[Entry]:
    """A Trial in flight may come to lead in the fork. If the parent has since pruned its weights, it trains again."""
    judged = {BASELINE, *(entry.key for entry in entries if isinstance(entry.event, ev.Adjudicated))}
    again: set[str] = set()
    kept = []
    for entry in entries:
        trial = Key(entry.key).subject
        lost = isinstance(entry.event, ev.Trained) and not parent.has_checkpoint(entry.event.checkpoint)
        if lost and trial not in judged:
            again.add(trial)
        if trial not in again:
            kept.append(entry)
    return kept


def pruned_since(entries: Sequence[Entry], parent: Store) -> list[ev.CheckpointPruned]:
    """For the inherited trainings whose weights the fork cannot have."""
    noted = {entry.key for entry in entries if isinstance(entry.event, ev.CheckpointPruned)}
    trainings = (entry.event for entry in entries if isinstance(entry.event, ev.Trained) and entry.key not in noted)
    lost = [each for each in trainings if not parent.files.has_checkpoint(each.checkpoint)]
    for trained in lost:
        if not parent.get(ev.CheckpointPruned, trained.key):
            parent.files.checkpoint(trained.checkpoint)  # It was not pruned but lost, which this explains.
    return [parent.need(ev.CheckpointPruned, trained.key) for trained in lost]


def copy_files(events: Iterable[ev.Event], parent: Files, fork: Files) -> None:
    """Only what the events and their views name, so nothing that the parent learned later lies in the fork."""
    events = list(events)
    named = {digest for event in events for digest in DIGEST.findall(event.model_dump_json())}
    for view in (event for event in events if isinstance(event, ev.ViewShown)):
        named.update(DIGEST.findall(parent.get(view.blob).decode()))
    for digest in named.intersection(parent.digests()):
        fork.put(parent.get(digest))
    for digest in {event.checkpoint for event in events if isinstance(event, ev.Trained)}:
        if parent.has_checkpoint(digest):
            shutil.copytree(parent.checkpoint(digest), fork.checkpoints / digest, copy_function=_link)


def _link(source: str, target: str) -> None:
    """Weights are large and never rewritten, so they are shared where the disk allows it."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copy(source, Path(target))


MAY_CHANGE = ("agents", "llm", "plans", "review", "search", "confirm", "limits", "operator", "reuse")
"""The rest decides how a strategy is trained and scored, or what a view holds."""


@dataclass(frozen=True)
class Branch:
    before: str
    """A Plan's id."""
    guidance: Sequence[str] = ()
    settings: Sequence[Layer] = ()
    set_aside: Sequence[Plan] = ()
    keeps_the_plan: bool = False
    """It branches once the parent's own Plan has been admitted, to play that out again."""


def fork(parent: Path, branch: Branch, out: Path) -> Run:
    """Only reads the parent, which may be running. The fork appears whole or not at all."""
    store = Store.open(parent)
    guidance = [checked_guidance(History(store), text) for text in branch.guidance]
    shown = _first_view(store, branch.before)
    cut = store.entry(ev.PlanAdmitted, branch.before).seq if branch.keeps_the_plan else shown.seq - 1
    entries: Sequence[Entry] = without_orders_to_end(store.log[:cut])
    origin = next(each.event for each in reversed(entries) if isinstance(each.event, ev.RunStarted | ev.Forked))
    assert isinstance(origin, ev.RunStarted | ev.Forked)
    # A task's own code runs only when the fork goes on, and is named first.
    task = task_of(origin.config) if origin.config.task in BUILT_IN and not origin.config.task_file else None
    config = _changed(task, History(store).config_at(ev.ViewShown, shown.key), entries, branch)
    if config.agents != origin.config.agents:
        entries = without_open_conversations(entries)
    entries = without_lost_trainings(entries, store.files)

    scratch = _claim(out)
    try:
        files = Files(scratch)
        copy_files([*(entry.event for entry in entries), shown.event], store.files, files)
        forked = ev.Forked(
            key=_next_key(entries, ev.Forked),
            parent=str(parent.resolve()),
            before=branch.before,
            config=config,
            config_digest=config.digest(),
            prompts=_prompts(origin, config, files),
            earlier_looks=_looks(store.log[cut:]),
            set_aside=tuple(branch.set_aside),
        )
        own: list[ev.Event] = [forked, *pruned_since(entries, store)]
        own += [ev.Guided(key=f"fork-{forked.key}-{number}", text=text) for number, text in enumerate(guidance)]
        if not branch.keeps_the_plan and (task or _sees_moves(config) == _sees_moves(origin.config)):
            own.append(_shown_again(store.need(ev.ViewShown, shown.key), task, forked, guidance, files))
        reason = f"Forked from {parent.resolve().name} before {branch.before}."
        own.append(ev.StateChanged(key=_next_key(entries, ev.StateChanged), state="paused", reason=reason))
        made = Store.create(scratch, *entries, *own)
        write_everything(History(made))
        made.seal()
        scratch.rename(out)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    return Run(out)


def _first_view(store: Store, plan: str) -> Entry:
    history = History(store)
    plans = kind_of(history.config).fork_points(history)
    if not plans:
        raise InputError(f"{store.folder} has not begun a Plan yet. Go on with {command('resume', store.folder)}.")
    if plan not in plans:
        raise InputError(unknown("Plan", plan, plans))
    return store.entry(ev.ViewShown, f"{plan}/plan")


def _sees_moves(config: RunConfig) -> bool:
    return BUILTIN in (config.agents.of("coordinator"), config.agents.of("builder"))


def _changed(task: Task | None, config: RunConfig, entries: Sequence[Entry], branch: Branch) -> RunConfig:
    for layer in branch.settings:
        if fixed := [key for key in layer.values if key not in MAY_CHANGE]:
            raise InputError(
                f"{layer.origin}: a fork keeps its parent's `{fixed[0]}`, or its Trials could not be compared with "
                f"those that it inherits. It may change: {', '.join(MAY_CHANGE)}."
            )
    plans = config.plans
    for entry in entries:
        if isinstance(entry.event, ev.Extended | ev.Forked):
            plans = entry.event.plans if isinstance(entry.event, ev.Extended) else entry.event.config.plans
    changed = reconfigure(config.model_copy(update={"plans": plans}), branch.settings, task)
    begun = max(map(_number, (branch.before, *(e.key for e in entries if isinstance(e.event, ev.PlanAdmitted)))))
    if changed.plans < begun:
        raise InputError(f"--plans counts the Plans before the fork too, and a lane is at its {begun}. Give more.")
    check_agent_specs(changed)
    if task:
        kind_of(changed).check_agents(task, changed)
    check_notify(changed.operator)
    return changed


def _shown_again(
    shown: ev.ViewShown, task: Task | None, forked: ev.Forked, guidance: Sequence[str], files: Files
) -> ev.ViewShown:
    """The parent's own view, so that no other lane can get ahead and change it. It differs only as was asked."""
    view = CoordinatorView.model_validate_json(files.get(shown.blob))
    changes = {
        "guidance": (*view.guidance, *guidance),
        "set_aside": (*view.set_aside, *forked.set_aside),
        "plans_left": forked.config.plans - _number(forked.before),
        "moves": view.moves if task is None else offered_moves(task, forked.config),
    }
    return shown.model_copy(update={"blob": files.put(view.model_copy(update=changes).model_dump_json())})


def _prompts(origin: ev.RunStarted | ev.Forked, config: RunConfig, files: Files) -> tuple[ev.PromptRef, ...]:
    if origin.prompts and config.agents.prompts == origin.config.agents.prompts:
        return origin.prompts
    return tuple(ev.PromptRef(name=name, blob=files.put(source)) for name, source in frozen_prompts(config).items())


def _looks(later: Sequence[Entry]) -> int:
    """Whoever forks has seen them."""
    inherited = sum(entry.event.earlier_looks for entry in later if isinstance(entry.event, ev.Forked))
    return inherited + sum(isinstance(entry.event, ev.HeldOutOpened) for entry in later)


def _claim(out: Path) -> Path:
    if (out / DATABASE).exists():
        raise InputError(f"{out} already holds a Run. Go on with {command('resume', out)}, or give another --out.")
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} is not an empty folder. Give --out a new or empty one.")
    scratch = out.resolve().with_name(f".forking-{out.resolve().name}")
    shutil.rmtree(scratch, ignore_errors=True)
    try:
        scratch.mkdir(parents=True)
    except OSError as error:
        raise InputError(f"{out} cannot be the fork's folder: {error.strerror}. Give another --out.") from error
    return scratch


def _next_key(entries: Sequence[Entry], kind: type[ev.Event]) -> str:
    return str(sum(entry.kind == kind.__name__ for entry in entries) + 1)


def _number(plan: str) -> int:
    return PlanId(plan).number
