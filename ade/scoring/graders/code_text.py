"""Finds the code in a response. Pure, and linear in the length of the text."""

import re

from ade.scoring.graders.answers import visible_text

_FENCE = re.compile(r"( *+)(`{3,}+|~{3,}+)([^`]*+)")
# As in Markdown, a fence this much deeper than the opening one belongs to the code, in a docstring for example.
_NESTED_INDENT = 4


def extract_code(response: str) -> str | None:
    """The last closed fenced block; or else what follows an unclosed fence; or else the whole response."""
    lines = visible_text(response).replace("\r\n", "\n").split("\n")
    closed: list[str] | None = None
    opening: re.Match[str] | None = None
    block: list[str] = []
    for line in lines:
        fence = _FENCE.fullmatch(line)
        if opening is None:
            opening, block = fence, []
        elif fence and _closes(fence, opening):
            closed, opening = block, None
        else:
            block.append(line.removeprefix(opening[1]))
    if closed is not None:
        lines = closed
    elif opening:
        lines = block
    code = "\n".join(lines)
    return code if code.strip() else None


def _closes(fence: re.Match[str], opening: re.Match[str]) -> bool:
    indent, marks, label = fence.groups()
    return marks.startswith(opening[2]) and not label.strip() and len(indent) < len(opening[1]) + _NESTED_INDENT


def is_body(code: str) -> bool:
    """Whether the first statement is indented, so that the code can only be the rest of a function."""
    statements = (line for line in code.split("\n") if line.strip() and not line.lstrip().startswith("#"))
    return next(statements, "").startswith((" ", "\t"))
