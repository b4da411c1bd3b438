from functools import partial

import pytest

import ade
from ade.orchestrator.configuration import Layer, configure
from ade.scoring.judge.judges import open_judge
from ade.tasks.features import row_features
from ade.tasks.pools import TrainingData


@pytest.fixture(scope="session")
def make_bench():
    """A bench on made-up problems, whose token counts need no model."""

    def make(count=60, steps=6, size=4, described=True, measured=False):
        problems = tuple(
            ade.Problem(
                id=f"p{number:03}",
                text=f"Add {number % 7} and {number}.",
                answer=str(number % 7 + number),
                solution="secret",
                subject="abc"[number % 3] if described else None,
                level=number % 4 + 1 if described else None,
            )
            for number in range(count)
        )
        tokens = {problem.id: 10 + number % 5 for number, problem in enumerate(problems)}
        features = row_features(TrainingData(problems), "exact", {}) if measured else {}
        pool = ade.Pool(problems, tokens, features=features)
        recipe = Layer("test", {"grpo": {"steps": steps, "prompts_per_step": size}})
        config = configure(ade.find_task("curriculum-math"), [recipe])
        return ade.Bench(config, lambda: pool, partial(open_judge, config.scoring.judge))

    return make
