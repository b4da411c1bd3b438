"""The built-in Builder: it writes the code for a Plan's moves."""

from collections.abc import Iterator

from ade.errors import DeliveryFailed
from ade.records.deliveries import MoveChoice, Strategy
from ade.records.ids import TrialId
from ade.records.views import BuilderView
from ade.tasks.playbook import Playbook


def describe(choices: tuple[MoveChoice, ...], playbook: Playbook) -> str:
    return " ".join(playbook.move(choice.move).action.format(value=choice.value) for choice in choices)


def neighbours(choices: tuple[MoveChoice, ...], playbook: Playbook) -> Iterator[tuple[MoveChoice, ...]]:
    """The same moves with one parameter changed."""
    for index, choice in enumerate(choices):
        for value in playbook.move(choice.move).values:
            if value != choice.value:
                yield (*choices[:index], MoveChoice(move=choice.move, value=value), *choices[index + 1 :])


def strategies(view: BuilderView, playbook: Playbook) -> Iterator[Strategy]:
    """The Plan's own parameters for its first Trial; other values of them for its later ones."""
    if not view.plan.moves:
        raise DeliveryFailed("The built-in Builder writes playbook moves only, and the Plan names none.")
    variants = [view.plan.moves, *neighbours(view.plan.moves, playbook)]
    sources = ", ".join(source.trial for source in view.sources)
    earlier = TrialId(view.subject).number - 1
    for choices in variants[earlier:]:
        varied = (
            "" if choices == view.plan.moves else " One parameter differs from the Plan's, which was already tried."
        )
        yield Strategy(
            source=playbook.write(choices),
            inherits=f"From {sources}: everything that the changes do not name.",
            changes=describe(choices, playbook) + varied,
            moves=choices,
        )
