"""The multiple-choice grader: how a problem lists its choices, and which one a response makes. `answer` is a letter."""

import re
from collections.abc import Iterator, Sequence
from string import ascii_uppercase as LETTERS  # noqa: N812

from ade.errors import InputError
from ade.records.problems import Problem
from ade.scoring.graders.answers import answer_tags, marked_answer, visible_text
from ade.scoring.graders.grades import Canary, Grade, Grader, require_verdict

__all__ = ["INSTRUCTION", "LETTERS", "chosen_letter", "pose", "split_posed"]

INSTRUCTION = 'End your reply with "Answer:" and the letter of your choice.'
LONGEST_STATEMENT = 2000

_INDENT = "\n   "
_MARKER = re.compile(
    r"(?<!wrong )(?<!incorrect )\b(?:answer|(?:correct|best|right|final|my) (?:choice|option))[*_\"]*+"
    r"(?:\s++(?:is|would be|must be|should be)\b|\s*+[:=\uff1a])|####|<answer>|\bI(?: would|'d|'ll)? (?:choose|pick)\b",
    re.IGNORECASE,
)
_DECORATION = re.compile(
    r"\\(?:text)?color\{\w*\}|\\(?:text(?:bf|rm|it)?|math(?:bf|rm)|boxed|[lL]arge)|\\[()\[\]]|</?answer>|\*\*|__|[${}`\"]"
)
_LEAD = re.compile(r"[\s:*>#]*+(?:(?:therefore|thus|clearly|probably|likely|option|choice|letter)\b[\s,:]*+)*+", re.I)
_ALONE = re.compile(
    r"[(\[<'*_\u3010\uff08\u201c\u2018]*+ ?([A-Za-z]) ?[)\]>'\u3011\uff09\u201d\u2019]*+[.:*_!\u3002]*+"
)
_NAMES_LAST = re.compile(
    r"(.*(?:\b(?:is|be|it's|so|therefore|thus|hence|with|choose|pick|select|say|option|choice)|,)[,:]? )"
    r"[(<]?([A-Z])[)>]?(?:[.!]?|(?:\. |,? (?:because|since) ).*)"
)
_DOUBT = re.compile(
    r"(?i:\b(?:not|never|wrong|incorrect|false|n?either|n?or|unless|if|except|least|eliminat\w+|exclud\w+|"
    r"rules? out|reject\w*)\b|n't\b)|\b[B-HJ-Z]\b|.\bA\b"
)
_LABELLED = re.compile(r"[(\[]([A-Za-z])[)\]][.:]?(.*)|([A-Z])(?:[.):](?![\w])|(?=[,;/]|\s))(.*)")
_GOES_ON = re.compile(r"\s*+(?:[,;(\-\u2013\u2014]|(?:because|since|as|is|which)\b)")
_SECOND = re.compile(
    r"\s*+\(?(?:(?:[,;/&]|or\b|and\b|maybe\b|possibly\b|option\b)\s*+)++\(?[A-Z](?![\w']| (?!or|and)[a-z])"
)
_SECOND_LABELLED = re.compile(r"[^,;]*? (?:and|or) \(?[A-Z]\) (?!.*\b(?:is|are)\b)")
_DENIED = re.compile(r"\s*+is(?: not|n't| wrong| incorrect| false)\b")
_LISTED = re.compile(r"[\s*(-]*+[A-Z][.):]")
_IS_CORRECT = re.compile(r"(?<![\w'])(?<!or )(?<!or \()\(?([A-Z])\)? is (?:the )?(?:correct|right|best)\b")
_HEDGED = "?"


def pose(question: str, choices: Sequence[str]) -> str:
    lines = (f"{LETTERS[at]}. {_INDENT.join(choice.splitlines())}" for at, choice in enumerate(choices))
    return "\n\n".join([question, "\n".join(lines), INSTRUCTION])


def split_posed(text: str) -> tuple[str, list[str]]:
    """The question and the choices of a text that `pose` wrote. Any other text has no choices."""
    question, found, block = text.removesuffix(f"\n\n{INSTRUCTION}").rpartition("\n\nA. ")
    if not found or not text.endswith(INSTRUCTION):
        return text, []
    return question, [choice.replace(_INDENT, "\n") for choice in re.split(r"\n[A-Z]\. ", block)]


def chosen_letter(response: str, choices: Sequence[str]) -> str | None:
    """None for a response that makes no choice, or several. Without `choices`, any letter counts."""
    for statement in _statements(visible_text(response).strip()):
        if letter := _read(statement, choices) or _named_last(statement, choices):
            return None if letter == _HEDGED else letter
    return None


def _statements(text: str) -> Iterator[str]:
    """Where the choice may stand, the likeliest place first."""
    markers = list(_MARKER.finditer(text))
    box = max(text.rfind("\\boxed"), text.rfind("\\fbox"), text.rfind("\\framebox"))
    places = [(marker.start(), text[marker.end() : marker.end() + LONGEST_STATEMENT]) for marker in markers]
    if box >= 0:
        # A marker just before the box must not hide a second box after it, so the box ranks by its own place.
        places.append((box, marked_answer(text) or ""))
    if answer_tags(text)[1:]:
        places.append((text.rfind("<answer>") + 1, marked_answer(text) or ""))
    for _, statement in sorted(places, reverse=True):
        first, below = statement.lstrip(":* \t\r\n").partition("\n")[::2]
        if not (statement.lstrip(":* ").startswith("\n") and _LISTED.match(first) and _LISTED.match(below)):
            yield first
    if len(named := set(_IS_CORRECT.findall(text))) == 1:
        yield named.pop()
    lines = [line for line in text.splitlines() if line.strip()]
    # A response that goes through the choices one by one has not chosen the first or the last.
    if lines and sum(bool(_LISTED.match(line)) for line in lines) < 2:
        yield from (lines[-1][:LONGEST_STATEMENT], lines[0][:LONGEST_STATEMENT])


def _read(statement: str, choices: Sequence[str]) -> str | None:
    letters = LETTERS[: len(choices)] or LETTERS
    plain = _DECORATION.sub("", statement).strip()
    led = _LEAD.sub("", plain, count=1)
    if (alone := _ALONE.fullmatch(led)) and alone[1].upper() in letters:
        return alone[1].upper()
    if by_text := _by_text(plain, choices) or _by_text(led, choices) or _by_text(led.partition(". ")[0], choices):
        return by_text
    labelled = _LABELLED.fullmatch(led)
    if labelled is None or (letter := (labelled[1] or labelled[3]).upper()) not in letters:
        return None
    rest = labelled[2] if labelled[1] else labelled[4]
    if described := _by_text(rest, choices):
        return letter if described == letter else _HEDGED
    if _SECOND.match(rest) or _SECOND_LABELLED.match(rest):
        return _HEDGED
    if _DENIED.match(rest):
        return None
    # A letter also begins sentences: "A city", "I think", "B cells".
    is_word = led.startswith(f"{letter} ") and not _GOES_ON.match(rest)
    return None if is_word else letter


def _named_last(statement: str, choices: Sequence[str]) -> str | None:
    """As in "I think it is D": a sentence that ends in a letter, and neither names another nor denies this one."""
    found = _NAMES_LAST.fullmatch(_DECORATION.sub("", statement).strip())
    if not found or _DOUBT.search(found[1]):
        return None
    return found[2] if found[2] in (LETTERS[: len(choices)] or LETTERS) else None


def _by_text(text: str, choices: Sequence[str]) -> str | None:
    def bare(words: str) -> str:
        return " ".join(_DECORATION.sub("", words).split()).removesuffix(".")

    wanted = bare(text)
    # Case tells the genotypes `Aa` and `AA` apart, so it is ignored only if nothing matches with it.
    found = [at for at, choice in enumerate(choices) if bare(choice) == wanted]
    found = found or [at for at, choice in enumerate(choices) if bare(choice).casefold() == wanted.casefold()]
    return LETTERS[found[0]] if wanted and len(found) == 1 else None


_CANARY_PROBLEMS = 2
_CURE = "Check that the problem's answer is the letter of one of its choices."


class ChoiceGrader(Grader):
    def grade(self, pairs: Sequence[tuple[Problem, str]]) -> list[Grade]:
        return [_grade(problem, response) for problem, response in pairs]

    def check_canaries(self, problems: Sequence[Problem]) -> int:
        canaries = []
        for problem in problems[:_CANARY_PROBLEMS]:
            other = "B" if problem.answer == "A" else "A"
            canaries.append(Canary(problem, f"Answer: {problem.answer}", True))
            canaries.append(Canary(problem, f"Answer: {other}", False))
        for canary in canaries:
            require_verdict(canary, _grade(canary.problem, canary.response).correct, _CURE)
        return len(canaries)

    def close(self) -> None:
        """It starts no process."""


def _grade(problem: Problem, response: str) -> Grade:
    if len(problem.answer) != 1 or problem.answer not in LETTERS:
        raise InputError(
            f"The `choice` grader needs a letter for the answer of problem {problem.id}. Give multiple-choice files "
            "for every set, or set another scoring.grader.kind."
        )
    letter = chosen_letter(response, split_posed(problem.text)[1])
    return Grade(letter, letter == problem.answer)
