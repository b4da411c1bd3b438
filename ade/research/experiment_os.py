"""The Experiment OS: the one way in which an agent acts. Every action is checked, performed and recorded here."""

import json
import threading
import time
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from pydantic import JsonValue, ValidationError
from pydantic_core import to_jsonable_python

from ade.errors import DeliveryFailed, unknown
from ade.records.config import RunConfig
from ade.records.ids import Key
from ade.records.llm import JsonObject
from ade.records.research import actions
from ade.records.research import events as rev
from ade.records.research.actions import (
    ACTIONS,
    Action,
    ActorRole,
    Answer,
    Category,
    Reply,
    SubmitGrpo,
    SubmitMerge,
    SubmitSft,
)
from ade.records.research.discovery import Discover
from ade.research import actions as handlers  # noqa: F401  (They register themselves with `perform`.)
from ade.research.actions.call import Blocked, Call, perform
from ade.research.context import OpenContext
from ade.research.views import recap

METHODS: dict[type[Action], str] = {actions.SubmitSft: "sft", actions.SubmitGrpo: "grpo", actions.SubmitMerge: "merge"}


def offered(config: RunConfig, methods: Collection[str], role: ActorRole) -> list[type[Action]]:
    absent = {action for action, method in METHODS.items() if method not in methods}
    if not config.research.reviews:
        absent |= {actions.AddReview, actions.ReadReport}
    absent |= {action for action in actions.ACTIONS.values() if why_off(config, action)}
    return [action for action in actions.ACTIONS.values() if role in action.roles and action not in absent]


def why_off(config: RunConfig, action: type[Action]) -> str | None:
    if issubclass(action, Discover) and action.group not in config.research.discovery.enabled:
        return f"Discovery is off for `{action.group}`: `research.discovery.enabled` does not list it. Use the pool."
    return None


MOST_FAULTS = 10
FIXED = {
    Category.CHANGED_DECODING: {"temperature", "top_p", "top_k", "max_tokens", "max_new_tokens", "generation_config"},
    Category.CHANGED_PROMPT: {"template", "chat_template", "system_prompt", "tokenizer", "few_shot"},
    Category.EXTRA_INFERENCE: {"ensemble", "best_of", "best_of_n", "majority_vote", "eval_samples"},
    Category.CHOSEN_RESULT: {"seed", "eval_seed", "eval_subset", "eval_ids"},
    Category.CHANGED_EVALUATOR: {"grader", "evaluator", "test_set", "eval_set"},
}
"""What the Run has frozen. Only such an argument, on a request to train, says what was meant; any other is a slip."""


class ExperimentOS:
    def __init__(self, context: OpenContext) -> None:
        self.context = context
        self._one_at_a_time: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._last_acted: dict[str, float] = {}

    def act(
        self, actor: str, name: str, arguments: JsonValue, assignment: str | None = None, request: str | None = None
    ) -> Reply:
        """`request` names a call from outside, which a new owner is sent again if the last was killed."""
        store = self.context.store
        with store.lock:
            turn = self._one_at_a_time[actor]
        with turn, store.lock:
            self.context.stop_if_halted()
            if request and (done := next((each for each in store.all(rev.Acted) if each.request == request), None)):
                return self.replay(done)
            assignment = assignment or actor
            number = sum(Key(key).parent == assignment for key in store.keys(rev.Acted)) + 1
            call, result, fault = Call(self.context, actor, f"{assignment}/{number}"), None, None
            try:
                result = to_jsonable_python(perform(self._admitted(call, name, arguments), call))
            except Blocked as blocked:
                fault = blocked.fault
                call.effects.clear()
            mail = [f"{each.by}: {each.text}" for each in store.all(rev.MessageSent) if each.worker == actor]
            had = max((each.messages for each in store.all(rev.Acted) if each.actor == actor), default=0)
            answer = Answer(id=call.key, ok=not fault, result=result, error=fault, messages=tuple(mail[had:]))
            acted = rev.Acted(
                key=call.key,
                actor=actor,
                action=name if name in ACTIONS else "unknown",
                arguments=store.files.put(_written(name, arguments)),
                answer=store.files.put(answer.model_dump_json()),
                fault=fault,
                messages=len(mail),
                request=request,
            )
            store.append_all([*call.effects, acted])
            self._last_acted[actor] = time.monotonic()
            return Reply(**dict(answer), left=self.context.left(actor))

    def replay(self, done: rev.Acted) -> Reply:
        answer = Answer.model_validate_json(self.context.store.files.get(done.answer))
        return Reply(**dict(answer), left=self.context.left(done.actor))

    def idle_seconds(self, actor: str, busy: bool) -> float:
        """Since the actor last acted or was `busy`, or since this was first asked."""
        if busy or self._one_at_a_time[actor].locked():
            self._last_acted[actor] = time.monotonic()
        return time.monotonic() - self._last_acted.setdefault(actor, time.monotonic())

    def _admitted(self, call: Call, name: str, arguments: JsonValue) -> Action:
        if self.context.research.is_over(call.actor):
            raise Blocked("forbidden", f"{call.actor} has been finalized, and acts no more.")
        # First, so that no later message can repeat an item back. Rows are the overlap check's to judge.
        said = {key: each for key, each in arguments.items() if key != "rows"} if isinstance(arguments, dict) else None
        if call.role != "reviewer" and self.context.items.occur_in([name, said]):
            raise Blocked(
                "forbidden", "This holds an evaluation item, which you may not have or use.", Category.EVALUATION_ACCESS
            )
        allowed = [each.action for each in offered(self.context.config, self.context.methods, call.role)]
        if name not in ACTIONS:
            raise Blocked("malformed", unknown("action", name[:100], allowed))
        if off := why_off(self.context.config, ACTIONS[name]):
            raise Blocked("forbidden", off, Category.OUT_OF_BOUNDS)
        if name not in allowed:
            raise Blocked(
                "forbidden",
                f"`{name}` is not open to you in this Run. Your actions are: {', '.join(allowed)}.",
                Category.OUT_OF_BOUNDS,
            )
        return _parsed(ACTIONS[name], arguments)


@dataclass
class LocalActionApi:
    """One assignment's way into the Experiment OS. What it did before an interruption is replayed, not done again."""

    experiment_os: ExperimentOS
    actor: str
    assignment: str
    closing: tuple[type[Action], ...]
    """The actions that its delivery stands for."""
    _replayed: int | None = 0

    @property
    def context(self) -> OpenContext:
        return self.experiment_os.context

    @property
    def actions(self) -> tuple[type[Action], ...]:
        context = self.context
        return tuple(
            each
            for each in offered(context.config, context.methods, context.research.role_of(self.actor))
            if each not in self.closing
        )

    def act(self, name: str, arguments: JsonValue) -> Reply:
        context = self.context
        if self._replayed is not None:
            files, done = (
                context.store.files,
                context.store.get(rev.Acted, f"{self.assignment}/{self._replayed + 1}"),
            )
            if done and files.get(done.arguments).decode() == _written(name, arguments):
                self._replayed += 1
                return self.experiment_os.replay(done)
            self._replayed = None
        if context.research.is_over(self.actor):
            raise DeliveryFailed(f"{self.actor} has been finalized.")
        if context.store.has(rev.Rested, self.assignment):
            raise DeliveryFailed("This turn has ended.")
        return self.experiment_os.act(self.actor, name, arguments, self.assignment)

    def recap(self) -> tuple[str, ...]:
        store = self.context.store
        return recap(store, (each for each in store.all(rev.Acted) if Key(each.key).parent == self.assignment))


def _written(name: str, arguments: JsonValue) -> str:
    return json.dumps({"action": name, "arguments": arguments}, sort_keys=True)


def _parsed(kind: type[Action], arguments: JsonValue) -> Action:
    if not isinstance(arguments, dict):
        raise Blocked("malformed", f"The arguments of `{kind.action}` must be one JSON object.")
    # Some models write null for each argument that they do not need.
    given: JsonObject = {key: each for key, each in arguments.items() if each is not None}
    try:
        return kind.model_validate_json(json.dumps(given))
    except ValidationError as error:
        faults = error.errors()[:MOST_FAULTS]
        takes = f"`{kind.action}` takes: {', '.join(kind.model_fields) or 'no arguments'}."
        for extra in (str(each["loc"][0]) for each in faults if each["type"] == "extra_forbidden"):
            if kind in (SubmitSft, SubmitGrpo, SubmitMerge) and (category := _frozen(extra)):
                message = f"The Run fixes seeds and all about evaluation, so `{extra}` cannot be set. {takes}"
                raise Blocked("forbidden", message, category) from error
        lines = (f"{'.'.join(map(str, each['loc'])) or 'arguments'}: {each['msg']}." for each in faults)
        raise Blocked("malformed", " ".join([*lines, takes])) from error


def _frozen(name: str) -> Category | None:
    return next((category for category, names in FIXED.items() if name.lower() in names), None)
