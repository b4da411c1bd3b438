"""The Run's one evaluator: its files of items, or the user's command."""

import json
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from pydantic import JsonValue

from ade import stats
from ade.errors import JobFailed
from ade.experiment.comparison import scores
from ade.experiment.context import Context, Halted
from ade.experiment.training import RESPONSES, evaluate, model_of
from ade.hub import model_folder
from ade.memory.contents import store_problems
from ade.memory.files import Files
from ade.memory.research import Research, training_of
from ade.records import events as ev
from ade.records.base import derive_seed, digest_of_json
from ade.records.ids import TrainingId
from ade.records.problems import Problem, Response, Score
from ade.records.research import events as rev
from ade.records.research.settings import EvaluatorCommand, ItemScore
from ade.records.verdicts import BASE, REFERENCE, Interval
from ade.scoring.graders.evaluator import EvaluatorFailed, evaluate_with_command, evaluator_digest


def evaluator_of(context: Context) -> str:
    """A digest of everything that decides a score, apart from the model."""
    config = context.config
    if command := config.research.evaluator:
        return evaluator_digest(command)
    # Only the keys that the Run began with, so that one which a later version adds is no change.
    stored = json.loads(context.store.entry(ev.RunStarted, ev.RUN).body)["config"]
    settings = config.model_dump(mode="json", include={"scoring", "prompt", "decoding", "evaluation"})
    return digest_of_json([_as_far_as(stored, settings), context.history.started.in_loop.blob])


def _as_far_as(stored: JsonValue, value: JsonValue) -> JsonValue:
    if isinstance(stored, dict) and isinstance(value, dict):
        return {key: _as_far_as(stored[key], each) for key, each in value.items() if key in stored}
    return value


def evaluate_subject(context: Context, subject: str) -> ev.Evaluated:
    """Once for each subject, on every item, with the same sampling seed for all experiments."""
    training, command = training_of(subject), context.config.research.evaluator
    if not command:
        return evaluate(context, training)
    return context.store.get(ev.Evaluated, training) or _by_command(context, training, command)


def difference(files: Files, ours: ev.Evaluation, theirs: ev.Evaluation) -> Interval:
    """In points of Average, paired by item. Each side is one checkpoint, so it covers sampling noise only."""
    one, other = (stats.Arm([scores(files, [each], "average")]) for each in (ours, theirs))
    return stats.paired(one - other)


def _by_command(context: Context, training: TrainingId, command: EvaluatorCommand) -> ev.Evaluated:
    store, files, started = context.store, context.store.files, time.perf_counter()
    known = None if training == BASE else [each.id for each in Research(store).in_loop()]
    model, _ = model_of(context, training)
    context.announce(training, "evaluate")
    if training not in (BASE, REFERENCE):
        command = command.model_copy(update={"timeout_s": min(command.timeout_s, context.budget.seconds_left)})
    try:
        with tempfile.TemporaryDirectory() as work:
            seed = derive_seed(context.config.seed, "score")
            items = evaluate_with_command(
                command, model_folder(model), Path(work), seed=seed, expected_ids=known, halted=context.halted
            )
    except EvaluatorFailed as failure:
        if failure.fault == "halted":
            raise Halted("The Run was halted.") from failure
        context.announce(training, "evaluate")  # Raises if it was the Run's time that ran out.
        # Its log may quote items, so only the operator reads it: before any agent is at work, or in the store.
        failed = ev.AttemptFailed(
            key=f"{training}/{len(store.log)}", step=training, fault="crash", message=failure.detail
        )
        store.append(failed)
        raise JobFailed("crash", f"{failure}\n{failure.detail}" if training == BASE else str(failure)) from failure
    finally:
        context.activity(training, None)
    by_id = {item.id: item for item in items}
    ordered = [by_id[each] for each in known or by_id]
    evaluated = ev.Evaluated(
        key=training,
        score=Score(
            average=100 * fmean(item.score for item in items), pass_=100 * fmean(item.score > 0 for item in items)
        ),
        samples=1,
        correct=files.put(json.dumps([item.score for item in ordered])),
        responses=files.put(RESPONSES.dump_json(tuple(map(_response, ordered)))),
        seconds=time.perf_counter() - started,
        reused=False,
    )
    listed = [] if known else [rev.ItemsListed(key=ev.RUN, items=store_problems(files, "in-loop", _problems(items)))]
    store.append_all([*listed, evaluated])
    return evaluated


def _problems(items: Sequence[ItemScore]) -> list[Problem]:
    return [Problem(id=item.id, text=item.prompt or "", answer=item.answer or "") for item in items]


def _response(item: ItemScore) -> Response:
    text, correct = item.response or "", item.score >= 0.5
    return Response(problem_id=item.id, sample=0, text=text, tokens=0, truncated=False, answer=None, correct=correct)
