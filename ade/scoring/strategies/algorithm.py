"""An algorithm strategy: its method card, and the gradient of its loss on one update, computed in the sandbox."""

import ast
import warnings
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ade.errors import StrategyError
from ade.records.recipe import Grpo, SandboxSettings
from ade.sandbox.process import Floats, Sandbox, call_on_tensors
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


ADVANTAGES, LOSS = "compute_advantages", "policy_loss"
# The KL estimate takes the exponential of a log-ratio, which would overflow near 88.
MAX_LOG_RATIO = 20.0


@dataclass(frozen=True)
class Batch:
    """A whole update, with a row for each response. Where there are columns, there is one for each token."""

    rewards: Floats
    group_index: NDArray[np.int64]
    has_teacher: Floats
    mask: Floats
    advantages: Floats
    logprobs: Floats
    ref_logprobs: Floats
    teacher_logprobs: Floats
    entropy: Floats


@dataclass(frozen=True)
class Gradient:
    """Of the loss, for each token's log-prob and entropy."""

    loss: float
    logprobs: Floats
    entropy: Floats

    @property
    def finite(self) -> bool:
        return bool(np.isfinite(self.loss) and np.isfinite(self.logprobs).all() and np.isfinite(self.entropy).all())

    def pushes(self, mask: Floats) -> list[float]:
        """How hard each response's tokens are pushed up, on average. For plain GRPO that is its advantage."""
        mean = self.logprobs.sum(axis=1, dtype=np.float64) / mask.sum(axis=1).clip(min=1)
        return [float(push) for push in 0.0 - mean * mask.sum()]


def grpo_gradient(batch: Batch, recipe: Grpo) -> Gradient:
    """Of the engine's own loss, which is used where the strategy defines none."""
    weights = batch.mask / batch.mask.sum()
    log_ratio = batch.ref_logprobs - batch.logprobs
    clamped = log_ratio.clip(-MAX_LOG_RATIO, MAX_LOG_RATIO)
    terms = -batch.advantages + recipe.kl_weight * (np.expm1(clamped) - clamped) - recipe.entropy_bonus * batch.entropy
    slopes = -batch.advantages - recipe.kl_weight * np.expm1(clamped) * (clamped == log_ratio)
    return Gradient(float((weights * terms).sum()), weights * slopes, -recipe.entropy_bonus * weights)


class Algorithm:
    """One warm process, since importing torch takes seconds."""

    def __init__(self, source: str, recipe: Grpo, settings: SandboxSettings) -> None:
        self.card = read_card(source)
        self._recipe = recipe
        self._sandbox = Sandbox(source, settings, tensors=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._sandbox.close()

    def reload(self, source: str) -> None:
        self.card = read_card(source)
        self._sandbox.reload(source)

    def gradient(self, batch: Batch) -> Gradient:
        """It may not be finite, which the caller must check."""
        functions = self._sandbox.functions
        if not functions & {ADVANTAGES, LOSS}:
            raise StrategyError(f"{FILENAME} defines neither `{ADVANTAGES}(batch)` nor `{LOSS}(batch)`. Add one.")
        if ADVANTAGES in functions:
            batch = replace(batch, advantages=self._advantages(batch))
        if LOSS not in functions:
            with np.errstate(all="ignore"):
                return grpo_gradient(batch, self._recipe)
        loss, slopes = call_on_tensors(self._sandbox, LOSS, self._tensors(batch), ("logprobs", "entropy"))
        gradient = Gradient(float(loss.sum()), *slopes)
        if gradient.finite and any(each[batch.mask == 0].any() for each in slopes):
            raise StrategyError(f'`{LOSS}` has a gradient on masked tokens. Multiply each term by `batch["mask"]`.')
        return gradient

    def _advantages(self, batch: Batch) -> Floats:
        values, _ = call_on_tensors(self._sandbox, ADVANTAGES, self._tensors(batch))
        rows, columns = batch.mask.shape
        if values.shape not in ((rows,), (rows, 1), (rows, columns)):
            raise StrategyError(
                f"`{ADVANTAGES}` returned shape {list(values.shape)}. "
                f"Return one value a response, [{rows}], or one a token, [{rows}, {columns}]."
            )
        return np.where(batch.mask > 0, values.reshape(rows, -1), np.float32(0))

    def _tensors(self, batch: Batch) -> dict[str, NDArray[np.generic]]:
        tensors = {**vars(batch), "old_logprobs": batch.logprobs}
        if not self.card.self_teacher:
            del tensors["teacher_logprobs"], tensors["has_teacher"]
        return tensors
