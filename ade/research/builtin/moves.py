"""A built-in Worker: what it can do with a checkpoint and some samples, and how it spends them."""

from collections.abc import Callable
from dataclasses import dataclass

from pydantic import TypeAdapter

from ade.errors import DeliveryFailed
from ade.records.base import derive_seed
from ade.records.llm import JsonObject
from ade.records.research.actions import (
    Action,
    DeriveData,
    FinalizeWorker,
    Generate,
    Reply,
    Request,
    SubmitGrpo,
    SubmitMerge,
    SubmitSft,
    SyncResults,
)
from ade.records.research.views import EntryBrief, ExperimentBrief, OpenView, WorkerView
from ade.records.verdicts import BASE
from ade.roles.agent import ActionApi


def attempt(api: ActionApi, action: Action) -> Reply:
    return api.act(action.action, action.model_dump(mode="json", exclude_defaults=True))


def do(api: ActionApi, action: Action) -> JsonObject:
    """For an action whose result is an object, and without which it cannot go on."""
    reply = attempt(api, action)
    if reply.error:
        raise Refused(reply.error.message)
    assert isinstance(reply.result, dict)
    return reply.result


class Refused(DeliveryFailed):
    pass


MOST_EPOCHS = 3
RESPONSES = 2
SELECTING = """import random
import re

EQUATION = re.compile(r"(?<![\\d.,/*+-] )(?<![\\d.,])(-?\\d+) *([-+*/]) *(\\d+) *= *(-?\\d+)(?![.,]?\\d)")


def holds(left, sign, right, result):
    left, right, result = int(left), int(right), int(result)
    return {{"+": left + right == result, "-": left - right == result, "*": left * right == result}}.get(
        sign, right * result == left
    )


def shows_sound_work(row):
    steps = EQUATION.findall(row["response"])
    return bool(steps) and all(holds(*step) for step in steps) and steps[-1][-1] == row["answer"]


def make(entries):
    rows = {{(row["prompt"], row["response"]): row for entry in entries.values() for row in entry if row["response"]}}
    graded = any(row["correct"] is not None for row in rows.values())
    kept = [row for row in rows.values() if (row["correct"] or not graded){condition}]
    random.Random({seed}).shuffle(kept)
    return kept[:{count}]
"""
HARDER_HALF = """def make(entries):
    rows = {row["prompt"]: row for entry in entries.values() for row in entry if row["answer"]}
    ranked = sorted(rows.values(), key=lambda row: (row["level"] or 0, len(row["prompt"])))
    return [row | {"response": None} for row in ranked[len(ranked) // 2 :]]
"""


@dataclass(frozen=True)
class Step:
    """One experiment that a Worker is about to prepare."""

    api: ActionApi
    view: OpenView
    start: str
    samples: int
    rate: float
    """The share of the default learning rate."""
    seed: int


@dataclass(frozen=True)
class Move:
    summary: str
    method: str
    needs: Callable[[OpenView], bool]
    request: Callable[[Step], Request]
    opens: bool = False
    """Worth trying with no evidence. The others wait for a diagnostic, or for the openers to be used up."""

    def possible(self, view: OpenView) -> bool:
        return self.method in view.task.methods and self.needs(view)


def _given(view: OpenView) -> list[EntryBrief]:
    return [entry for entry in view.pool if entry.origin in ("task", "download")]


def _problems(view: OpenView) -> list[str]:
    return [
        entry.id for entry in sorted(_given(view), key=lambda each: each.with_answer != each.rows) if entry.with_answer
    ][:1]


def _demonstrations(view: OpenView) -> list[str]:
    return [entry.id for entry in _given(view) if entry.with_response]


def _rivals(view: OpenView, start: str) -> list[str]:
    """The other accepted checkpoints, best first, without those that `start` descends from."""
    by_id, ancestors, todo = {each.id: each for each in view.experiments}, set(), [start]
    while todo:
        ancestors.add(key := todo.pop())
        todo += by_id[key].starts if key != BASE else ()
    accepted = (each for each in view.experiments if each.status == "accepted" and not each.repeats)
    others = [each for each in accepted if each.id not in ancestors]
    return [each.id for each in sorted(others, key=lambda each: -(each.score.average if each.score else 0))]


def _fine_tune(step: Step, why: str, made: dict[str, object], samples: int) -> Request:
    rows = int(str(made["rows"]))
    if not rows:
        raise Refused("No row was good enough to train on.")
    return SubmitSft(
        why=why,
        start=step.start,
        entries=(str(made["entry"]),),
        epochs=max(min(samples // rows, MOST_EPOCHS), 1),
        learning_rate=step.view.task.sft["learning_rate"] * step.rate,
    )


def _imitate(step: Step, name: str = "Demonstrations with the right answer", condition: str = "") -> Request:
    script = SELECTING.format(condition=condition, seed=step.seed, count=step.samples)
    made = do(step.api, DeriveData(name=name, script=script, inputs=tuple(_demonstrations(step.view))))
    return _fine_tune(step, f"{name} should teach what a good response looks like.", dict(made), step.samples)


def _imitate_checked(step: Step) -> Request:
    return _imitate(step, "Demonstrations whose every step holds", " and shows_sound_work(row)")


def _self_train(step: Step) -> Request:
    # Were every response right, half of the samples would still pay for one epoch.
    prompts = max(step.samples // 2 // RESPONSES, 1)
    name, (entry,) = f"Right responses of {step.start}", _problems(step.view)
    made = do(
        step.api,
        Generate(name=name, entry=entry, model=step.start, prompts=prompts, responses=RESPONSES, keep="correct"),
    )
    return _fine_tune(
        step, "Its own right responses should crowd out the wrong.", dict(made), step.samples - prompts * RESPONSES
    )


def _reinforce(step: Step, entries: tuple[str, ...] = ()) -> Request:
    recipe = step.view.task.grpo
    return SubmitGrpo(
        why="Rewarding the outcome should turn occasional successes into regular ones.",
        start=step.start,
        entries=entries or tuple(_problems(step.view)),
        steps=max(int(step.samples // (recipe["prompts_per_step"] * recipe["group_size"])), 1),
        learning_rate=recipe["learning_rate"] * step.rate,
    )


def _reinforce_hard(step: Step) -> Request:
    made = do(step.api, DeriveData(name="The harder half", script=HARDER_HALF, inputs=tuple(_problems(step.view))))
    return _reinforce(step, (str(made["entry"]),))


def _merge(step: Step) -> Request:
    if not (rivals := _rivals(step.view, step.start)):
        raise Refused("There is no other line to merge with.")
    return SubmitMerge(why="Two lines that solve different items may add up.", starts=(step.start, rivals[0]))


def _has_problems(view: OpenView) -> bool:
    return bool(_problems(view))


def _has_demonstrations(view: OpenView) -> bool:
    return bool(_demonstrations(view))


MOVES = {
    "imitate": Move("SFT on demonstrations with the right answer", "sft", _has_demonstrations, _imitate, opens=True),
    "reinforce": Move("GRPO on the outcome", "grpo", _has_problems, _reinforce, opens=True),
    "self_train": Move("SFT on the checkpoint's own right responses", "sft", _has_problems, _self_train, opens=True),
    "imitate_checked": Move(
        "SFT on demonstrations whose arithmetic holds", "sft", _has_demonstrations, _imitate_checked
    ),
    "reinforce_hard": Move("GRPO on the harder half of the problems", "grpo", _has_problems, _reinforce_hard),
    "merge": Move("A merge with the best other line", "merge", lambda view: len(view.experiments) > 1, _merge),
}


GENTLER = 1 / 3
BRIEF = TypeAdapter(ExperimentBrief)


def work(view: WorkerView, api: ActionApi) -> FinalizeWorker:
    order = view.order
    moves = list(order.moves) or [name for name, move in MOVES.items() if move.opens and move.possible(view)][:1]
    if len(moves) == 1 and MOVES[moves[0]].method != "merge":
        moves *= 2
    start, rate, told = order.start, 1.0, []
    for number, name in enumerate(moves):
        step = Step(api, view, start, order.samples // len(moves), rate, derive_seed(view.seed, number))
        try:
            if not MOVES[name].possible(view):
                raise Refused("The pool has nothing for it.")
            result = _result(api, str(do(api, MOVES[name].request(step))["experiment"]))
        except Refused as refusal:
            told.append(f"`{name}` from {start} could not be tried. {refusal}")
            break
        if result.status != "accepted" or not result.score or not result.against_start:
            told.append(f"`{name}` from {start} is {result.id}, which is {result.status}.")
            break
        told.append(
            f"`{name}` from {start} is {result.id}: Average {result.score.average:.1f}, {result.against_start}."
        )
        start, rate = (result.id, rate) if result.against_start.value > 0 else (start, rate * GENTLER)
    return FinalizeWorker(summary=" ".join(told)[:2000] or "The pool has nothing that a built-in Worker can train on.")


def _result(api: ActionApi, experiment: str) -> ExperimentBrief:
    while True:
        results = attempt(api, SyncResults()).result
        assert isinstance(results, list)
        fields = next(each for each in results if isinstance(each, dict) and each["id"] == experiment)
        brief = BRIEF.validate_python({name: fields[name] for name in ExperimentBrief.model_fields})
        if brief.status not in ("staged", "running"):
            return brief
