"""The built-in researcher's moves on a script: raising and lowering the numeric settings that the user lists."""

import re
from collections.abc import Sequence

from ade.errors import InputError
from ade.records.config import RunConfig
from ade.records.deliveries import MoveChoice
from ade.records.script import ScriptSettings
from ade.tasks.playbook import WRONG, Move, Playbook

FACTORS = (2, 4, 8)
# As `NAME = 1`, `NAME: float = 1`, `"NAME": 1`, `--NAME 1` and argparse's `"--NAME", ..., default=1`, outside comments.
SETTING = (
    r"""(?m)^([^#\n]*?(?:(?<![\w-])NAME["']?[ \t]*(?::[ \t]*\w+[ \t]*=|[=:])[ \t]*|--NAME[ =]"""
    r"""|["']--NAME["'][^()]*?\bdefault=))(\d[\d_]*\.?\d*(?:[eE][-+]?\d+)?|\.\d+)(?![\w.])"""
)
EDIT = '''"""{actions}"""

import re

FACTORS = {factors!r}
SETTING = {setting!r}


def scaled(found, factor):
    is_whole = found[2].replace("_", "").isdigit()
    value = float(found[2]) * factor
    number = max(round(value), 1) if is_whole else float(f"{{value:.6g}}")
    # YAML reads 1e-05 as text, and 1.0e-05 as a number.
    return found[1] + re.sub(r"^(\\d)e", r"\\1.0e", repr(number))


def edit(files):
    for name, factor in FACTORS:
        setting = re.compile(SETTING.replace("NAME", re.escape(name)))
        files = {{file: setting.sub(lambda found: scaled(found, factor), text) for file, text in files.items()}}
    return files
'''


def require_tunable(script: ScriptSettings) -> None:
    for name in script.tune:
        setting = re.compile(SETTING.replace("NAME", re.escape(name)))
        places = [
            f"{file}, line {text.count(chr(10), 0, found.end()) + 1}"
            for file, text in script.sources.items()
            for found in setting.finditer(text)
        ]
        if len(places) != 1:
            where = f"in several places: {'; '.join(places)}" if places else f"nowhere in {', '.join(script.sources)}"
            raise InputError(f"--tune {name}: it is given a number {where}. Set it once, as in `{name} = 0.1`.")


class SettingsPlaybook(Playbook):
    """Its moves come from the Run's own `script.tune`."""

    def fitting(self, config: RunConfig) -> Playbook:
        ways = {
            f"{verb}_{re.sub(r'[^a-z0-9]+', '_', name.lower())}": (name, verb)
            for name in config.script.tune
            for verb in ("raise", "lower")
        }
        moves = tuple(
            Move(
                name=move,
                title=f"{verb.capitalize()} {name}",
                action=f"{'Multiply' if verb == 'raise' else 'Divide'} {name} by {{value:g}}.",
                mechanism=f"The script's {name} may be too {'low' if verb == 'raise' else 'high'} for this data.",
                diagnostic=WRONG,
                values=FACTORS,
            )
            for move, (name, verb) in ways.items()
        )
        actions = {move.name: move.action for move in moves}

        def write(choices: Sequence[MoveChoice]) -> str:
            factors = [
                (ways[each.move][0], each.value ** (1 if ways[each.move][1] == "raise" else -1)) for each in choices
            ]
            said = " ".join(actions[each.move].format(value=each.value) for each in choices)
            return EDIT.format(actions=said, factors=factors, setting=SETTING)

        return Playbook(moves, write)


SCRIPT_PLAYBOOK = SettingsPlaybook(moves=(), write=lambda choices: "")
