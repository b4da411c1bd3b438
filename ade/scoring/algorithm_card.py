"""An algorithm's method card. It is read from the source and switched in the source, and nothing is run."""

import ast
import warnings
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from ade.errors import StrategyError
from ade.sandbox.wire import FILENAME

COMPONENTS = "COMPONENTS"
SELF_TEACHER = "SELF_TEACHER"
MOST_COMPONENTS = 12
_FORM = f'Write it once at the top level, as `{COMPONENTS} = {{"entropy_bonus": True}}`, with True for each part.'


@dataclass(frozen=True)
class MethodCard:
    components: tuple[str, ...]
    """Those that are on."""
    self_teacher: bool


def read_card(source: str) -> MethodCard:
    tree = _parse(source)
    switches = _switches(tree)
    mentions = Counter(node.value for node in ast.walk(tree) if isinstance(node, ast.Constant))
    for name in switches:
        if mentions[name] < 2:
            raise StrategyError(
                f'Nothing reads the switch of {name!r}. Put its code under `if {COMPONENTS}["{name}"]`.'
            )
    teacher = _assigned(tree, SELF_TEACHER)
    if teacher is not None and not _is_switch(teacher):
        raise StrategyError(f"`{SELF_TEACHER}` on line {teacher.lineno} must be plainly True or False.")
    components = tuple(name for name, switch in switches.items() if ast.literal_eval(switch))
    return MethodCard(components, self_teacher=teacher is not None and ast.literal_eval(teacher))


def switched_off(source: str, components: Collection[str]) -> str:
    """The same source, line for line, with False for these components."""
    switches = _switches(_parse(source))
    lines = source.removeprefix("\N{BYTE ORDER MARK}").encode().splitlines(keepends=True)
    for name in reversed(switches):
        if name in components:
            switch = switches[name]
            line = lines[switch.lineno - 1]
            lines[switch.lineno - 1] = line[: switch.col_offset] + b"False" + line[switch.end_col_offset :]
    return b"".join(lines).decode()


def _parse(source: str) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source.removeprefix("\N{BYTE ORDER MARK}"))
    except SyntaxError as error:
        raise StrategyError(f"{FILENAME}, line {error.lineno}, is not Python: {error.msg}. Fix that line.") from None
    except (ValueError, RecursionError, MemoryError):
        raise StrategyError(f"{FILENAME} is not text, or is nested too deeply. Write it more plainly.") from None


def _switches(tree: ast.Module) -> dict[str, ast.expr]:
    card = _assigned(tree, COMPONENTS)
    if not isinstance(card, ast.Dict):
        raise StrategyError(f"{FILENAME} has no method card. {_FORM}")
    switches: dict[str, ast.expr] = {}
    for key, value in zip(card.keys, card.values, strict=True):
        name = key.value if isinstance(key, ast.Constant) else None
        if not (isinstance(name, str) and name.isidentifier() and name not in switches and _is_switch(value)):
            raise StrategyError(f"Line {value.lineno} of the method card needs a name of its own and a switch. {_FORM}")
        switches[name] = value
    if len(switches) > MOST_COMPONENTS:
        raise StrategyError(f"The method card has {len(switches)} components. Merge them into {MOST_COMPONENTS}.")
    return switches


def _assigned(tree: ast.Module, name: str) -> ast.expr | None:
    values = []
    for statement in tree.body:
        match statement:
            case ast.Assign(targets=[ast.Name(id=target)]) | ast.AnnAssign(target=ast.Name(id=target)) if (
                target == name
            ):
                values.append(statement.value)
    if len(values) > 1:
        raise StrategyError(f"{FILENAME} sets `{name}` {len(values)} times. Set it once.")
    return values[0] if values else None


def _is_switch(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, bool)
