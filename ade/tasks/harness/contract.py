"""The harness contract: admitting a strategy on made-up calls, and showing what it would do to recorded ones."""

import json
from collections.abc import Iterator, Sequence
from importlib.resources import files
from string import Template

from ade.episodes import wording
from ade.episodes.harness import FUNCTIONS, HarnessStrategy
from ade.errors import StrategyError
from ade.records.base import digest_of_json
from ade.records.config import RunConfig
from ade.records.episodes import AnsweredCall, Harness, Tool
from ade.records.problems import Group
from ade.records.recipe import Binding, GrpoBinding
from ade.records.verdicts import Realization
from ade.tasks.contract import Bench, Contract

AS_IT_COMES = '''"""The environment's own tools and results, and no rule for stopping."""


def format_result(call):
    return call["result"]
'''
MOST_ADDED_CHARACTERS = 4000
SHOWN_CHARACTERS, SHOWN_RESULTS = 160, 3
Calls = list[AnsweredCall]


class HarnessContract(Contract):
    name = "harness"
    judges = "nothing"
    shapes_rewards = False

    def guide(self, config: RunConfig) -> str:
        return Template((files(__package__) / "guide.md").read_text(encoding="utf-8")).substitute(
            tools="\n".join(each.model_dump_json() for each in config.prompt.tools),
            turns=config.scoring.environment.max_turns,
            tokens=config.max_tokens,
            result=config.scoring.environment.result_tokens,
            characters=f"{MOST_ADDED_CHARACTERS:,}",
        )

    def baseline(self) -> str:
        return AS_IT_COMES

    def bind(self, source: str, bench: Bench) -> Binding:
        config = bench.config
        if source == AS_IT_COMES:
            return GrpoBinding()
        probes = list(_probes(config.prompt.tools))
        harness, played = _tried(source, config, probes)
        again, backwards = _tried(source, config, probes[::-1])
        if (harness, played) != (again, backwards[::-1]):
            raise StrategyError(
                "It gave two outputs for one input. Use no clock and no unseeded randomness, and keep no "
                "state between calls."
            )
        added = _size(harness.system, harness.tools) - _size(config.prompt.system, config.prompt.tools)
        if added > MOST_ADDED_CHARACTERS:
            raise StrategyError(f"It adds {added:,} characters to every prompt. Add {MOST_ADDED_CHARACTERS:,} at most.")
        return GrpoBinding(harness=harness)

    def realize(self, binding: Binding, bench: Bench, recorded: Sequence[Group]) -> Realization:
        assert isinstance(binding, GrpoBinding)
        config = bench.config
        episodes = [each.episode.calls for group in recorded for each in group.rollouts if each.episode]
        source = binding.harness.source if binding.harness else AS_IT_COMES
        harness, played = _tried(source, config, [*episodes, *_probes(config.prompt.tools)])
        fingerprint = digest_of_json([harness.model_dump(mode="json", exclude={"source"}), played])
        return Realization(report="\n".join(_report(harness, config, episodes, played)), fingerprint=fingerprint)


def _tried(source: str, config: RunConfig, episodes: Sequence[Calls]) -> tuple[Harness, list[tuple[list[str], bool]]]:
    """In a fresh process. For each episode, the results as they would be shown, and whether it would be cut short."""

    def played(calls: Calls) -> tuple[list[str], bool]:
        shown: Calls = []
        for call in calls:
            shown.append(call.model_copy(update={"result": strategy.formatted(call)}))
            if strategy.stops(shown):
                return [each.result for each in shown], True
        return [each.result for each in shown], False

    with HarnessStrategy(source, config.scoring.sandbox) as strategy:
        if strategy.functions.isdisjoint(FUNCTIONS):
            raise StrategyError(f"strategy.py defines none of {', '.join(FUNCTIONS)}. Add one as a top-level function.")
        return strategy.harness(config.prompt.system, config.prompt.tools), list(map(played, episodes))


def _probes(tools: Sequence[Tool]) -> Iterator[Calls]:
    """A model may give any arguments, and a tool any text."""
    texts = ("", "42", "One, two. Three\nand more", json.dumps({"found": ["a", 1]}), "word " * 400)
    yield [AnsweredCall(name="", arguments={}, result=wording.MALFORMED, fault="malformed")] * 4
    yield [
        AnsweredCall(
            name="?", arguments={"a": None}, result=wording.UNKNOWN_TOOL.format(names=""), fault="unknown_tool"
        )
    ]
    for tool in tools or [
        Tool(name="look_up", description="", parameters={})
    ]:  # A task is checked with no environment.
        named = tool.parameters.get("properties")
        arguments = dict.fromkeys(named, "1") if isinstance(named, dict) else {}
        calls = [
            AnsweredCall.model_validate({"name": tool.name, "arguments": arguments, "result": text}) for text in texts
        ]
        yield from ([call] for call in calls)
        yield [calls[1], *[calls[1].model_copy(update={"repeated": True})] * 4]
        yield [
            AnsweredCall(name=tool.name, arguments={}, result=wording.FAILED.format(message="no."), fault="failed")
        ] * 4


def _size(system: str | None, tools: Sequence[Tool]) -> int:
    return len(system or "") + sum(len(each.description) for each in tools)


def _report(
    harness: Harness, config: RunConfig, episodes: Sequence[Calls], played: Sequence[tuple[list[str], bool]]
) -> Iterator[str]:
    pairs = [
        (call.result, text)
        for calls, (texts, _) in zip(episodes, played, strict=False)
        for call, text in zip(calls, texts, strict=False)
    ]
    changed = [pair for pair in pairs if pair[0] != pair[1]]
    yield f"System prompt: {harness.system!r}"
    yield "Tools: " + ", ".join(
        each.name + " (described anew)" * (each not in config.prompt.tools) for each in harness.tools
    )
    yield (
        f"Of {len(episodes)} episodes recorded from the untrained model, it would stop "
        f"{sum(stops for _, stops in played[: len(episodes)])}."
    )
    yield f"It would change {len(changed)} of their {len(pairs)} results."
    for raw, shown in list(dict.fromkeys(changed))[:SHOWN_RESULTS]:
        yield f"  {raw[:SHOWN_CHARACTERS]!r} -> {shown[:SHOWN_CHARACTERS]!r}"
