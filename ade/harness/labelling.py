"""The Review Worker labels the records that a design names. A model's labels are cached by content, across Runs."""

import json
import random
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import TypeGuard

from ade.caching import AnswerCache
from ade.errors import DeliveryFailed
from ade.experiment.consult import consult
from ade.experiment.context import Context
from ade.memory.contents import Evidence, store_table
from ade.records import events as ev
from ade.records.base import derive_seed, digest_of
from ade.records.config import BUILTIN
from ade.records.deliveries import Criterion, Labels, TableReview
from ade.records.evidence import Fields, Table
from ade.records.views import LabellingView

COUNT_FIELDS = ("table", "labelled", "failed")

Given = dict[str, dict[str, str]]
"""For each record, its label for each criterion that got an allowed one."""


def label(context: Context, trial: str) -> None:
    store = context.store
    designed = store.get(ev.ReviewDesigned, trial)
    design = designed.design if designed else None
    if design is None or store.get(ev.ReviewLabelled, trial):
        return
    context.announce(trial, "labelling")
    evidence = Evidence(store.need(ev.EvidencePackaged, trial).tables, store.files)
    rows: list[Fields] = []
    counts: dict[str, Fields] = {}
    for review in design.reviews:
        records = _chosen(review, evidence.table(f"{trial}/{review.table}"), derive_seed(context.config.seed, "review"))
        given = _labels(context, trial, review, records)
        rows += [_row(review, record, given.get(record, {})) for record in records]
        counts |= {criterion.id: _counts(review, criterion, list(records), given) for criterion in review.criteria}
    tables = (
        Table("labels", "The Review Worker's labels for each record.", {str(n): row for n, row in enumerate(rows)}),
        Table("label_counts", "For each criterion, how often each label was given.", counts),
    )
    store.append(ev.ReviewLabelled(key=trial, tables=tuple(store_table(store.files, trial, each) for each in tables)))


def _chosen(review: TableReview, table: dict[str, Fields], seed: int) -> dict[str, Fields]:
    named = set(review.records)
    chosen = named | set(random.Random(seed).sample([record for record in table if record not in named], review.sample))
    return {record: fields for record, fields in table.items() if record in chosen}


def _labels(context: Context, trial: str, review: TableReview, records: dict[str, Fields]) -> Given:
    config, worker = context.config, context.config.agents.of("review_worker")
    if worker == BUILTIN:
        return _ask(context, trial, review, records)
    cache = AnswerCache("labels")
    asked = digest_of(" ".join([worker, *(each.digest() for each in (*context.history.prompts, *review.criteria))]))
    keys = {record: digest_of(asked + json.dumps(fields, sort_keys=True)) for record, fields in records.items()}
    known = cache.read(keys.values())
    given = {record: labels for record, key in keys.items() if _is_whole(labels := known.get(key), review)}
    missing, size = [record for record in records if record not in given], config.review.batch_size
    batches = [{record: records[record] for record in missing[at : at + size]} for at in range(0, len(missing), size)]

    def ask_in_turn(share: Sequence[dict[str, Fields]]) -> None:
        for batch in share:
            for record, labels in _ask(context, trial, review, batch).items():
                given[record] = labels
                if _is_whole(labels, review):
                    cache.write({keys[record]: labels})

    strands = config.llm.for_model(worker).concurrency
    context.together(partial(ask_in_turn, batches[strand::strands]) for strand in range(strands))
    return given


def _is_whole(labels: object, review: TableReview) -> TypeGuard[dict[str, str]]:
    return isinstance(labels, dict) and all(labels.get(each.id) in each.labels for each in review.criteria)


def _ask(context: Context, trial: str, review: TableReview, records: dict[str, Fields]) -> Given:
    view = LabellingView(subject=trial, criteria=review.criteria, records=records)
    try:
        return consult(context, f"label-{review.table}-{digest_of(' '.join(records))[:8]}", view, Labels, _allowed)
    except DeliveryFailed:
        return {}


def _allowed(delivered: Labels, view: LabellingView, _: Evidence) -> Given:
    rubric = {criterion.id: criterion.labels for criterion in view.criteria}
    return {
        record: {
            name: given for name, given in delivered.labels.get(record, {}).items() if given in rubric.get(name, ())
        }
        for record in view.records
    }


def _row(review: TableReview, record: str, given: dict[str, str]) -> Fields:
    status = "labelled" if len(given) == len(review.criteria) else "failed"
    return {"record": record, "table": review.table, "status": status, "labels": dict(given)}


def _counts(review: TableReview, criterion: Criterion, records: Sequence[str], given: Given) -> Fields:
    tally = Counter(each for record in records if (each := given.get(record, {}).get(criterion.id)))
    labelled = tally.total()
    counts: Fields = {name: tally[name] for name in criterion.labels}
    if labelled:
        counts |= {f"{name}_percent": round(100 * tally[name] / labelled, 1) for name in criterion.labels}
    return counts | {"table": review.table, "labelled": labelled, "failed": len(records) - labelled}
