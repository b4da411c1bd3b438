from bisect import bisect_left
from collections import Counter
from dataclasses import replace
from statistics import fmean

import pytest

from ade.data.overlap.repeats import duplicates
from ade.data.testbed import tickets
from ade.data.testbed.pools import code_pool
from ade.records.deliveries import MoveChoice
from ade.tasks.features import NEAR_COPY, row_features
from ade.tasks.pools import TrainingData
from ade.tasks.selection.contract import SelectionContract
from ade.tasks.selection.feature_moves import FEATURE_MOVES
from ade.tasks.selection.playbook import CODE_MOVES, GENERAL_MOVES, MATH_MOVES, selection_playbook

CONTRACT = SelectionContract()
ON_TEXT = tuple(piece for piece in GENERAL_MOVES if piece not in FEATURE_MOVES)


def faulty(diagnostic, source, bench):
    pool, chosen = bench.pool, set(CONTRACT.bind(source, bench).trajectory_ids)
    selected, lengths = [each for each in pool.trajectories if each.id in chosen], sorted(pool.tokens.values())
    repeats = duplicates(each.prompt for each in selected)
    examples = (
        {
            "problem": each.prompt,
            "response": each.response,
            "domain": each.domain,
            "length_percentile": 100 * bisect_left(lengths, pool.tokens[each.id]) / len(lengths),
            "repeats_a_problem": number in repeats,
        }
        for number, each in enumerate(selected)
    )
    return sum(diagnostic.test(example) is True for example in examples)


@pytest.fixture(scope="module")
def benches(bench_with):
    math = bench_with().pool.trajectories[:200]
    copies = [each.model_copy(update={"id": f"{each.id}-copy"}) for each in math]
    return {"math": bench_with([*math, *copies], size=60), "code": bench_with(code_pool()[:400], size=60)}


@pytest.mark.parametrize(
    ("domain", "piece"),
    [*(("math", piece) for piece in MATH_MOVES + ON_TEXT), *(("code", piece) for piece in CODE_MOVES)],
    ids=lambda each: each if isinstance(each, str) else each.move.name,
)
def test_a_move_at_its_strongest_removes_the_fault_that_it_names(benches, domain, piece):
    move, bench = piece.move, benches[domain]
    source = selection_playbook([piece]).write([MoveChoice(move=move.name, value=move.values[-1])])
    assert faulty(move.diagnostic, source, bench) < faulty(move.diagnostic, CONTRACT.baseline(), bench) / 4


def test_no_move_at_all_selects_what_the_baseline_does(bench_with):
    bench = bench_with()
    assert CONTRACT.bind(selection_playbook([]).write([]), bench) == CONTRACT.bind(CONTRACT.baseline(), bench)


def test_filters_that_leave_too_few_still_fill_the_selection(bench_with):
    pieces = MATH_MOVES + ON_TEXT
    choices = [MoveChoice(move=piece.move.name, value=piece.move.values[-1]) for piece in pieces]
    bench = bench_with(bench_with().pool.trajectories[:44])
    assert len(CONTRACT.bind(selection_playbook(pieces).write(choices), bench).trajectory_ids) == 40


def alike(rows, least):
    return sum(near.id in rows and near.similarity >= least for row in rows.values() for near in row.neighbours)


def by_label(rows):
    return Counter(row.label for row in rows.values() if row.label)


LOWERS = {
    "clean_labels": lambda rows: -fmean(row.label_agreement or 0 for row in rows.values()),
    "no_near_copies": lambda rows: alike(rows, NEAR_COPY),
    "harder": lambda rows: -fmean(row.base_loss for row in rows.values()),
    "easier": lambda rows: fmean(row.base_loss for row in rows.values()),
    "valid_format": lambda rows: sum(not row.valid_format for row in rows.values()),
    "diverse": lambda rows: alike(rows, 0.4),
    "covered": lambda rows: -min(by_label(rows).values()),
    "balanced": lambda rows: max(by_label(rows).values()),
}


@pytest.fixture(scope="module")
def measured(bench_with):
    """Tickets with uneven and wrong labels, repeats and cut-off replies. A length stands for a loss."""
    bench = bench_with(tickets.pool(), size=40)
    data = TrainingData(trajectories=bench.pool.trajectories)
    pool = replace(bench.pool, features=row_features(data, "json", bench.pool.tokens))
    return type(bench)(bench.config, lambda: pool, bench.judge)


@pytest.mark.parametrize("piece", FEATURE_MOVES, ids=lambda piece: piece.move.name)
def test_a_move_on_measured_rows_does_what_its_name_says(measured, piece):
    def fault(source):
        chosen = CONTRACT.bind(source, measured).trajectory_ids
        return LOWERS[piece.move.name]({each: measured.pool.features[each] for each in chosen})

    source = selection_playbook([piece]).write([MoveChoice(move=piece.move.name, value=piece.move.values[-1])])
    assert fault(source) < fault(CONTRACT.baseline())
