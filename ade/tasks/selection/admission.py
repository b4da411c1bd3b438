"""What a selector must return."""

from collections import Counter
from collections.abc import Container, Iterator, Sequence

from pydantic import JsonValue

from ade.tasks.calling import shown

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
