"""The built-in researcher's harness moves, and the strategy code that each stands for."""

from collections.abc import Callable, Sequence

from ade.records.config import RunConfig
from ade.records.deliveries import MoveChoice
from ade.tasks.harness.prompts import NO_GUESSING, NO_REPEATS
from ade.tasks.playbook import BAD_CALL, HASTY, REPEATED_CALL, WRONG_AFTER_WORK, Diagnostic, Move, Playbook, calls_of

ONCE = (1.0,)
RUMOUR = Diagnostic(
    "rumour", "responses", "call `rumour`", lambda each: any(call["name"] == "rumour" for call in calls_of(each))
)
RESUBMITS = Diagnostic(
    "resubmits",
    "responses",
    "go on calling after `submit`",
    lambda each: any(call["name"] == "submit" for call in calls_of(each)[:-1]),
)


def offers(name: str) -> Callable[[RunConfig], bool]:
    return lambda config: any(each.name == name for each in config.prompt.tools)


MOVES = (
    Move(
        name="no_guessing",
        title="Forbid guessing",
        action="Tell the model in its system prompt to use the tools for every step.",
        mechanism="A model that answers before it has looked cannot be right, and so gets no signal from that episode.",
        diagnostic=HASTY,
        values=ONCE,
    ),
    Move(
        name="no_repeats",
        title="Forbid repeats",
        action="Tell the model in its system prompt not to make a call twice.",
        mechanism="A repeated call spends a turn, and tells the model nothing new.",
        diagnostic=REPEATED_CALL,
        values=ONCE,
        needs_fault=True,
    ),
    Move(
        name="first_clause",
        title="Show only a result's first clause",
        action="Cut each result that is no error at its first comma, full stop or line end.",
        mechanism="Whatever follows the fact that was asked for can be mistaken for it.",
        diagnostic=WRONG_AFTER_WORK,
        values=ONCE,
    ),
    Move(
        name="few_errors",
        title="Stop after errors",
        action="End an episode once {value:g} of its calls have failed or been repeats.",
        mechanism="An episode that keeps failing seldom recovers, and ending it makes a bad call cost reward.",
        diagnostic=BAD_CALL,
        values=(3.0, 2.0, 1.0),
        needs_fault=True,
    ),
    Move(
        name="first_answer",
        title="Stop at the first answer",
        action="End an episode as soon as `submit` has been called without an error.",
        mechanism="A second answer can only replace the one that the lookups led to.",
        diagnostic=RESUBMITS,
        values=ONCE,
        fits=offers("submit"),
        needs_fault=True,
    ),
    Move(
        name="no_rumour",
        title="Take away `rumour`",
        action="Offer every tool but `rumour`.",
        mechanism="A tool that answers a different question draws calls away from those that would settle it.",
        diagnostic=RUMOUR,
        values=ONCE,
        fits=offers("rumour"),
        needs_fault=True,
    ),
)

SENTENCES = {"no_guessing": NO_GUESSING, "no_repeats": NO_REPEATS}
STOPS = {
    "few_errors": 'sum(bool(call["error"] or call["repeated"]) for call in calls) >= {value:g}',
    "first_answer": 'any(call["name"] == "submit" and not call["error"] for call in calls)',
}
SYSTEM = """
def system_prompt(default):
    return " ".join(filter(None, [default, {sentences!r}]))
"""
STOP = """
def should_stop(calls):
    return {rules}
"""
FUNCTIONS = {
    "first_clause": """
def format_result(call):
    return call["result"] if call["error"] else re.split(r", |(?<=\\.) |\\n", call["result"])[0]
""",
    "no_rumour": """
def choose_tools(tools):
    return [tool for tool in tools if tool["name"] != "rumour"]
""",
}


def write(choices: Sequence[MoveChoice]) -> str:
    values = {choice.move: choice.value for choice in choices}
    actions = [HARNESS_PLAYBOOK.move(name).action.format(value=value) for name, value in values.items()]
    sentences = " ".join(text for name, text in SENTENCES.items() if name in values)
    rules = " or ".join(rule.format(value=values[name]) for name, rule in STOPS.items() if name in values)
    functions = [SYSTEM.format(sentences=sentences)] * bool(sentences) + [STOP.format(rules=rules)] * bool(rules)
    header = '"""' + "\n".join(actions) + '"""\n' + "\nimport re\n" * ("first_clause" in values)
    return "\n".join([header, *functions, *(code for name, code in FUNCTIONS.items() if name in values)])


HARNESS_PLAYBOOK = Playbook(moves=MOVES, write=write)
