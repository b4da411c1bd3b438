"""Finds the solution in a response, among its examples, outputs and other blocks."""

import ast
import re
from typing import NamedTuple

from ade.scoring.graders.answers import answer_tags, visible_text
from ade.scoring.graders.code_tests import parsed

MOST_BLOCKS = 32
# As in Markdown, a fence this much deeper than the opening one belongs to the code, in a docstring for example.
_NESTED_INDENT = 4
_FENCE = re.compile(r"( *+)(`{3,}+|~{3,}+)([^`]*+)")
_OPENS_AFTER_TEXT = re.compile(r"()[^`]*+(?:`[^`]++`[^`]*+)*?(`{3,}+)([\w+]*+) *+")
_ON_ONE_LINE = re.compile(r"[^`]*+```(?:python3?|py)? ?([^`]++)```[^`]*+")
_PYTHON = ("", "python", "python3", "py", "py3")
_READS = re.compile(r"\binput\s*\(|\bstdin\b|\bopen\s*\(\s*0|\bfileinput\b|\bos\.read\b")
_WRITES = re.compile(r"\bprint\s*\(|\bstdout\b")


class _Block(NamedTuple):
    code: str
    label: str = ""
    closed: bool = True


def extract_code(response: str, entry_point: str | None = None) -> str | None:
    """The last block that defines `entry_point`, or for a program the last that reads input.

    Without a fence, the code is what answer tags hold, or else the whole response.
    """
    text = visible_text(response).replace("\r\n", "\n")
    tagged = answer_tags(text)
    unfenced = [_Block(each) for each in tagged[-1:] if not _blocks(each)]
    blocks = (_blocks(tagged[-1]) if tagged else []) or [*_blocks(text), *unfenced] or [_Block(text)]
    if text.count("```") == 1 and parsed(before := text.partition("```")[0]) and "(" in before:
        blocks.append(_Block(before))  # The prompt opened the fence.
    blocks = [each for each in blocks[-MOST_BLOCKS:] if each.code.strip()]
    if not blocks:
        return None
    best = max(range(len(blocks)), key=lambda at: (_merit(blocks[at], entry_point), at))
    code = _with_what_it_needs(blocks[best].code, blocks[:best])
    return _with_later_helpers(code, blocks[best + 1 :]) if entry_point else code


def is_body(code: str) -> bool:
    """Whether the first statement is indented, so that the code can only be the rest of a function."""
    statements = (line for line in code.split("\n") if line.strip() and not line.lstrip().startswith("#"))
    return next(statements, "").startswith((" ", "\t"))


def _blocks(text: str) -> list[_Block]:
    blocks: list[_Block] = []
    opening: re.Match[str] | None = None
    lines: list[str] = []
    for line in text.split("\n"):
        if opening is None:
            opening, lines = _FENCE.fullmatch(line) or _OPENS_AFTER_TEXT.fullmatch(line), []
            if inline := not opening and _ON_ONE_LINE.fullmatch(line):
                blocks.append(_Block(inline[1].strip()))
        elif (last := _before_the_close(line, opening)) is not None:
            blocks.append(_Block("\n".join([*lines, last] if last else lines), opening[3].strip().lower()))
            opening = None
        else:
            lines.append(line.removeprefix(opening[1]))
    return [*blocks, _Block("\n".join(lines), opening[3].strip().lower(), closed=False)] if opening else blocks


def _before_the_close(line: str, opening: re.Match[str]) -> str | None:
    """The code on a line that closes the block, which is usually none. None for any other line."""
    if fence := _FENCE.fullmatch(line):
        indent, marks, after = fence.groups()
        closes = marks.startswith(opening[2]) and len(indent) < len(opening[1]) + _NESTED_INDENT
        return "" if closes and not after[:1].isalnum() else None
    code, marks, after = line.rpartition(opening[2])
    is_last = marks and not after.strip() and "`" not in code and "#" not in code
    return code.removeprefix(opening[1]) if is_last else None


def _merit(block: _Block, entry_point: str | None) -> tuple[bool, ...]:
    code, is_python = block.code, block.label in _PYTHON
    if entry_point is None:
        return (
            is_python,
            block.closed or parsed(code) is not None,
            bool(_READS.search(code)),
            bool(_WRITES.search(code)),
        )
    name = re.escape(entry_point)
    defines = re.search(rf"^[ \t]*+(?:def|class) {name}\b|^(?:{name} *+=|class Solution\b)", code, re.MULTILINE)
    return bool(defines), is_python, block.closed or not defines, is_body(code) and "return" in code, block.closed


def _with_what_it_needs(code: str, earlier: list[_Block]) -> str:
    """A response that explains as it goes leaves imports and helpers in earlier blocks."""
    for block in reversed(earlier):
        module, other = parsed(code), parsed(block.code)
        if module and other:
            used = {node.id for node in ast.walk(module) if isinstance(node, ast.Name)}
            lacking = used - {
                name for node in ast.walk(module) if isinstance(node, ast.stmt) for name in defined_by(node)
            }
            lacking -= {node.arg for node in ast.walk(module) if isinstance(node, ast.arg)}
            kept = [
                node for node in other.body if isinstance(node, _DEFINITIONS) or lacking.intersection(defined_by(node))
            ]
            if any(lacking.intersection(defined_by(node)) for node in kept):
                code = "\n".join([*map(ast.unparse, kept), code])
    return code


def _with_later_helpers(code: str, later: list[_Block]) -> str:
    """A helper may also be written, or corrected, after the function that calls it."""
    for block in later:
        if (module := parsed(code)) and (other := parsed(block.code)):
            used = {node.id for node in ast.walk(module) if isinstance(node, ast.Name)}
            helpers = [node for node in other.body if isinstance(node, ast.FunctionDef) and node.name in used]
            code = "\n".join([code, *map(ast.unparse, helpers)])
    return code


_DEFINITIONS = (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.ClassDef)


def defined_by(statement: ast.stmt) -> list[str]:
    match statement:
        case ast.Import() | ast.ImportFrom():
            return [(each.asname or each.name).partition(".")[0] for each in statement.names]
        case ast.FunctionDef() | ast.ClassDef():
            return [statement.name]
        case ast.Assign():
            return [each.id for each in statement.targets if isinstance(each, ast.Name)]
    return []
