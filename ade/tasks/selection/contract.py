"""The selection contract: a strategy chooses a fixed number of trajectories from a pool."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Collection, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from statistics import fmean
from string import Template

from pydantic import JsonValue

from ade.data.overlap.repeats import normal_form
from ade.errors import StrategyError
from ade.records.config import BUILTIN, RunConfig
from ade.records.evidence import Fields, Table
from ade.records.problems import Group, Trajectory
from ade.records.recipe import Binding, SftBinding
from ade.records.verdicts import Realization
from ade.sandbox.process import Callback
from ade.scoring.judge.criteria import known_criteria
from ade.tasks.contract import MOST_REQUESTS, Bench, Contract, Judging, Pool, Training, call_strategy, shown
from ade.tasks.features import features_guide

UNLABELED = "unlabeled"
LENGTH_BINS = {4096: "le_4096", 8192: "4097_8192", 16384: "8193_16384"}
LONGEST_BIN = "gt_16384"


def inventory(pool: Pool) -> list[Fields]:
    measured = {name: row.model_dump(mode="json") for name, row in pool.features.items()}
    return [_candidate(each, pool.tokens[each.id]) | measured.get(each.id, {}) for each in pool.trajectories]


def _candidate(trajectory: Trajectory, tokens: int) -> Fields:
    example: Fields = {
        "trajectory_id": trajectory.id,
        "conversations": [{"from": turn.role, "value": turn.with_calls} for turn in trajectory.turns],
    }
    return {
        "candidate_id": trajectory.id,
        "problem_id": trajectory.problem_id,
        "trajectory_ids": [trajectory.id],
        "token_count": tokens,
        "domain": trajectory.domain or UNLABELED,
        "difficulty": trajectory.difficulty or UNLABELED,
        "length_bin": next((name for most, name in LENGTH_BINS.items() if tokens <= most), LONGEST_BIN),
        "training_examples": [example],
    }


FUNCTION = "select_trajectories"
IDS_SHOWN = 3


def selection_faults(returned: JsonValue, known: Container[str], size: int) -> Iterator[str]:
    if not isinstance(returned, list):
        yield f"`{FUNCTION}` returned {shown(returned)}. Return a list of {size} trajectory ids."
        return
    if len(returned) != size:
        yield f"`{FUNCTION}` returned {len(returned)} ids. Return exactly `select_size`, which is {size}."
    if others := [each for each in returned if not isinstance(each, str)]:
        yield f"Each id must be a string from a candidate's `trajectory_ids`. These are not: {_some(others)}."
    counts = Counter(each for each in returned if isinstance(each, str))
    if unknown := [each for each in counts if each not in known]:
        yield f"These ids are in no candidate's `trajectory_ids`: {_some(unknown)}. Return ids from the inventory."
    if repeated := [each for each, count in counts.items() if count > 1]:
        yield f"These ids were returned more than once: {_some(repeated)}. Return each at most once."


def _some(values: Sequence[JsonValue]) -> str:
    more = f" and {len(values) - IDS_SHOWN} more" if len(values) > IDS_SHOWN else ""
    return ", ".join(map(shown, values[:IDS_SHOWN])) + more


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


RANDOM_SUBSET = '''"""A fixed random subset: the trajectories whose ids hash lowest."""

import hashlib


async def select_trajectories(candidate_inventory, select_size, judge):
    ids = [candidate["trajectory_ids"][0] for candidate in candidate_inventory]
    return sorted(ids, key=lambda each: hashlib.sha256(each.encode()).digest())[:select_size]
'''
CANDIDATES_A_TIMEOUT = 4000
"""One call reads the whole pool, so the sandbox's time limit is granted once for each this many."""
JUDGE_REQUIRED = "This task requires that a selector use the Judge, and get at least one `completed` reply from it."
ON_SUMS = (
    "The first three read arithmetic only: they are 0 for an answer with no step, and `unavailable` for algebra or "
    "prose. "
)


class SelectionContract(Contract):
    name = "selection"
    method = "sft"

    def guide(self, config: RunConfig) -> str:
        return Template((files(__package__) / "guide.md").read_text(encoding="utf-8")).substitute(
            size=config.selection.size,
            seconds=f"{config.scoring.sandbox.timeout_s:g}",
            candidates=CANDIDATES_A_TIMEOUT,
            most_requests=MOST_REQUESTS,
            features=features_guide("its reply") + "\n" if config.data.features else "",
            judge=_describe_judge(config),
            judge_rule=JUDGE_REQUIRED if config.selection.require_judge else "Using the Judge is optional.",
        )

    def baseline(self) -> str:
        return RANDOM_SUBSET

    def bind(self, source: str, bench: Bench) -> SftBinding:
        pool, settings = bench.pool, bench.config.selection
        config = _with_time_for(len(pool.trajectories), bench.config)
        with bench.judge() as judge:
            asked = Judging(judge)
            returned = call_strategy(source, config, FUNCTION, inventory(pool), settings.size, Callback(asked))
        faults = list(selection_faults(returned, pool.tokens, settings.size))
        judged = any(answer.status == "completed" for answer in asked.answers.values())
        if settings.require_judge and not judged and source != RANDOM_SUBSET:
            faults.append(f"{JUDGE_REQUIRED} It got none for {len(asked.answers)} requests.")
        if faults:
            raise StrategyError("\n".join(faults))
        assert isinstance(returned, list)
        # In the pool's order, so that two strategies that choose the same trajectories train the same.
        chosen = set(returned)
        return SftBinding(trajectory_ids=tuple(each.id for each in pool.trajectories if each.id in chosen))

    def realize(self, binding: Binding, bench: Bench, recorded: Sequence[Group]) -> Realization:
        return Realization(report=selection_report(bench.pool, _selected(binding)), fingerprint=binding.digest())

    def evidence(self, binding: Binding, bench: Bench, training: Training) -> Sequence[Table]:
        return (distribution_table(bench.pool, _selected(binding)),)


def _with_time_for(candidates: int, config: RunConfig) -> RunConfig:
    sandbox = config.scoring.sandbox
    longer = sandbox.model_copy(update={"timeout_s": sandbox.timeout_s * math.ceil(candidates / CANDIDATES_A_TIMEOUT)})
    return config.model_copy(update={"scoring": config.scoring.model_copy(update={"sandbox": longer})})


def _selected(binding: Binding) -> set[str]:
    assert isinstance(binding, SftBinding)
    return set(binding.trajectory_ids)


def _describe_judge(config: RunConfig) -> str:
    if config.scoring.judge.model != BUILTIN:
        return "The Judge is a language model. It reads any rubric, and each request is paid for."
    arithmetic = config.scoring.judge.arithmetic
    known = "\n".join(f"- `{name}`: {each.description}" for name, each in known_criteria(arithmetic).items())
    return (
        "The Judge is a program. It knows only these dimension ids, gives the highest level that its measure in "
        f"[0, 1] reaches, and is `unavailable` where it cannot measure one of the rubric's dimensions:\n{known}\n"
        f"{ON_SUMS if arithmetic else ''}`code_syntax` is `unavailable` without a fenced block. "
        "No dimension runs code or knows the answer."
    )
