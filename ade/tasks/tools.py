"""The `-tools` tasks: presets of the general ones, on episodes in a generated office."""

from dataclasses import replace
from functools import partial

from pydantic import JsonValue

from ade.data.testbed import TOOLS_MAX_TOKENS, TOOLS_RECIPE, offices
from ade.data.testbed.office_environment import Office
from ade.episodes.wording import CALL_CLOSE, CALL_OPEN, RESULT
from ade.tasks.defaults import BUDGET_KEYS
from ade.tasks.general import HARNESS, REWARD, SEEDS, SMALL_MODEL, own_data_settings
from ade.tasks.task import Profile

SCORING: JsonValue = {
    "grader": {"kind": "environment"},
    "judge": {"arithmetic": False},
    "environment": {"name": offices.ENVIRONMENT.name, "source": offices.ENVIRONMENT.read_text(encoding="utf-8")},
}
TINY = Profile(
    settings={
        "model": "tiny-tools",
        "max_tokens": TOOLS_MAX_TOKENS,
        "scoring": SCORING,
        "grpo": TOOLS_RECIPE.model_dump(mode="json"),
        "evaluation": {"pick_samples": 0, "in_loop_samples": 2, "held_out_samples": 2},
        **SEEDS,
        "compute": {"device": "cpu", "workers": 2, "threads": 1},
    },
    problems=offices.problem_sets,
)


def _call(name: str, person: str) -> str:
    return f'{CALL_OPEN}{{"name": "{name}", "arguments": {{"person": "{person}"}}}}{CALL_CLOSE}'


def _example(office: int, start: str, *steps: str) -> list[JsonValue]:
    """One whole episode, since SmolLM2-135M was never taught to call a tool."""
    world, person, turns = Office(), start, []
    read = world.reset(office, start, list(steps))
    for name in (*steps, "submit"):
        turns.append((read, _call(name, person)))
        result = getattr(world, name)(person)
        read, person = RESULT.format(result=result), result.partition(",")[0]
    return [{"problem": read, "solution": written} for read, written in (*turns, (read, "Done."))]


SMALL = Profile(
    settings={
        "model": SMALL_MODEL,
        "max_tokens": 224,
        "scoring": SCORING,
        "prompt": {
            "examples": [*_example(17, "Ada", "boss", "mentor"), *_example(4203, "Omar", "mentor")],
            "max_tokens": 2048,
        },
        "grpo": {"steps": 8, "prompts_per_step": 8, "group_size": 8, "learning_rate": 1e-5, "checkpoint_every": 8},
        "evaluation": {"pick_samples": 0, "in_loop_samples": 2, "held_out_samples": 2},
        "automatic": [*BUDGET_KEYS],
        **SEEDS,
    },
    problems=partial(offices.problem_sets, 512, 64, 64, (1, 2)),
    for_own_data=own_data_settings("grpo", features=False) | {"scoring": SCORING},
)

REWARD_TOOLS = replace(
    REWARD,
    name="reward-tools",
    description="Design the reward that GRPO trains on, so that a model follows a trail of tool calls to its end.",
    profiles={"tiny": TINY, "small": SMALL},
)
HARNESS_TOOLS = replace(
    HARNESS,
    name="harness-tools",
    description=(
        "Design the harness that a model is trained and scored in, so that it follows a trail of tool calls to its end."
    ),
    profiles={"tiny": TINY, "small": SMALL},
)
