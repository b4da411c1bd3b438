"""The marks by which a file says that a reply is not to be learned, and where it keeps a reply's reasoning."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from ade.data.readers.columns import IGNORE, SAMPLED_ROWS, Columns
from ade.data.readers.dataset import Notes
from ade.data.readers.rows import Row, excerpt, is_blank, name_key
from ade.errors import InputError

LEARN_NAMES = (
    *("weight", "sample_weight", "loss_weight", "loss_scale", "loss", "loss_mask", "step_loss_mask", "compute_loss"),
    *("train", "training", "trainable", "train_on", "train_on_turn", "learn", "kto_tag"),
)
UNLEARN_NAMES = ("masked", "mask_loss", "no_loss", "skip_loss")
LABEL = "label"
REASONING_NAMES = (
    *("reasoning_content", "reasoning", "thinking", "thought", "thoughts", "reasoning_trace", "chain_of_thought"),
    *("cot", "complex_cot"),
)
MARK_KEYS = frozenset(map(name_key, (*LEARN_NAMES, *UNLEARN_NAMES, LABEL)))
_UNLEARN_KEYS = frozenset(map(name_key, UNLEARN_NAMES))
_WORDS = dict.fromkeys(("true", "yes", "y", "desirable"), True)
_WORDS |= dict.fromkeys(("false", "no", "n", "undesirable"), False)
_NUMBERS = {1.0: True, 0.0: False, -1.0: False}


def is_learned(row: Row, name: str, value: object, where: str) -> bool:
    """What one mark says. A blank one says nothing against it."""
    if is_blank(value):
        return True
    flag = _flag(value)
    if flag is None:
        raise row.error(
            f"{excerpt(str(value))} is neither on nor off, and a reply is either learned in full or not at all. Write "
            f"1 or 0; or for a column that means something else, add --column {IGNORE}={name}.",
            where,
        )
    return flag != (name_key(name) in _UNLEARN_KEYS)


def choose_mark(columns: Columns, rows: Sequence[Row], with_label: bool) -> None:
    """Chooses the field `learn`. A label of 0 and 1 may as well be a class, so only the user can say."""
    if "learn" in columns.chosen:
        return
    for name in columns.named(*MARK_KEYS - (set() if with_label else {LABEL})):
        cells = [row.cell(name) for row in rows[:SAMPLED_ROWS] if not is_blank(row.cell(name))]
        is_weight = name_key(name).endswith(("weight", "scale"))
        if not all(_flag(cell) is not None for cell in cells) and not (is_weight and with_label):
            continue
        if name_key(name) == LABEL and not all(str(cell).casefold() in _WORDS for cell in cells):
            raise InputError(
                f"{rows[0].source}: does 0 or -1 in the column {excerpt(name)} mark a reply that must not be learned? "
                f"If so, add --column learn={name}. If not, add --column {IGNORE}={name}."
            )
        columns.chosen["learn" if "learn" not in columns.chosen else f"learn ({name})"] = name


def is_left_out(row: Row, chosen: Mapping[str, str], notes: Notes) -> bool:
    for field, name in chosen.items():
        if field.startswith("learn") and not is_learned(row, name, row.cell(name), name):
            notes.add(f"Left out rows that {excerpt(name)} marks as not to be learned", row.place)
            return True
    return False


def with_reasoning(reasoning: str, reply: str) -> str:
    """As the chat templates of thinking models write it. The engine fits it to the one at hand."""
    thought = reasoning.strip().removeprefix("<think>").removesuffix("</think>").strip()
    return reply if not thought or "</think>" in reply else f"<think>\n{thought}\n</think>\n\n{reply}"


def _flag(value: object) -> bool | None:
    with suppress(ValueError):
        return _NUMBERS.get(float(str(value)))
    return _WORDS.get(str(value).strip().casefold())
