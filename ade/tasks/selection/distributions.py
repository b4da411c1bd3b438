"""A selection beside the candidates that it was drawn from."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from statistics import fmean

from ade.records.evidence import Fields, Table
from ade.records.trajectories import Trajectory
from ade.tasks.contract import Pool
from ade.tasks.data.overlap import normal_form
from ade.tasks.selection.inventory import UNLABELED

LENGTH_PARTS = 4
MOST_VALUES = 12
"""Of one facet. Rarer values are counted together."""
OTHERS = "(all others)"
EXAMPLES_SHOWN = 3
SHOWN_CHARACTERS = 200


@dataclass(frozen=True)
class Share:
    facet: str
    value: str
    selected: int
    selected_percent: float
    candidates: int
    candidate_percent: float


def distribution_table(pool: Pool, selected: Collection[str]) -> Table:
    records: dict[str, Fields] = {str(number): dict(vars(each)) for number, each in enumerate(_shares(pool, selected))}
    description = "The selected trajectories against all candidates, by domain, difficulty, length and copies."
    return Table("distribution", description, records)


def selection_report(pool: Pool, selected: Collection[str]) -> str:
    kept = [each for each in pool.trajectories if each.id in selected]
    dropped = [each for each in pool.trajectories if each.id not in selected]
    problems = len({normal_form(each.prompt) for each in kept})
    lines = [
        f"Selected {len(kept)} of {len(pool.trajectories)} trajectories, on {problems} different problems, with "
        f"{fmean(pool.tokens[each.id] for each in kept):.1f} tokens on average against "
        f"{fmean(pool.tokens.values()):.1f} in the pool."
    ]
    lines += [
        f"- {share.facet} {share.value}: {share.selected_percent}% of the selected, {share.candidate_percent}% of all."
        for share in _shares(pool, selected)
    ]
    for heading, trajectories in (("Some that were selected:", kept), ("Some that were not:", dropped)):
        if trajectories:
            lines += ["", heading, *map(_excerpt, trajectories[:EXAMPLES_SHOWN])]
    return "\n".join(lines)


def _excerpt(trajectory: Trajectory) -> str:
    return f"  {trajectory.prompt[:SHOWN_CHARACTERS]!r} -> {trajectory.response[:SHOWN_CHARACTERS]!r}"


def _shares(pool: Pool, selected: Collection[str]) -> Iterator[Share]:
    for facet, value_of in _facets(pool).items():
        values = {each.id: value_of(each) for each in pool.trajectories}
        common = dict(Counter(values.values()).most_common(MOST_VALUES))
        values = {each: value if value in common else OTHERS for each, value in values.items()}
        candidates, chosen = Counter(values.values()), Counter(values[each] for each in selected)
        # Shorter first, so that numbers come in their order.
        for value in sorted(candidates, key=lambda value: (len(value), value)):
            yield Share(
                facet=facet,
                value=value,
                selected=chosen[value],
                selected_percent=round(100 * chosen[value] / chosen.total(), 1),
                candidates=candidates[value],
                candidate_percent=round(100 * candidates[value] / candidates.total(), 1),
            )


def _facets(pool: Pool) -> Mapping[str, Callable[[Trajectory], str]]:
    lengths = sorted(pool.tokens.values())
    edges = sorted({lengths[(len(lengths) * part - 1) // LENGTH_PARTS] for part in range(1, LENGTH_PARTS + 1)})
    spans = [f"{low + 1} to {high}" for low, high in zip([lengths[0] - 1, *edges], edges, strict=False)]
    copies = Counter(normal_form(each.prompt) for each in pool.trajectories)
    labelled = any(row.label for row in pool.features.values())
    return {
        **({"label": lambda each: pool.features[each.id].label or UNLABELED} if labelled else {}),
        "domain": lambda each: each.domain or UNLABELED,
        "difficulty": lambda each: each.difficulty or UNLABELED,
        "tokens": lambda each: spans[bisect_left(edges, pool.tokens[each.id])],
        "problem": lambda each: "asked once" if copies[normal_form(each.prompt)] == 1 else "asked more than once",
    }
