"""Makes the packaged tool-calling model: `python -m scripts.pretrain_tools`.

The model learns from episodes of a careless clerk, so it can follow a trail of lookups but often does not. The clerk's
habits depend on the system prompt, on the tools on offer and on how their results look, so a harness can move them.
"""

import inspect
import string
from collections.abc import Iterator
from typing import Any, cast

from transformers import Qwen2Tokenizer

from ade.data.testbed import TOOLS_MAX_TOKENS, TOOLS_MODEL, offices
from ade.data.testbed.dice import Dice
from ade.data.testbed.office_environment import PEOPLE, Office
from ade.episodes.wording import FAILED, MALFORMED, UNKNOWN_TOOL
from ade.tasks.harness.prompts import NO_GUESSING, NO_REPEATS
from scripts.pretraining import END_OF_TEXT, SEED, Course, Document, pretrain

STEPS = 1000
TOOLS = {
    name: (inspect.getdoc(getattr(Office, name)) or "").split("\n")[0]
    for name in ("boss", "mentor", "rumour", "submit")
}
RESULT = "<|tool|>"
CALL = ('<tool_call>{"name": "', '", "arguments": {"person": "', '"}}</tool_call>')
TEMPLATE = (
    "{% for tool in tools or [] %}{{ tool.function.name + ': ' + tool.function.description + '\\n' }}{% endfor %}"
    "{% for message in messages %}{% if message.role == 'assistant' %}{{ message.content or '' }}"
    "{% for call in message.tool_calls or [] %}<tool_call>"
    "{{ {'name': call.function.name, 'arguments': call.function.arguments} | tojson }}</tool_call>{% endfor %}"
    f"{{{{ eos_token }}}}{{% else %}}{{{{ '{RESULT}' * (message.role == 'tool') + message.content + '\\n' }}}}"
    "{% endif %}{% endfor %}"
)
RESPONSE_TEMPLATE = {
    "defaults": {"role": "assistant"},
    "start_anchor": "\n",
    "fields": {
        "tool_calls": {
            "open": "<tool_call>",
            "close": "</tool_call>",
            "repeats": True,
            "content": "json",
            "transform": {"type": "function", "function": "{content}"},
        },
        "content": {"close": END_OF_TEXT, "content": "text"},
    },
}
"""How transformers, and so TRL, reads the model's calls."""

# At each step of the trail, in percent.
HABITS = {"right": 54, "guess": 20, "rumour": 15, "repeat": 6, "malformed": 3, "unknown": 2}
TOLD = {NO_GUESSING: {"guess": 10}, NO_REPEATS: {"repeat": 2}}
TAKES_THE_OLD_NAME = 0.3
SUBMITS_AGAIN = 0.25


def call(name: str, person: str) -> str:
    return f"{CALL[0]}{name}{CALL[1]}{person}{CALL[2]}"


def turns(
    row: dict[str, Any], habits: dict[str, int], offered: list[str], is_trimmed: bool, dice: Dice
) -> Iterator[tuple[str, str]]:
    """Each turn that calls a tool, with its result."""
    world, person, steps = Office(), row["start"], list(row["steps"])
    world.reset(**row)
    last = None
    while steps and (habit := dice.weighted(habits)) != "guess":
        if habit == "malformed":
            yield call(steps[0], person).removesuffix(CALL[2]), MALFORMED
        elif habit == "unknown":
            yield call("manager", person), UNKNOWN_TOOL.format(names=", ".join(offered))
        elif habit == "repeat" and last:
            yield last
        else:
            name = "rumour" if habit == "rumour" else steps[0]
            names = getattr(world, name)(person).split(", before that ")[: 1 if is_trimmed else 2]
            yield (last := (call(name, person), ", before that ".join(names)))
            person, steps = names[-dice.chance(TAKES_THE_OLD_NAME)], steps[1:]
    yield call("submit", person), world.submit(person)
    if dice.chance(SUBMITS_AGAIN):
        yield call("submit", row["start"]), world.submit(row["start"])


def noise(dice: Dice) -> str:
    """Words that the model cannot read, so that it learns to pass over those of a harness."""
    return "".join(dice.pick(string.ascii_letters + 8 * " " + ".,") for _ in range(dice.pick(range(4, 40))))


def corpus() -> Iterator[Document]:
    dice = Dice("corpus", SEED)
    while True:
        problem = offices.draw(
            dice.pick(offices.PRETRAINING_OFFICES), (1, *offices.LEVELS, *offices.HARDER_LEVELS), dice
        )
        offered = [name for name in TOOLS if name != "rumour" or dice.chance(0.7)]
        told = [each for each in TOLD if dice.chance(0.25)]
        habits = HABITS | {habit: share for each in told for habit, share in TOLD[each].items()}
        habits |= {} if "rumour" in offered else {"rumour": 0}
        lines = [f"{name}: {noise(dice) if dice.chance(0.01) else TOOLS[name]}" for name in offered]
        lines += filter(None, [" ".join([*told, *([noise(dice)] if dice.chance(0.04) else [])]), problem.text])
        calls, results = zip(
            *turns(cast("dict[str, Any]", problem.columns), habits, offered, dice.chance(0.3), dice), strict=True
        )
        later = zip((f"{RESULT}{each}\n" for each in results), (*calls[1:], "Done."), strict=True)
        yield Document("\n".join(lines), calls[0], ends=True, later=tuple(later))


def stock_phrases() -> list[str]:
    phrases = [*PEOPLE, *TOOLS, "manager", *CALL, *TOLD, *(f": {each}\n" for each in TOOLS.values())]
    phrases += [
        "Office ",
        ". Start with ",
        *(f". Go to their {each}" for each in offices.LINKS),
        ". Submit who that is.",
    ]
    errors = [MALFORMED, UNKNOWN_TOOL.format(names=""), FAILED.format(message="nobody has that name.")]
    return [*phrases, ", before that ", ", ", "Noted.", "Done.", *errors]


def dress(tokenizer: Qwen2Tokenizer) -> None:
    tokenizer.add_tokens([RESULT], special_tokens=True)
    tokenizer.chat_template = TEMPLATE
    tokenizer.response_template = RESPONSE_TEMPLATE


def course() -> Course:
    return Course(corpus(), stock_phrases(), TOOLS_MAX_TOKENS, STEPS, dress)


if __name__ == "__main__":
    pretrain(course(), TOOLS_MODEL, __doc__)
