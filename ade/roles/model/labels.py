"""The Review Worker's one exchange. Admission then keeps only the labels that the rubric allows."""

import json
import re
from contextlib import suppress

from ade.errors import DeliveryFailed
from ade.memory.contents import Evidence
from ade.records.deliveries import Labels
from ade.records.llm import AssistantMessage, ChatReply, Message, UserMessage
from ade.records.views import LabellingView
from ade.roles.prompting.excerpts import Room
from ade.roles.prompting.prompts import Prompts
from ade.roles.prompting.schemas import delivery_schema, find_object
from ade.roles.prompting.tables import Shelf

OPENING = re.compile(r'\{\s*"labels"\s*:')


def example_exchange(view: LabellingView, evidence: Evidence, prompts: Prompts) -> tuple[Message, ...]:
    """Blank records, labelled in rotation. On a server that ignores the schema, a small model follows nothing else."""
    blank = view.model_copy(update={"records": {f"example/{n}": {} for n in range(len(view.records))}})
    asked = prompts.render(Shelf(blank, evidence), delivery_schema(blank, Labels), "inline", Room())
    labels = {
        record: {criterion.id: criterion.labels[n % len(criterion.labels)] for criterion in view.criteria}
        for n, record in enumerate(blank.records)
    }
    return UserMessage(text=asked.view), AssistantMessage(text=json.dumps({"labels": labels}))


def read_labels(reply: ChatReply, view: LabellingView) -> Labels:
    """Forgives a missing wrapper, which a server that ignores the schema lets through, but never makes up a label."""
    if reply.stop == "refusal":
        raise DeliveryFailed("The Review Worker's model refused to label these records.")
    try:
        content = find_object(_isolated(reply.message.text))
    except ValueError as error:
        cause = "it was cut off" if reply.stop == "cut_off" else error
        raise DeliveryFailed(f"The Review Worker's reply holds no labels: {cause}.") from error
    inner = content.get("labels")
    given = inner if isinstance(inner, dict) else content
    if len(view.records) == 1 and not given.keys() & view.records.keys():
        given = dict.fromkeys(view.records, given)
    return Labels(
        labels={
            record: {criterion: label for criterion, label in row.items() if isinstance(label, str)}
            for record, row in given.items()
            if record in view.records and isinstance(row, dict)
        }
    )


def _isolated(text: str) -> str:
    """The last whole object of labels in the text, whatever a small model wrote around it; or else the text."""
    for opening in reversed(list(OPENING.finditer(text))):
        with suppress(ValueError, RecursionError):
            return text[opening.start() : json.JSONDecoder().raw_decode(text, opening.start())[1]]
    return text
