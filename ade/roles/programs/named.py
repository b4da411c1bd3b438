"""The program that an agent's name stands for."""

from ade.records.config import COMMAND
from ade.roles.programs.claude_code import ClaudeCode
from ade.roles.programs.codex import Codex
from ade.roles.programs.coding_agent import CodingAgent
from ade.roles.programs.program import AnyCommand, Program

CODING_AGENTS: dict[str, type[CodingAgent]] = {each.name: each for each in (ClaudeCode, Codex)}


def coding_agent(spec: str) -> CodingAgent | None:
    name, _, model = spec.partition(":")
    return CODING_AGENTS[name](model.strip() or None) if name in CODING_AGENTS else None


def program_of(spec: str) -> Program | None:
    return AnyCommand(spec.removeprefix(COMMAND)) if spec.startswith(COMMAND) else coding_agent(spec)
