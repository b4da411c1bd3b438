"""The operator's guidance reaches a model's prompt whole, and the built-in researcher as far as it can read."""

import pytest

from ade.roles.builtin.candidates import read_guidance
from ade.roles.prompting.excerpts import Room
from ade.roles.prompting.tables import ViewTables
from ade.tasks.reward.playbook import REWARD_PLAYBOOK
from tests.roles.assignments import PROMPTS, Research


@pytest.mark.parametrize(
    ("guidance", "preferred", "avoided", "unread"),
    [
        (["Prefer rarity; avoid  brevity."], {"rarity"}, {"brevity"}, 0),
        (["avoid rarity", "prefer rarity"], {"rarity"}, set(), 0),
        (["do not avoid rarity", "prefer magic"], set(), set(), 2),
    ],
)
def test_the_built_in_researcher_obeys_only_plain_orders(guidance, preferred, avoided, unread):
    wishes = read_guidance(guidance, REWARD_PLAYBOOK)
    assert (wishes.preferred, wishes.avoided, len(wishes.unread)) == (preferred, avoided, unread)


def test_a_model_reads_it_in_order_and_not_as_quoted_material(tmp_path):
    assignment = Research(tmp_path).assignment("coordinator", guidance=("Look at length.", "Leave the Judge alone."))
    text = PROMPTS.render(ViewTables(assignment.view, assignment.evidence), {}, "tools", Room()).view
    assert text.index("Look at length.") < text.index("Leave the Judge alone.") < text.index("<quoted")
