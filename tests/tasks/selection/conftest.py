from functools import cache, partial

import pytest

from ade.data.testbed.pools import math_pool
from ade.orchestrator.configuration import Layer, configure
from ade.scoring.judge.judges import open_judge
from ade.tasks.contract import Bench, Pool
from ade.tasks.presets import SELECTION_MATH


@pytest.fixture(scope="session")
def bench_with():
    """A bench over the given trajectories, or a few hundred of the tiny pool. A character stands for a token."""
    whole = cache(math_pool)

    def build(trajectories=None, **selection):
        trajectories = tuple(trajectories or whole()[:400])
        config = configure(SELECTION_MATH, [Layer("the test", {"selection": {"size": 40, **selection}})])
        pool = Pool((), {each.id: len(each.prompt + each.response) for each in trajectories}, trajectories)
        return Bench(config, lambda: pool, partial(open_judge, config.scoring.judge))

    return build
