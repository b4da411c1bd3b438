"""Agentic Data Engineering: post-training research that a sceptical scientist can trust."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ade.errors import AdeError
    from ade.orchestrator.runs import Run, open_run, run
    from ade.orchestrator.watcher import Watcher

__all__ = ["AdeError", "Run", "Watcher", "open_run", "run"]

# Loaded on first use, so that `ade.scoring` imports in an environment that has none of the harness's libraries.
_HOMES = {
    "AdeError": "ade.errors",
    "Run": "ade.orchestrator.runs",
    "Watcher": "ade.orchestrator.watcher",
    "open_run": "ade.orchestrator.runs",
    "run": "ade.orchestrator.runs",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'ade' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
