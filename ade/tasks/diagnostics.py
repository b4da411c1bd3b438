"""Faults that can be read off one evaluation response, training group or selected example, whatever the contract."""

from collections import Counter
from typing import cast

from ade.records.evidence import Fields
from ade.scoring.criteria import completeness, read_submission
from ade.scoring.work import degenerate, written_steps
from ade.tasks.playbook import Diagnostic, Playbook


def siblings(group: Fields) -> list[Fields]:
    return cast("list[Fields]", group["rollouts"])


def slips(response: Fields) -> bool:
    return any(not step.valid for step in written_steps(str(response["response"])))


def _shows_no_work(response: Fields) -> bool:
    return not written_steps(str(response["response"]))


def _unfinished(response: Fields) -> bool:
    return bool(response["truncated"]) or degenerate(str(response["response"]))


def _never_ends(example: Fields) -> bool:
    response = str(example["response"])
    if "valid_format" in example:
        return degenerate(response) or example["valid_format"] is False
    return degenerate(response) or not completeness(read_submission(str(example["problem"]), response))


def _repeats_a_step(response: Fields) -> bool:
    steps = [step.text for step in written_steps(str(response["response"]))]
    return len(set(steps)) < len(steps)


def _teaches_nothing(group: Fields) -> bool:
    return len({sibling["reward"] for sibling in siblings(group)}) == 1


def _all_wrong_and_tied(group: Fields) -> bool:
    return group["type"] == "all_wrong" and _teaches_nothing(group)


def _repeats_a_wrong_answer(group: Fields) -> bool:
    wrong = Counter(str(sibling["answer"]) for sibling in siblings(group) if sibling["correct"] is False)
    return max(wrong.values(), default=0) * 3 > len(siblings(group))


def _mostly_right(group: Fields) -> bool:
    right = sum(sibling["correct"] is True for sibling in siblings(group))
    return group["type"] == "mixed" and right * 2 > len(siblings(group))


def _unreadable(group: Fields) -> bool:
    return any(sibling["answer"] is None for sibling in siblings(group))


def _wordy(group: Fields) -> bool:
    lengths = [cast("int", sibling["tokens"]) for sibling in siblings(group) if sibling["correct"]]
    return bool(lengths) and max(lengths) > min(lengths)


def _uneven_lengths(group: Fields) -> bool:
    lengths = [cast("int", sibling["tokens"]) for sibling in siblings(group)]
    return max(lengths) >= 2 * min(lengths)


WRONG = Diagnostic("wrong", "responses", "are not fully right", lambda response: not response["correct"])
UNREADABLE = Diagnostic("unreadable", "groups", "have a sibling with no answer that can be read", _unreadable)
WORDY = Diagnostic("wordy", "groups", "have a right sibling that is longer than another", _wordy)
UNEVEN_LENGTHS = Diagnostic("uneven_lengths", "groups", "have a sibling twice as long as another", _uneven_lengths)
SLIP = Diagnostic("slip", "responses", "contain a written step that is false", slips)
NO_WORK = Diagnostic("no_work", "responses", "write no arithmetic step", _shows_no_work)
UNFINISHED = Diagnostic("unfinished", "responses", "loop, are empty or are cut off", _unfinished)
UNFINISHED_EXAMPLE = Diagnostic("unfinished_example", "examples", "loop or never reach an answer", _never_ends)
REPEATED_STEP = Diagnostic("repeated_step", "responses", "write the same step twice", _repeats_a_step)
TIED = Diagnostic("tied", "groups", "give every sibling the same reward", _teaches_nothing)
ALL_WRONG_TIED = Diagnostic("all_wrong_tied", "groups", "are all wrong and rewarded alike", _all_wrong_and_tied)
COMMON_ERROR = Diagnostic(
    "common_error", "groups", "have over a third of their siblings on one wrong answer", _repeats_a_wrong_answer
)
MOSTLY_RIGHT = Diagnostic("mostly_right", "groups", "are mixed but mostly right already", _mostly_right)


def diagnostics_of(playbook: Playbook | None) -> dict[str, Diagnostic]:
    """The playbook's, and general ones so that each table under review has at least one."""
    suggested = [move.diagnostic for move in playbook.moves] if playbook else []
    return {diagnostic.name: diagnostic for diagnostic in (*suggested, UNFINISHED, TIED, UNFINISHED_EXAMPLE)}
