"""Selection moves for any domain. They read the features that ADE measures of each row."""

from dataclasses import dataclass
from typing import Literal

from ade.records.config import RunConfig
from ade.records.evidence import Fields
from ade.tasks.features import NEAR_COPY
from ade.tasks.playbook import Diagnostic, Move

STRENGTHS = (0.5, 0.9, 1.0)


@dataclass(frozen=True)
class Piece:
    """`code` defines a function of the move's name, which may call `question(candidate)` and `response(candidate)`.

    - `weigh`: `name(candidates, value)` returns a weight for each candidate.
    - `judge`: `async name(candidates, value, judge)` does so for a shortlist, by `await judged(...)`.
    - `order`: `name(order, value, size)` reorders the weighted draw, of which the first `size` are taken.
    """

    move: Move
    code: str
    stage: Literal["weigh", "judge", "order"] = "weigh"
    imports: tuple[str, ...] = ()


UNEVEN = 1.3
"""A label is uneven with this many times its fair share of the selection, or as many times fewer."""
FEW_OF_A_LABEL = 2
QUARTER = 25


def _measured(config: RunConfig) -> bool:
    return config.data.features


def _number(example: Fields, name: str) -> float | None:
    value = example.get(name)
    return value if isinstance(value, int | float) else None


def _uneven(example: Fields) -> bool | None:
    ratio = _number(example, "label_share_ratio")
    return None if ratio is None else not 1 / UNEVEN <= ratio <= UNEVEN


def _thin(example: Fields) -> bool | None:
    count = _number(example, "label_count")
    return None if count is None else count <= FEW_OF_A_LABEL


def _close_to(limit: float, example: Fields) -> bool | None:
    similarity = _number(example, "nearest_selected")
    return None if similarity is None else similarity >= limit


def _lonely_label(example: Fields) -> bool | None:
    agreement = _number(example, "label_agreement")
    return None if agreement is None else agreement == 0


def _loss_between(low: float, high: float, example: Fields) -> bool | None:
    percentile = _number(example, "loss_percentile")
    return None if percentile is None else low <= percentile < high


def _move(name: str, title: str, action: str, mechanism: str, fault: Diagnostic, values: tuple[float, ...]) -> Move:
    return Move(name, title, action, mechanism, fault, values, fits=_measured, needs_fault=True)


BALANCED = Piece(
    _move(
        "balanced",
        "Balance the labels",
        "Give no label more than its even share of the selection, divided by {value}.",
        "A random draw gives some labels many rows and others hardly any, and the model neglects the rare ones.",
        Diagnostic("uneven_label", "examples", "have a label that is far from its even share", _uneven),
        (0.7, 0.9, 1.0),
    ),
    """
def balanced(order, strength, size):
    share = size / len({candidate["label"] for candidate in order}) / strength
    places = places_in_label(order)
    return [order[at] for at in sorted(range(len(order)), key=lambda at: max(places[at], math.floor(share)))]
""",
    stage="order",
)
COVERED = Piece(
    _move(
        "covered",
        "Cover every label",
        "Take {value:g} rows of every label first, and draw the rest as before.",
        "A label that is never shown cannot be answered, and one that is shown once is barely learned.",
        Diagnostic("thin_label", "examples", f"have a label with at most {FEW_OF_A_LABEL} rows selected", _thin),
        (2, 3, 4),
    ),
    """
def covered(order, least, size):
    places = places_in_label(order)
    return [order[at] for at in sorted(range(len(order)), key=lambda at: max(min(places[at], least + 1), least))]
""",
    stage="order",
)
DIVERSE = Piece(
    _move(
        "diverse",
        "Spread the wordings",
        "Pass over a row whose wording has a similarity of {value} or more to one that is taken already.",
        "Rows that are worded alike teach the same thing, and leave other wordings unseen.",
        Diagnostic("alike", "examples", "are worded like another selected one", lambda each: _close_to(0.3, each)),
        (0.6, 0.4, 0.2),
    ),
    """
def diverse(order, limit, size):
    taken, shunned, first, later = set(), set(), [], []
    for candidate in order:
        alike = {each["id"] for each in candidate["neighbours"] if each["similarity"] >= limit}
        if candidate["candidate_id"] in shunned or alike & taken:
            later.append(candidate)
        else:
            first.append(candidate)
            taken.add(candidate["candidate_id"])
            shunned |= alike
    return first + later
""",
    stage="order",
)
NO_NEAR_COPIES = Piece(
    _move(
        "no_near_copies",
        "Drop near-copies",
        "In a random draw, take {value} of the weight off each row that nearly copies an earlier one.",
        "A near-copy adds little, and doubles the weight of whatever flaw its original has.",
        Diagnostic(
            "near_copy", "examples", "nearly copy another selected one", lambda each: _close_to(NEAR_COPY, each)
        ),
        STRENGTHS,
    ),
    f"""
def no_near_copies(candidates, strength):
    weights, seen = [], set()
    for candidate in candidates:
        copies = any(each["id"] in seen and each["similarity"] >= {NEAR_COPY} for each in candidate["neighbours"])
        weights.append(1 - strength if copies else 1)
        seen.add(candidate["candidate_id"])
    return weights
""",
)
CLEAN_LABELS = Piece(
    _move(
        "clean_labels",
        "Avoid doubtful labels",
        "In a random draw, weigh each row by how far its neighbours share its label, to the power {value}.",
        "A row whose label differs from that of every row like it is often mislabelled, and SFT learns the error.",
        Diagnostic("doubtful_label", "examples", "have a label that none of their neighbours has", _lonely_label),
        (0.5, 1.0, 3.0),
    ),
    """
def clean_labels(candidates, power):
    agreements = [candidate["label_agreement"] for candidate in candidates]
    return [(0.5 if each is None else 0.05 + each) ** power for each in agreements]
""",
)
HARDER = Piece(
    _move(
        "harder",
        "Prefer what the model finds hard",
        "In a random draw, weigh each row by the rank of the starting model's loss on it, to the power {value}.",
        "A row that the starting model already predicts has little to teach it.",
        Diagnostic(
            "easy", "examples", "are in the pool's easiest quarter", lambda each: _loss_between(0, QUARTER, each)
        ),
        (0.5, 1.0, 3.0),
    ),
    """
def harder(candidates, power):
    return [rank**power for rank in loss_ranks(candidates)]
""",
)
EASIER = Piece(
    _move(
        "easier",
        "Prefer what the model finds easy",
        "In a random draw, weigh each row by how low the starting model's loss on it ranks, to the power {value}.",
        "The rows with the highest loss are the odd and the wrong ones, from which a few updates learn little.",
        Diagnostic(
            "hard",
            "examples",
            "are in the pool's hardest quarter",
            lambda each: _loss_between(100 - QUARTER, 101, each),
        ),
        (0.5, 1.0, 3.0),
    ),
    """
def easier(candidates, power):
    return [(1 - rank) ** power for rank in loss_ranks(candidates)]
""",
)
VALID_FORMAT = Piece(
    _move(
        "valid_format",
        "Drop replies that cannot be read",
        "In a random draw, take {value} of the weight off rows in whose reply the grader finds no answer.",
        "SFT teaches the form of a reply before its content, and a malformed one scores nothing.",
        Diagnostic(
            "malformed",
            "examples",
            "give no answer that the grader can read",
            lambda each: None if each.get("valid_format") is None else not each["valid_format"],
        ),
        STRENGTHS,
    ),
    """
def valid_format(candidates, strength):
    return [1 - strength if candidate["valid_format"] is False else 1 for candidate in candidates]
""",
)

# Those that reorder the draw apply in this order, so that balance has the last word.
FEATURE_MOVES = (CLEAN_LABELS, NO_NEAR_COPIES, HARDER, EASIER, VALID_FORMAT, DIVERSE, COVERED, BALANCED)

HELPERS = {
    "places_in_label(": '''
def places_in_label(order):
    """For each candidate, 1 if it is the first with its label, 2 if the second, and so on."""
    counts, places = {}, []
    for candidate in order:
        counts[candidate["label"]] = counts.get(candidate["label"], 0) + 1
        places.append(counts[candidate["label"]])
    return places
''',
    "loss_ranks(": '''
def loss_ranks(candidates):
    """From near 0 for the lowest loss to near 1 for the highest."""
    ranks = [0.0] * len(candidates)
    for rank, at in enumerate(sorted(range(len(candidates)), key=lambda at: candidates[at]["base_loss"] or 0)):
        ranks[at] = (rank + 0.5) / len(candidates)
    return ranks
''',
}
