"""Asking a role for a delivery: show it a frozen view, and admit its answer or send it back with the reason."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, nullcontext
from typing import TypeVar

from pydantic import ValidationError

from ade.errors import DeliveryFailed
from ade.experiment.context import Context
from ade.experiment.metering import AssignmentMeter
from ade.memory.contents import Evidence
from ade.records import events as ev
from ade.records.base import Record
from ade.records.deliveries import Delivery
from ade.records.evidence import Citation
from ade.records.views import View
from ade.roles.agent import ActionApi, Assignment

RETURNS = 3
MOST_FAULTS = 20

V = TypeVar("V", bound=View)
D = TypeVar("D", bound=Record)
T = TypeVar("T")


class Rejected(Exception):
    def __init__(self, faults: Sequence[str]) -> None:
        super().__init__("\n".join(faults))
        self.faults = tuple(faults[:MOST_FAULTS])


def reject_any(faults: Iterable[str]) -> None:
    if found := list(faults):
        raise Rejected(found)


def consult(
    context: Context,
    stage: str,
    view: V,
    shape: type[D],
    admit: Callable[[D, V, Evidence], T],
    commit: Callable[[T], None] | None = None,
    api: ActionApi | None = None,
) -> T:
    """What `admit` makes of the first delivery that it does not reject. Raises `DeliveryFailed` if there is none.

    With `commit`, admission is serial: nothing else is stored between the check and the commit.
    """
    key = f"{view.subject}/{stage}"
    view = _frozen(context, key, view)
    meter = AssignmentMeter(context.history, context.budget, key, view.role, view.subject)
    assignment = Assignment(view, Evidence(view.tables, context.store.files), shape, meter, api)
    faults: tuple[str, ...] = ()
    with closing(context.agents[view.role].work(assignment)) as deliveries:
        for number in range(1, RETURNS + 2):
            try:
                delivery = deliveries.send(faults) if faults else next(deliveries)
            except StopIteration:
                break
            with context.store.lock if commit else nullcontext():
                try:
                    admitted = admit(_opened(delivery, view, shape), view, assignment.evidence)
                except Rejected as rejection:
                    faults = rejection.faults
                    _note(context, key, view, number, faults)
                    continue
                _note(context, key, view, number, ())
                if commit:
                    commit(admitted)
                return admitted
    raise DeliveryFailed(" ".join((f"The {view.role} gave no admissible delivery.", *faults)))


def _frozen(context: Context, key: str, view: V) -> V:
    """A view that was shown before an interruption is shown again as it was, whatever other lanes did since."""
    store = context.store
    if shown := store.get(ev.ViewShown, key):
        return type(view).model_validate_json(store.files.get(shown.blob))
    blob = store.files.put(view.model_dump_json())
    store.append(ev.ViewShown(key=key, role=view.role, subject=view.subject, blob=blob))
    return view


def _opened(delivery: Delivery, view: View, shape: type[D]) -> D:
    stamps = {"role": view.role, "subject": view.subject, "view": view.digest()}
    reject_any(
        f"The delivery's {name} is {getattr(delivery, name)!r}, and this assignment's is {expected!r}."
        for name, expected in stamps.items()
        if getattr(delivery, name) != expected
    )
    try:
        return shape.model_validate(delivery.content)
    except ValidationError as error:
        faults = [f"{'.'.join(map(str, each['loc'])) or 'delivery'}: {each['msg']}" for each in error.errors()]
        raise Rejected(faults) from error


def _note(context: Context, key: str, view: View, number: int, faults: tuple[str, ...]) -> None:
    """A try that is replayed after a resume is noted once; one that went differently is noted as a further try."""
    while earlier := context.store.get(ev.DeliveryJudged, f"{key}/{number}"):
        if earlier.faults == faults:
            return
        number += 1
    context.store.append(
        ev.DeliveryJudged(key=f"{key}/{number}", role=view.role, subject=view.subject, number=number, faults=faults)
    )


def citation_faults(citations: Iterable[Citation], evidence: Evidence) -> Iterator[str]:
    for citation in citations:
        record = evidence.record(citation.record)
        if record is None:
            yield f"{citation.record!r} is not a record in your view. An id is `<trial>/<table>/<key>`."
            continue
        for name, quoted in citation.figures.items():
            if name not in record:
                yield f"{citation.record} has no field {name!r}. Its fields are: {', '.join(record)}."
            elif record[name] != quoted:
                yield f"{citation.record} has {name} = {record[name]!r}, and you quoted {quoted!r}."
