"""What an environment's file shows of itself without being run."""

import ast
import sys

from ade.records.episodes import EnvironmentSettings

IMPORTERS = {"importlib", "__import__"}
CHANCE = {"random", "default_rng", "seed"}


def top_imports(source: str) -> list[str]:
    return [name for node in _tree(source).body for name in _imported(node)]


def is_self_contained(settings: EnvironmentSettings) -> bool:
    """Whether its source alone says what it does, as a strategy's does. A server or a library may change unseen."""
    if not settings.source:
        return False
    packages = {name.partition(".")[0] for node in ast.walk(_tree(settings.source)) for name in _imported(node)}
    return packages <= {*sys.stdlib_module_names, "numpy"} and not any(each in settings.source for each in IMPORTERS)


def may_use_chance(settings: EnvironmentSettings) -> bool:
    return not is_self_contained(settings) or any(each in (settings.source or "") for each in CHANCE)


def names_asked_for(source: str) -> set[str]:
    """The parameters of `reset`, and every string in the file, which may be a key of its keyword arguments."""
    found = set()
    for node in ast.walk(_tree(source)):
        match node:
            case ast.FunctionDef(name="reset", args=given) | ast.AsyncFunctionDef(name="reset", args=given):
                found |= {each.arg for each in (*given.args, *given.kwonlyargs)}
            case ast.Constant(value=str(text)):
                found.add(text)
    return found


def _imported(node: ast.AST) -> list[str]:
    match node:
        case ast.Import(names=names):
            return [each.name for each in names]
        case ast.ImportFrom(module=str(name)):
            return [name]
    return []


def _tree(source: str) -> ast.Module:
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError):  # Loading it names the line.
        return ast.Module([], [])
