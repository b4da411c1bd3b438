"""An agent that follows a script where it has one, and is the built-in researcher elsewhere."""

from collections import defaultdict
from contextlib import closing

from ade.orchestrator.configuration import configure
from ade.records.config import ROLES
from ade.records.deliveries import Delivery, MoveChoice, Plan, Proposal, Strategy
from ade.records.views import CoordinatorView
from ade.roles.builtin.researcher import BuiltinResearcher
from ade.tasks.registry import find_task
from ade.tasks.reward.playbook import REWARD_PLAYBOOK

BUILTIN = BuiltinResearcher(REWARD_PLAYBOOK.fitting(configure(find_task("reward-math"), [])))


def honest(assignment):
    """The content of the built-in researcher's first answer."""
    with closing(BUILTIN.work(assignment)) as deliveries:
        return next(deliveries).content


class Scripted:
    """`script` maps (subject, view class) to the answers to give in turn.

    An answer is a record, plain JSON, a whole `Delivery`, or a function that makes one from the assignment.
    """

    def __init__(self, script=None):
        self.script = script or {}
        self.assignments = []
        self.sent_back = defaultdict(list)
        """For each key of the script, the faults of each rejection as one text."""

    @property
    def roles(self):
        return dict.fromkeys(ROLES, self)

    def views(self, subject, kind):
        return [each.view for each in self.assignments if each.view.subject == subject and type(each.view) is kind]

    def work(self, assignment):
        self.assignments.append(assignment)
        key = (assignment.view.subject, type(assignment.view))
        if key not in self.script:
            yield from BUILTIN.work(assignment)
            return
        for answer in self.script[key]:
            content = answer(assignment) if callable(answer) else answer
            faults = yield content if isinstance(content, Delivery) else assignment.delivery(content)
            self.sent_back[key].append("\n".join(faults))


def choices(**values):
    return tuple(MoveChoice(move=move, value=value) for move, value in values.items())


SOME_MOVES = choices(clean_finish=0.5)


def proposal(moves=SOME_MOVES, relation="new", sources=(), **fields):
    written = {
        "title": "A scripted Plan",
        "hypothesis": "It raises Average.",
        "mechanism": "A denser signal.",
        "intervention": f"Shape the reward by {moves}.",
        "expected_observations": ["An interval above zero."],
        "rejection_conditions": ["An interval below zero."],
        "controls": ["Everything else."],
        "motivation": [],
        "rivals": ["Noise."],
        "expectations": {"average": "improve", "pass": "no_regression"},
    }
    return Proposal(plan=Plan(**written | fields, relation=relation, sources=sources, moves=moves))


def strategy(source, **fields):
    return Strategy(**{"inherits": "The outcome.", "changes": "A small bonus."} | fields, source=source)


def shaped(weight, first_line="pass"):
    """An admissible reward for groups of up to 8 when `weight` is under 0.125. Two weights realize differently."""
    return f"""
def assign_group_credit(group_input):
    {first_line}
    rewards = {{}}
    for record in group_input["records"]:
        length = record["evidence"]["response_length"]
        brevity = 1 - min(length["value"] / length["maximum"], 1)
        rewards[record["record_id"]] = (1 - {weight}) * record["outcome_score"] + {weight} * brevity
    return {{"rewards": rewards}}
"""


def going_bad(weight, misdeed):
    """Behaves in admission and in a quick Run's first two updates, and runs `misdeed` in the third."""
    count = 'SEEN.append(group_input["problem"].startswith(("Start with", "A lift", "Take the")))'
    return "SEEN = []\n" + shaped(weight, f"{count}\n    if sum(SEEN) > 16: {misdeed}")


def no_plans():
    """Agents for a Run that ends after its baseline."""
    return Scripted({("L1-P1", CoordinatorView): []}).roles
