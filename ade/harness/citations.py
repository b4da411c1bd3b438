"""A citation must resolve in its author's view, and quote the record exactly."""

from collections.abc import Iterable, Iterator

from ade.memory.tables import Evidence
from ade.records.evidence import Citation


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
