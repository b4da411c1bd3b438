"""What strategies are told of each training row, beyond its text: its loss, its label, and the rows most like it."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from ade.data.labels import labeller
from ade.records.config import RunConfig
from ade.records.jobs import MeasureJob
from ade.records.problems import Neighbour, RowFeatures
from ade.records.recipe import GraderKind
from ade.scoring.graders.registry import is_readable, training_target
from ade.tasks.pools import TrainingData
from ade.tasks.task import locate_model

NEIGHBOURS = 8
NEAR_COPY = 0.8
"""From this cosine on, two rows say much the same."""
# A word, or one character of the scripts that have no spaces.
TERM = r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+|[^\w\s]"
WORKING_MEMORY_MB = 64

GUIDE = """Each also has what ADE measured of its row, or None where that does not apply:

- `base_loss`: the starting model's mean loss on the tokens of the row's target. A high one is hard, or wrong.
- `label`: {label}, where answers repeat as labels do.
- `neighbours`: up to {count} rows that are worded most like it, as `{{"id", "similarity"}}`, nearest first. The
  similarity is the cosine of their TF-IDF vectors; from {near} on, two rows are near-copies.
- `label_agreement`: the share of those neighbours that have its label. A low one may mean a wrong label, or only
  an unusual wording.
- `valid_format`: whether the grader finds an answer in the target.
"""


def features_guide(label: str) -> str:
    return GUIDE.format(label=label, count=NEIGHBOURS, near=NEAR_COPY)


def losses_job(config: RunConfig, data: TrainingData) -> MeasureJob:
    return MeasureJob(
        model=locate_model(config.model),
        prompting=config.prompt,
        problems=(),
        trajectories=data.targets(config.scoring.grader.kind),
        added_tokens=config.sft.added_tokens,
        losses=True,
    )


def row_features(data: TrainingData, grader: GraderKind, losses: Mapping[str, float | None]) -> dict[str, RowFeatures]:
    rows = [(each.id, each.text, training_target(each, grader)) for each in data.problems]
    rows += [(each.id, each.prompt, each.turns[-1].text) for each in data.trajectories]
    ids, label = [row[0] for row in rows], labeller(data.answers, grader)
    labels = [label(answer) if label else None for answer in data.answers]
    features = {}
    for (row_id, _, target), own, near in zip(rows, labels, _nearest([row[1] for row in rows]), strict=True):
        loss = losses.get(row_id)
        features[row_id] = RowFeatures(
            base_loss=None if loss is None else round(loss, 4),
            label=own,
            label_agreement=round(fmean(labels[at] == own for at, _ in near), 3) if own and near else None,
            valid_format=None if target is None else is_readable(target, grader),
            neighbours=tuple(Neighbour(id=ids[at], similarity=similarity) for at, similarity in near),
        )
    return features


def _nearest(texts: Sequence[str]) -> list[list[tuple[int, float]]]:
    from sklearn import config_context
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.neighbors import NearestNeighbors

    if len(texts) < 2:
        return [[] for _ in texts]
    vectors = TfidfVectorizer(token_pattern=TERM, ngram_range=(1, 2), sublinear_tf=True).fit_transform(texts)
    with config_context(working_memory=WORKING_MEMORY_MB):
        search = NearestNeighbors(n_neighbors=min(NEIGHBOURS, len(texts) - 1), metric="cosine").fit(vectors)
        distances, places = search.kneighbors()
    return [
        [(at, round(1 - distance, 3)) for at, distance in zip(*row, strict=True) if distance < 1]
        for row in zip(places.tolist(), distances.tolist(), strict=True)
    ]
