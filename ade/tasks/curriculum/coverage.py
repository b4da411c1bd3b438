"""What a schedule covers: in words for the Builder before training, and as tables for the Analyzer after it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain, pairwise
from statistics import fmean

from ade.records.evidence import Fields, Table
from ade.records.problems import Problem
from ade.tasks.contract import Pool, Training
from ade.tasks.curriculum.admission import Schedule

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
