import asyncio
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

import ade
from ade.tasks.curriculum.contract import admit_schedule, inventory
from ade.tasks.curriculum.playbook import CURRICULUM_PLAYBOOK

PLAYBOOK = CURRICULUM_PLAYBOOK
choices = st.fixed_dictionaries({}, optional={move.name: st.sampled_from(move.values) for move in PLAYBOOK.moves})


def batches_of(bench, **values):
    """The playbook's code is ADE's own, so it may run here, which is quick enough to try many mixes."""
    scope, recipe = {}, bench.config.grpo
    exec(PLAYBOOK.write([ade.MoveChoice(move=move, value=value) for move, value in values.items()]), scope)
    batches = asyncio.run(scope["build_curriculum"](inventory(bench.pool), recipe.steps, recipe.prompts_per_step, None))
    by_id = {problem.id: problem for problem in bench.pool.problems}
    return [[by_id[each] for each in batch] for batch in admit_schedule(batches, by_id, recipe)]


@given(choices, st.integers(1, 6), st.integers(0, 30), st.integers(1, 12), st.booleans())
def test_any_mix_of_moves_is_admitted_on_any_pool(make_bench, values, size, spare, steps, described):
    assert len(batches_of(make_bench(size + spare, steps, size, described, measured=True), **values)) == steps


@pytest.mark.parametrize(("move", "levels"), [("drop_hardest", {1, 2}), ("drop_easiest", {3, 4})])
def test_dropping_half_leaves_the_other_levels(make_bench, move, levels):
    assert {each.level for batch in batches_of(make_bench(), **{move: 0.5}) for each in batch} == levels


def test_easy_first_never_steps_down_at_full_strength(make_bench):
    means = [fmean(each.level for each in batch) for batch in batches_of(make_bench(), easy_first=1.0)]
    assert means == sorted(means) and means[0] < means[-1]


def test_subject_blocks_mix_subjects_only_where_two_meet(make_bench):
    batches = batches_of(make_bench(steps=12), subject_blocks=12)
    assert sum(len({each.subject for each in batch}) > 1 for batch in batches) <= 2


def test_replay_fills_its_share_of_each_later_batch(make_bench):
    batches = [{each.id for each in batch} for batch in batches_of(make_bench(), replay=0.5)]
    assert [len(batch & set().union(*batches[:step])) for step, batch in enumerate(batches)] == [0, 2, 2, 2, 2, 2]


def test_rare_wording_finds_the_few_unusual_problems(make_bench):
    usual = make_bench()
    texts = ["Add one and one."] * 56 + ["Halve ten.", "Double two.", "Square three.", "Negate four."]
    problems = tuple(
        each.model_copy(update={"text": text}) for each, text in zip(usual.pool.problems, texts, strict=True)
    )
    bench = ade.Bench(usual.config, lambda: ade.Pool(problems, usual.pool.tokens), usual.judge)
    assert {each.text for each in batches_of(bench, rare_wording=2.0)[0]} == set(texts[56:])
