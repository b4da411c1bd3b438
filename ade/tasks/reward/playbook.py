"""The built-in researcher's reward moves, and the strategy code that each stands for."""

from collections.abc import Sequence
from dataclasses import replace

from ade.records.config import BUILTIN
from ade.records.deliveries import MoveChoice
from ade.tasks.playbook import (
    ALL_WRONG_TIED,
    BAD_CALL,
    COMMON_ERROR,
    HASTY,
    MOSTLY_RIGHT,
    NO_WORK,
    REPEATED_CALL,
    REPEATED_STEP,
    SLIP,
    UNFINISHED,
    UNREADABLE,
    WORDY,
    Move,
    Playbook,
    elsewhere,
    on_math,
    with_tools,
)

STRENGTHS = (0.25, 0.5, 1.0)
STD_FLOOR = 0.05
"""The one that the code of `hard_focus` counts on."""

MOVES = (
    Move(
        name="sound_steps",
        title="Credit sound steps",
        action="Rank siblings by the Judge's derivation soundness, at strength {value}.",
        mechanism="The outcome cannot tell one slip from many, so credit for valid steps gives a denser signal.",
        diagnostic=SLIP,
        values=STRENGTHS,
        fits=on_math,
    ),
    Move(
        name="shown_work",
        title="Discount unsupported answers",
        action="Rank siblings by how well their steps support their answer, at strength {value}.",
        mechanism="A lucky guess earns the full outcome reward and so teaches guessing.",
        diagnostic=NO_WORK,
        values=STRENGTHS,
        fits=on_math,
    ),
    Move(
        name="brevity",
        title="Prefer short right answers",
        action="Rank correct siblings by shortness, at strength {value}.",
        mechanism="Each needless token is a further chance to slip or to run out of room.",
        diagnostic=REPEATED_STEP,
        values=STRENGTHS,
        fits=on_math,
    ),
    Move(
        name="clean_finish",
        title="Penalize loops and cut-offs",
        action="Rank siblings that finish with an answer above those that loop or run out, at strength {value}.",
        mechanism="A response that never ends cannot be right, yet the outcome treats it like a near miss.",
        diagnostic=UNFINISHED,
        values=STRENGTHS,
        fits=lambda config: not with_tools(config),
    ),
    Move(
        name="rarity",
        title="Favour rare responses",
        action="Rank siblings by how few others wrote the same text, at strength {value}.",
        mechanism="Pushing hardest against a repeated error keeps the model exploring.",
        diagnostic=COMMON_ERROR,
        values=STRENGTHS,
    ),
    Move(
        name="all_wrong_rescue",
        title="Learn from all-wrong groups",
        action="In groups with no right answer, reward the mean process score, scaled by {value}.",
        mechanism="An all-wrong group has no outcome signal, so the hardest problems teach nothing.",
        diagnostic=ALL_WRONG_TIED,
        values=(0.05, 0.2, 1.0),
        fits=lambda config: on_math(config) or config.scoring.judge.model != BUILTIN,
    ),
    Move(
        name="hard_focus",
        title="Spend updates on hard groups",
        action="In groups that are mostly right, shrink the advantages by a share of {value}.",
        mechanism="Problems that are nearly learned take update size from those that are not.",
        diagnostic=MOSTLY_RIGHT,
        values=(0.3, 0.6, 0.9),
        fits=lambda config: config.grpo.std_floor == STD_FLOOR,
    ),
)
OTHER_MOVES = (
    replace(
        elsewhere(MOVES[2], WORDY, "Each needless token is a further chance to go wrong or run out of room."),
        needs_fault=True,
    ),
    Move(
        name="valid_format",
        title="Credit a readable answer",
        action="Rank siblings in which the grader finds an answer above those in which it finds none, at {value}.",
        mechanism="A wrong answer in the right form is nearer the mark than none, yet the outcome pays both alike.",
        diagnostic=UNREADABLE,
        values=STRENGTHS,
        fits=lambda config: not on_math(config) and config.scoring.grader.kind not in ("judge", "environment"),
        needs_fault=True,
    ),
    Move(
        name="sound_calls",
        title="Credit calls that work",
        action="Rank siblings by the share of their calls that give no error, at strength {value}.",
        mechanism="A call that fails spends turns and tokens, and the outcome sees that only when they run out.",
        diagnostic=BAD_CALL,
        values=STRENGTHS,
        fits=with_tools,
        needs_fault=True,
    ),
    Move(
        name="no_repeats",
        title="Penalize repeated calls",
        action="Rank siblings that never repeat their last call above those that do, at strength {value}.",
        mechanism="A repeated call tells the model nothing new, and is how a loop begins.",
        diagnostic=REPEATED_CALL,
        values=STRENGTHS,
        fits=with_tools,
        needs_fault=True,
    ),
    Move(
        name="legwork",
        title="Credit the legwork",
        action="Rank wrong siblings by how many different calls they made without error, at strength {value}.",
        mechanism=(
            "An episode that does the lookups and slips is nearer the mark than a guess, yet the outcome "
            "pays both alike."
        ),
        diagnostic=HASTY,
        values=STRENGTHS,
        fits=with_tools,
        needs_fault=True,
    ),
    Move(
        name="finishing",
        title="Penalize running out",
        action="Rank siblings that end by themselves above those that reach a limit, at strength {value}.",
        mechanism="An episode that never ends cannot be right, yet the outcome treats it like a near miss.",
        diagnostic=UNFINISHED,
        values=STRENGTHS,
        fits=with_tools,
        needs_fault=True,
    ),
)

PROCESS = '''
def process(record, *names):
    """The mean of the Judge's scores; a response that it could not judge stands in the middle."""
    evidence = record["evidence"]["process"]
    if evidence["status"] != "available":
        return 0.5
    return sum(evidence["dimensions"][name] for name in names) / len(names)
'''

CALLS = """
def calls(record):
    return [call for turn in record["episode"]["turns"] for call in turn["calls"]]
"""

# A merit gives one record a value in [0, 1]. The merits of a strategy share the room that the sign rule leaves.
MERITS = {
    "sound_steps": """
def sound_steps(record, records):
    return process(record, "derivation_soundness")
""",
    "shown_work": """
def shown_work(record, records):
    return process(record, "conclusion_support")
""",
    "brevity": """
def brevity(record, records):
    if not record["is_correct"]:
        return 0.0
    lengths = [each["evidence"]["response_length"]["value"] for each in records if each["is_correct"]]
    return (min(lengths) + 1) / (record["evidence"]["response_length"]["value"] + 1)
""",
    "clean_finish": """
def compute_score(question_prompt, response_content, extracted_answer, outcome_score,
                  response_length_tokens, max_response_length_tokens):
    sentences = [part.strip() for part in response_content.split(". ") if part.strip()]
    repeats = len(set(sentences)) < len(sentences)
    finished = bool(extracted_answer) and response_length_tokens < max_response_length_tokens
    value = (1.0 - 0.5 * repeats) if finished else 0.0
    return {"score": outcome_score, "rule_evidence": {"status": "available", "value": value}}


def clean_finish(record, records):
    return record["evidence"]["rule_based"]["value"]
""",
    "valid_format": """
def valid_format(record, records):
    return float(record["extracted_answer"] is not None)
""",
    "sound_calls": """
def sound_calls(record, records):
    made = calls(record)
    return sum(call["error"] is None for call in made) / max(len(made), 1)
""",
    "no_repeats": """
def no_repeats(record, records):
    return float(not any(call["repeated"] for call in calls(record)))
""",
    "legwork": """
def legwork(record, records):
    def count(each):
        return len({repr((call["name"], call["arguments"])) for call in calls(each) if call["error"] is None})

    return 1.0 if record["is_correct"] else count(record) / max(1, *map(count, records))
""",
    "finishing": """
def finishing(record, records):
    return float(record["episode"]["ending"] not in ("turn_limit", "token_limit"))
""",
    "rarity": """
def rarity(record, records):
    return 1 / sum(each["response"] == record["response"] for each in records)
""",
}

# A stage rewrites a whole group's rewards, after the merits.
STAGES = {
    "all_wrong_rescue": """
def all_wrong_rescue(group, rewards, scale):
    if group["group_type"] != "all_wrong":
        return rewards
    names = ("derivation_soundness", "conclusion_support", "substantive_relevance")
    return [
        (1 - scale) * reward + scale * process(record, *names) for record, reward in zip(group["records"], rewards)
    ]
""",
    "hard_focus": f"""
def hard_focus(group, rewards, share):
    right = sum(record["is_correct"] for record in group["records"])
    if group["group_type"] != "mixed" or 2 * right <= len(rewards):
        return rewards
    # Advantages are divided by the std down to a floor of {STD_FLOOR}, so only a std under that floor shrinks them.
    scale = (1 - share) * {STD_FLOOR} / max(statistics.stdev(rewards), {STD_FLOOR})
    return [reward * scale for reward in rewards]
""",
}

ASSIGN = """
MERITS = [{merits}]
STAGES = [{stages}]


def assign_group_credit(group_input):
    records = group_input["records"]
    # Under 1/G in all, shaping can reorder siblings with one outcome but never flip an advantage's sign.
    room = 0.96 / len(records) / max(1.0, sum(strength for _, strength in MERITS))
    rewards = []
    for record in records:
        reward = record["outcome_score"]
        for merit, strength in MERITS:
            reward += room * strength * (merit(record, records) - record["outcome_score"])
        rewards.append(reward)
    for stage, value in STAGES:
        rewards = stage(group_input, rewards, value)
    return {{"rewards": {{record["record_id"]: reward for record, reward in zip(records, rewards)}}}}
"""


def write(choices: Sequence[MoveChoice]) -> str:
    actions = [REWARD_PLAYBOOK.move(choice.move).action.format(value=choice.value) for choice in choices]
    functions = [(MERITS | STAGES)[choice.move] for choice in choices]
    if any("process(" in function for function in functions):
        functions.insert(0, PROCESS)
    if any("calls(" in function for function in functions):
        functions.insert(0, CALLS)
    imports = "\nimport statistics\n" if any("statistics." in function for function in functions) else ""

    def listed(kind: dict[str, str]) -> str:
        return ", ".join(f"({choice.move}, {choice.value})" for choice in choices if choice.move in kind)

    header = '"""' + "\n".join(actions) + '"""\n' + imports
    return "\n".join([header, *functions, ASSIGN.format(merits=listed(MERITS), stages=listed(STAGES))])


REWARD_PLAYBOOK = Playbook(moves=(*MOVES, *OTHER_MOVES), write=write)
