"""Reading the Review Worker's one reply. Admission then keeps only the labels that the rubric allows."""

from ade.errors import DeliveryFailed
from ade.records.deliveries import Labels
from ade.records.llm import ChatReply
from ade.records.views import LabellingView
from ade.roles.prompting_schema import find_object


def read_labels(reply: ChatReply, view: LabellingView) -> Labels:
    """Forgives a missing wrapper, which a server that ignores the schema lets through, but never makes up a label."""
    if reply.stop == "refusal":
        raise DeliveryFailed("The Review Worker's model refused to label these records.")
    try:
        content = find_object(reply.message.text)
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
