"""The evidence comes from what the trainer saw, so a trainer that strays is caught."""

import pytest

from ade.engine.common.sft_examples import sft_examples
from ade.engine.llamafactory.rows import FILLER, Rows
from ade.engine.llamafactory.wire import Seen, Update, fingerprint


@pytest.fixture
def job(jobs):
    return jobs.sft(epochs=1, batch_size=2, trajectories=jobs.sft().trajectories[:4])


def test_rows_that_were_left_out_repeated_changed_or_masked_show_in_what_was_consumed(job, math_model):
    rows, examples = Rows(job, math_model), sft_examples(math_model, job.prompting, job.trajectories)
    due, other_due, later, _ = (examples[number - 1] for number in rows.orders(2).rows)

    def seen(example, extra=(), masked=0):
        [exchange] = example.exchanges
        tokens = exchange.prompt + exchange.response + extra
        count = len(exchange.response) - masked
        return Seen(fingerprint=fingerprint(tokens), length=len(tokens), tokens=count, loss=1.0)

    def consumed(*rows_seen):
        update = Update(step=1, loss=1, grad_norm=1, learning_rate=1, skipped=False, seconds=1, seen=rows_seen)
        return [(each.trajectory_id.split("unknown")[0], each.truncated) for each in rows.evidence(update, 0)[1]]

    filler = Seen(fingerprint=fingerprint(FILLER.tokens), length=2, tokens=0, loss=0)
    assert consumed(seen(other_due), filler, seen(due)) == [(each.trajectory_id, False) for each in (due, other_due)]
    assert consumed(seen(due), seen(due)) == [(due.trajectory_id, False)] * 2
    assert consumed(seen(later)) == [(later.trajectory_id, False)]
    assert consumed(seen(due, extra=(5,))) == [("", False)]
    assert consumed(seen(due, masked=1)) == [(due.trajectory_id, True)]
