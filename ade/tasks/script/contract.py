"""The script contract: a strategy edits the files that the user allows, in a copy of their folder."""

import ast
import warnings
from collections.abc import Sequence
from importlib.resources import files
from string import Template

from ade.errors import StrategyError
from ade.records.config import RunConfig
from ade.records.problems import Group
from ade.records.recipe import Binding
from ade.records.script import ScriptBinding, patch_of
from ade.records.verdicts import Realization
from ade.tasks.contract import Bench, Contract, call_strategy, shown

FUNCTION = "edit"
UNCHANGED = '''"""The script as it is."""


def edit(files):
    return {}
'''


class ScriptContract(Contract):
    name = "script"
    method = "script"
    judges = "nothing"
    shapes_rewards = False

    def guide(self, config: RunConfig) -> str:
        script = config.public().script
        return Template((files(__package__) / "guide.md").read_text(encoding="utf-8")).substitute(
            first=repr(next(iter(script.sources), "train.py")),
            names=", ".join(script.sources),
            command=script.command,
            seconds=f"{script.time_s or 0:g}",
            files="\n\n".join(f"{name}:\n``````\n{text}\n``````" for name, text in script.sources.items()),
        )

    def baseline(self) -> str:
        return UNCHANGED

    def bind(self, source: str, bench: Bench) -> ScriptBinding:
        if source == UNCHANGED:
            return ScriptBinding()
        sources = bench.config.script.sources
        returned = call_strategy(source, bench.config, FUNCTION, sources)
        if not isinstance(returned, dict):
            raise StrategyError(
                f"`{FUNCTION}` returned {shown(returned)}. Return a dict from file names to their text."
            )
        edited = {}
        for name, text in returned.items():
            if name not in sources:
                raise StrategyError(f"`{FUNCTION}` changes {shown(name)}, and may edit only {', '.join(sources)}.")
            if not isinstance(text, str):
                raise StrategyError(f"`{FUNCTION}` gave {shown(text)} for {name}. Give the file's whole new text.")
            if text != sources[name]:
                _require_python(name, text)
                edited[name] = text
        if not edited:
            raise StrategyError(f"`{FUNCTION}` changed nothing. Check that the text which it replaces is in the file.")
        return ScriptBinding(edited=edited)

    def realize(self, binding: Binding, bench: Bench, recorded: Sequence[Group]) -> Realization:
        assert isinstance(binding, ScriptBinding)
        patch = patch_of(bench.config.script.sources, binding.edited)
        return Realization(report=patch or "The script is run as it is.", fingerprint=binding.digest())


def _require_python(name: str, text: str) -> None:
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse(text.encode() if name.endswith(".py") else b"")
    except SyntaxError as error:
        raise StrategyError(f"After the edit, {name}, line {error.lineno}, is not Python: {error.msg}.") from None
    except (ValueError, RecursionError, MemoryError):
        raise StrategyError(f"After the edit, {name} is not text, or is nested too deeply.") from None
