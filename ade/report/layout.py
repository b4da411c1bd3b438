"""Where Runs lie, and the derived files in one."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # `ade --help` imports this module, and should not wait for pydantic.
    from ade.records.verdicts import Confirmation, Control

RUNS_FOLDER = Path("runs")
SUMMARY_FILE = "summary.json"
REPORT_FILE = "report.md"
PATCH_FILE = "change.patch"
PAGE_FILE = "report.html"


def strategy_file(trial: str) -> str:
    return f"trials/{trial}/strategy.py"


def simpler_files(confirmation: Confirmation | None) -> dict[str, Control]:
    """For each part that the winner does not need, where its strategy without that part lies."""
    if not confirmation:
        return {}
    parts = enumerate((each for each in confirmation.controls if each.kind == "parts"), start=1)
    return {f"trials/{confirmation.trial}/without-{number}.py": each for number, each in parts if each.simpler}
