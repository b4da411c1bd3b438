"""The curriculum contract: a strategy chooses the problems of each step, and the reward is the outcome."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from importlib.resources import files
from itertools import chain, pairwise
from statistics import fmean
from string import Template
from typing import cast

from pydantic import JsonValue

from ade.errors import StrategyError
from ade.records.config import BUILTIN, RunConfig
from ade.records.evidence import Fields, Table
from ade.records.problems import Group, Problem
from ade.records.recipe import Binding, Grpo, GrpoBinding
from ade.records.verdicts import Realization
from ade.tasks.contract import Bench, Contract, Pool, Training, call_strategy, judge_callback, shown
from ade.tasks.features import features_guide

FUNCTION = "build_curriculum"

Schedule = tuple[tuple[str, ...], ...]


def inventory(pool: Pool) -> list[Fields]:
    """No answer and no solution: a curriculum orders questions. So a label is given only as a number."""
    numbers = {label: number for number, label in enumerate(dict.fromkeys(row.label for row in pool.features.values()))}

    def measured(problem_id: str) -> Fields:
        row = pool.features.get(problem_id)
        return row.model_dump(mode="json") | {"label": numbers[row.label] if row.label else None} if row else {}

    return [
        {
            "problem_id": problem.id,
            "source_order": order,
            "problem": problem.text,
            "subject": problem.subject,
            "level": problem.level,
            "token_count": pool.tokens[problem.id],
            **measured(problem.id),
        }
        for order, problem in enumerate(pool.problems)
    ]


def admit_schedule(batches: JsonValue, known: Container[str], recipe: Grpo) -> Schedule:
    """The batches, each sorted, or `StrategyError` with the first case of each kind of fault."""
    if not isinstance(batches, list):
        raise StrategyError(f"`{FUNCTION}` returned {shown(batches)}. Return a list of batches, each a list of ids.")
    faults = []
    if len(batches) != recipe.steps:
        faults.append(f"`{FUNCTION}` returned {len(batches)} batches. Return exactly `total_steps` ({recipe.steps}).")
    cases: dict[str, list[str]] = {}
    for index, batch in enumerate(batches):
        for fault, cure in _batch_faults(batch, known, recipe.prompts_per_step):
            cases.setdefault(cure, []).append(f"The batch at index {index} {fault}")
    for cure, (first, *others) in cases.items():
        likewise = f", and {len(others)} more have a fault of this kind" if others else ""
        faults.append(f"{first}{likewise}. {cure}")
    if faults:
        raise StrategyError("\n".join(faults))
    return tuple(tuple(sorted(batch)) for batch in cast("list[list[str]]", batches))


def _batch_faults(batch: JsonValue, known: Container[str], size: int) -> Iterator[tuple[str, str]]:
    if not isinstance(batch, list):
        yield f"is {shown(batch)}", "Make each batch a list of ids."
        return
    if len(batch) != size:
        yield f"has {len(batch)} ids", f"Give each batch exactly `prompts_per_step` ({size})."
    if others := [each for each in batch if not isinstance(each, str)]:
        yield f"holds {shown(others[0])}, which is not a string", "Give each item's `problem_id`, as it came."
    ids = Counter(each for each in batch if isinstance(each, str))
    if strangers := [each for each in ids if each not in known]:
        yield f"holds the unknown id {shown(strangers[0])}", "Use only ids from `candidate_inventory`."
    if repeated := [each for each, count in ids.items() if count > 1]:
        yield f"repeats {shown(repeated[0])}", "An id may return in a later batch, but not within one."


PHASES = 4
MOST_VALUES_SHOWN = 8
WHOLE_POOL = "all"


def describe_schedule(schedule: Schedule, pool: Pool) -> str:
    by_id = {problem.id: problem for problem in pool.problems}
    uses = Counter(chain.from_iterable(schedule))
    lines = [
        f"{len(schedule)} steps make {uses.total()} draws of {len(uses)} different problems, "
        f"{len(uses) / len(by_id):.1%} of the pool's {len(by_id)}.",
        f"{uses.total() - len(uses)} draws reuse a problem, and none is drawn in more than {max(uses.values())} steps.",
        f"- The pool: {_mix(pool.problems, pool)}",
    ]
    edges = sorted({len(schedule) * phase // PHASES for phase in range(PHASES + 1)})
    for start, end in pairwise(edges):
        drawn = [by_id[each] for batch in schedule[start:end] for each in batch]
        lines.append(f"- Steps {start + 1} to {end}: {_mix(drawn, pool)}")
    never = _slice_sizes(pool.problems).keys() - _slice_sizes(by_id[each] for each in uses).keys()
    if never:
        lines.append(f"Never drawn: {_listed(sorted(never))}.")
    return "\n".join(lines)


def schedule_tables(schedule: Schedule | None, pool: Pool, training: Training) -> tuple[Table, Table]:
    """Without a schedule the seed shuffled the pool, and the fields about one are null."""
    return _steps(schedule, pool, training), _coverage(schedule, pool, training.consumed)


def _steps(schedule: Schedule | None, pool: Pool, training: Training) -> Table:
    by_id = {problem.id: problem for problem in pool.problems}
    steps = max(len(schedule or ()), len(training.consumed))
    seen: set[str] = set()
    records: dict[str, Fields] = {}
    for index in range(steps):
        consumed, due = _batch(training.consumed, index), _batch(schedule or (), index)
        drawn = [by_id[each] for each in sorted(consumed)]
        levels = [problem.level for problem in drawn if problem.level is not None]
        records[str(index + 1)] = {
            "step": index + 1,
            "scheduled": len(due) if schedule else None,
            "consumed": len(consumed),
            "missing": len(due - consumed) if schedule else None,
            "unscheduled": len(consumed - due) if schedule else None,
            "reused": len(consumed & seen),
            "coverage_percent": _percent(len(seen | consumed), len(by_id)),
            "subjects": len({problem.subject for problem in drawn} - {None}),
            "mean_level": round(fmean(levels), 2) if levels else None,
            "mean_prompt_tokens": round(fmean(pool.tokens[each] for each in consumed), 1) if consumed else None,
            **_labels(drawn, pool),
            "problem_ids": [problem.id for problem in drawn],
        }
        seen |= consumed
    description = "Each step's scheduled against consumed problems, how many were used before, and the coverage so far."
    return Table("batches", description, records)


def _labels(drawn: Sequence[Problem], pool: Pool) -> Fields:
    rows = [row for problem in drawn if (row := pool.features.get(problem.id)) and row.label]
    if not rows:
        return {}
    return {
        "commonest_label_percent": _percent(max(Counter(row.label for row in rows).values()), len(rows)),
        "doubtful_labels": sum(row.label_agreement == 0 for row in rows),
    }


def _coverage(schedule: Schedule | None, pool: Pool, consumed: Schedule) -> Table:
    by_id = {problem.id: problem for problem in pool.problems}
    draws = [by_id[each] for batch in consumed for each in batch]
    due = _slice_sizes(by_id[each] for batch in schedule or () for each in batch)
    drawn, different = _slice_sizes(draws), _slice_sizes({problem.id: problem for problem in draws}.values())
    records: dict[str, Fields] = {
        str(number): {
            "slice": name,
            "pool": size,
            "pool_percent": _percent(size, len(by_id)),
            "scheduled": due[name] if schedule else None,
            "consumed": drawn[name],
            "consumed_percent": _percent(drawn[name], len(draws)),
            "different": different[name],
            "coverage_percent": _percent(different[name], size),
            "reused": drawn[name] - different[name],
        }
        for number, (name, size) in enumerate(sorted(_slice_sizes(pool.problems).items()))
    }
    description = "Draws, scheduled and consumed, against the pool: in all, by level and by subject."
    return Table("coverage", description, records)


def _batch(batches: Schedule, index: int) -> set[str]:
    return set(batches[index]) if index < len(batches) else set()


def _slice_sizes(problems: Iterable[Problem]) -> Counter[str]:
    sizes: Counter[str] = Counter()
    for problem in problems:
        fields = (("subject", problem.subject), ("level", problem.level))
        sizes.update([WHOLE_POOL, *(f"{field} {value}" for field, value in fields if value is not None)])
    return sizes


def _mix(problems: Sequence[Problem], pool: Pool) -> str:
    parts = [f"{fmean(pool.tokens[problem.id] for problem in problems):.1f} tokens a prompt"]
    levels = Counter(problem.level for problem in problems if problem.level is not None)
    subjects = Counter(problem.subject for problem in problems if problem.subject is not None)
    for name, counts in (("levels", sorted(levels.items())), ("subjects", subjects.most_common())):
        if counts:
            parts.append(f"{name} {_listed([f'{value} ({count / len(problems):.0%})' for value, count in counts])}")
    return "; ".join(parts) + "."


def _listed(values: Sequence[str]) -> str:
    rest = len(values) - MOST_VALUES_SHOWN
    return ", ".join(values[:MOST_VALUES_SHOWN]) + (f" and {rest} more" if rest > 0 else "")


def _percent(part: int, whole: int) -> float:
    return round(100 * part / whole, 2) if whole else 0.0


SHUFFLED = '''"""Shuffled data. As the baseline, it is shuffled afresh for each training seed."""

import random


async def build_curriculum(candidate_inventory, total_steps, prompts_per_step, judge_batch):
    dice = random.Random(0)
    ids = [item["problem_id"] for item in candidate_inventory]
    batches = []
    while len(batches) < total_steps:
        dice.shuffle(ids)
        starts = range(0, len(ids) - prompts_per_step + 1, prompts_per_step)
        batches += [ids[start : start + prompts_per_step] for start in starts]
    return batches[:total_steps]
'''
PROGRAM_JUDGE = (
    "In this Run the Judge is a program that checks written responses. It cannot rate a question, and answers "
    "`unavailable` for a dimension that it does not know."
)
MODEL_JUDGE = "In this Run the Judge is a language model, which reads any rubric. Each different request is billed."


class CurriculumContract(Contract):
    name = "curriculum"
    shapes_rewards = False

    def guide(self, config: RunConfig) -> str:
        return Template((files(__package__) / "guide.md").read_text(encoding="utf-8")).substitute(
            steps=config.grpo.steps,
            size=config.grpo.prompts_per_step,
            group_size=config.grpo.group_size,
            timeout_s=f"{config.scoring.sandbox.timeout_s:g}",
            features=features_guide("a number that stands for its answer") + "\n" if config.data.features else "",
            judge=PROGRAM_JUDGE if config.scoring.judge.model == BUILTIN else MODEL_JUDGE,
        )

    def baseline(self) -> str:
        return SHUFFLED

    def bind(self, source: str, bench: Bench) -> Binding:
        # One fixed shuffle would hide the luck of the draw from the baseline's seed noise, and so from every interval.
        if source == SHUFFLED:
            return GrpoBinding()
        config, pool = bench.config, bench.pool
        with bench.judge() as judge:
            arguments = (inventory(pool), config.grpo.steps, config.grpo.prompts_per_step, judge_callback(judge))
            batches = call_strategy(source, config, FUNCTION, *arguments)
        return GrpoBinding(schedule=admit_schedule(batches, pool.tokens, config.grpo))

    def realize(self, binding: Binding, bench: Bench, recorded: Sequence[Group]) -> Realization:
        schedule = _schedule(binding)
        report = describe_schedule(schedule, bench.pool) if schedule else "Each training seed shuffles the pool."
        return Realization(report=report, fingerprint=binding.digest())

    def evidence(self, binding: Binding, bench: Bench, training: Training) -> Sequence[Table]:
        return schedule_tables(_schedule(binding), bench.pool, training)


def _schedule(binding: Binding) -> Schedule | None:
    assert isinstance(binding, GrpoBinding)
    return binding.schedule
