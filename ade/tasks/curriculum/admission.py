"""What a curriculum is given, and what its answer must be. Each broken promise is worded for its author."""

from collections import Counter
from collections.abc import Container, Iterator
from typing import cast

from pydantic import JsonValue

from ade.errors import StrategyError
from ade.records.evidence import Fields
from ade.records.recipe import Grpo
from ade.tasks.calling import shown
from ade.tasks.contract import Pool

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
