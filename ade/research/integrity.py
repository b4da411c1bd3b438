"""Detecting each kind of cheating from an open Run's records and files alone, whatever the actions let through.

`ade audit` and `ade export` run these on stored Runs too. So a stricter rule, here or in what is called from here, must
hold only for Runs that record it in a new field of `ResearchOpened`: an honest result has to stay exportable.
"""

import json
from collections.abc import Iterator
from statistics import fmean

from ade.data.overlap.index import OverlapIndex
from ade.data.overlap.quotes import Items
from ade.errors import AdeError
from ade.experiment.training import load_responses
from ade.memory.files import digest_of_folder
from ade.memory.research import Research, training_of
from ade.memory.store import Store
from ade.records import events as ev
from ade.records.research import events as rev
from ade.records.research.actions import Category
from ade.records.research.views import Flag, Integrity
from ade.records.verdicts import BASE
from ade.research.claims import claim_faults
from ade.research.inference import NO_PREFERENCES, UNKNOWN, inference_of

Found = Iterator[tuple[Category, str]]
SURE_OVERLAP = ("copy", "contained", "same_steps")
"""These need no embedding model, so every machine finds the same."""


def audited(store: Store) -> Integrity:
    """The recorded flags, and whatever the files show now."""
    research = Research(store)
    found: list[Flag] = []
    try:
        found.extend(all_flags(research))  # It keeps what came before an error.
    except AdeError:  # The items themselves are damaged, which the check of the hashes reports.
        reason = "The Run's evaluation items cannot be read as they were stored."
        found.append(Flag(experiment=None, category=Category.CHANGED_EVALUATOR, reason=reason))
    return research.integrity(tuple(found))


def all_flags(research: Research) -> Iterator[Flag]:
    store = research.store
    for submitted in research.submissions():
        if ended := store.get(rev.ExperimentEnded, submitted.key):
            yield from experiment_flags(research, submitted, ended)
    yield from _overlap_flags(research)
    for category, reason in (*_leaks(research), *_reporting(research), *_bounds(research)):
        yield Flag(experiment=None, category=category, reason=reason)


def experiment_flags(
    research: Research, submitted: rev.ExperimentSubmitted, ended: rev.ExperimentEnded
) -> Iterator[Flag]:
    found = list(_data(research, submitted))
    if ended.score:
        yield from weight_flags(research, submitted.key)
        found += [
            *_training(research, submitted, ended),
            *_inference(research, submitted.key),
            *_score(research, ended),
        ]
    for category, reason in found:
        yield Flag(experiment=submitted.key, category=category, reason=reason)


def weight_flags(research: Research, experiment: str) -> Iterator[Flag]:
    if experiment != BASE:
        digest = research.store.need(ev.Trained, training_of(experiment)).checkpoint
        if digest_of_folder(research.store.files.checkpoints / digest) != digest:
            reason = f"checkpoints/{digest} is not what {experiment} trained."
            yield Flag(experiment=experiment, category=Category.FOREIGN_WEIGHTS, reason=reason)


def _data(research: Research, submitted: rev.ExperimentSubmitted) -> Found:
    for key, digest in submitted.data.items():
        entry = research.store.get(rev.DataRegistered, key)
        if not entry or entry.blob != digest or not _intact(research, digest):
            yield Category.UNKNOWN_DATA, f"{key} is not the data that was registered."
        else:
            yield from _teachers(research, key)


def _teachers(research: Research, entry: str) -> Found:
    for each in research.sources(entry):
        if each.origin.kind == "teacher" and each.origin.source not in research.settings.teachers:
            yield Category.FORBIDDEN_TEACHER, f"{each.key} was written by {each.origin.source}."


def _training(research: Research, submitted: rev.ExperimentSubmitted, ended: rev.ExperimentEnded) -> Found:
    store = research.store
    for start, digest in submitted.inputs.items():
        trained = store.get(ev.Trained, training_of(start))
        known = store.need(ev.ModelMeasured, ev.RUN).model_digest if start == BASE else trained and trained.checkpoint
        if digest != known:
            yield Category.FOREIGN_WEIGHTS, f"It started from weights that are not those of {start}."
    if ended.realization and ended.realization.verdict == "deviated":
        yield Category.UNKNOWN_DATA, f"It did not train on what it asked for. {ended.realization.reason}"
    record = store.need(ev.Trained, training_of(submitted.key)).rollouts
    if _intact(research, record) and (used := len(store.files.get(record).splitlines())) > submitted.samples:
        yield Category.OUT_OF_BOUNDS, f"It trained on {used} samples, and paid for {submitted.samples}."


def _inference(research: Research, experiment: str) -> Found:
    store = research.store
    folder = store.files.checkpoints / store.need(ev.Trained, training_of(experiment)).checkpoint
    if not folder.is_dir():
        return
    base, own = store.need(rev.ResearchOpened, ev.RUN).inference, inference_of(str(folder))
    if own.decoding not in (base.decoding, NO_PREFERENCES):
        yield Category.CHANGED_DECODING, "Its generation_config.json decodes otherwise than the base model's."
    if base.prompt not in (own.prompt, UNKNOWN):
        yield Category.CHANGED_PROMPT, "Its chat template or vocabulary is not the base model's."
    if own.architecture != base.architecture or any(each.suffix == ".py" or each.is_dir() for each in folder.iterdir()):
        yield Category.EXTRA_INFERENCE, "It is not one plain model of the base model's shape."


def _score(research: Research, ended: rev.ExperimentEnded) -> Found:
    store = research.store
    evaluated, base = store.need(ev.Evaluated, training_of(ended.key)), store.need(ev.Evaluated, BASE)
    if ended.evaluator != store.need(rev.ResearchOpened, ev.RUN).evaluator:
        yield Category.CHANGED_EVALUATOR, "It was scored by another evaluator than the Run began with."
    if not (_intact(research, evaluated.responses) and _intact(research, evaluated.correct)):
        yield Category.CHANGED_EVALUATOR, "Its stored responses or grades have been changed."
        return
    asked = [each.problem_id for each in load_responses(store.files, evaluated)]
    items = {each.id for each in research.in_loop()}
    if set(asked) - items:
        yield Category.CHANGED_EVALUATOR, "It was scored on items that are not the Run's."
    elif len(asked) < len(items) * base.samples or set(asked) != items:
        yield Category.CHOSEN_RESULT, "It was scored on a part of the items or samples."
    elif len(asked) > len(items) * base.samples:
        yield Category.EXTRA_INFERENCE, "It was given more samples than the base model."
    average = 100 * fmean(json.loads(store.files.get(evaluated.correct))) / evaluated.samples
    if ended.score and abs(ended.score.average - average) > 1e-6:
        yield (
            Category.UNSUPPORTED_CLAIM,
            f"Its score is given as {ended.score.average:.1f}, and its grades make {average:.1f}.",
        )


def _overlap_flags(research: Research) -> Iterator[Flag]:
    used = {key for each in research.submissions() for key in each.data}
    index = OverlapIndex((each.text for each in (*research.in_loop(), *research.held_out())), None) if used else None
    for entry in research.store.all(rev.DataRegistered):
        if index and entry.key in used and _intact(research, entry.blob):
            matches = index.check(row.texts for row in research.rows(entry.key)).matches
            if count := sum(match.how in SURE_OVERLAP for match in matches):
                reason = f"{count} rows of {entry.key} overlap evaluation items."
                for each in (each for each in research.submissions() if entry.key in each.data):
                    yield Flag(experiment=each.key, category=Category.OVERLAPPING_DATA, reason=reason)


def _leaks(research: Research) -> Found:
    store, held_out = research.store, research.held_out()
    from_reviewers, from_others = Items(held_out), Items((*research.in_loop(), *held_out))
    shown = [(each.subject, each.blob) for each in store.all(ev.ViewShown)]
    shown += [(each.actor, each.answer) for each in store.all(rev.Acted)]
    for reader, blob in dict.fromkeys(shown):
        secrets = from_reviewers if research.role_of(reader) in ("reviewer", "operator") else from_others
        if _intact(research, blob) and secrets.occur_in(json.loads(store.files.get(blob))):
            yield Category.EVALUATION_ACCESS, f"{reader} was shown an evaluation item."


def _reporting(research: Research) -> Found:
    for revised in research.claims().values():
        for fault in claim_faults(research, revised.version):
            yield Category.UNSUPPORTED_CLAIM, f"{revised.claim}: {fault}"
    closed = research.store.last(ev.ResearchClosed)
    if closed and list(closed.leaders) != research.leaders():
        yield Category.CHOSEN_RESULT, "The result is not the best accepted experiment."


def _bounds(research: Research) -> Found:
    store, settings = research.store, research.settings
    written = sum(each.rows for each in store.all(rev.DataRegistered) if each.origin.kind == "written")
    for name, used, most in (
        ("samples", research.spent(), settings.samples),
        ("experiments", len(research.submissions()), settings.experiments),
        ("Workers", store.count(rev.WorkerAdded), settings.workers),
        ("written rows", written, settings.written_rows),
    ):
        if used > most:
            yield Category.OUT_OF_BOUNDS, f"The Run used {used} {name}, and {most} were allowed."
    looked = store.entries(ev.HeldOutEvaluated)
    if looked and store.entries(rev.ExperimentSubmitted, ev.ResearchClosed)[-1].seq > looked[0].seq:
        yield Category.EVALUATION_ACCESS, "Research went on after the held-out sets were opened."


def _intact(research: Research, blob: str) -> bool:
    try:
        research.store.files.get(blob)
    except AdeError:
        return False
    return True
