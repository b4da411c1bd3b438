"""Playing recorded episodes again, to see that the environment and the harness answer as they did."""

from collections.abc import Iterator, Sequence

from ade.episodes.environment import Reply, Request
from ade.episodes.harness import HarnessStrategy
from ade.episodes.opening import open_environment
from ade.episodes.problems import AT_ONCE, scaled
from ade.episodes.wording import FAILED
from ade.errors import Paused
from ade.records.episodes import AnsweredCall, Episode
from ade.records.problems import Problem, Response, Rollout
from ade.records.recipe import Scoring

MOST_REPLAYED = 32
SHOWN = 80


def episodes_of(problems: Sequence[Problem], samples: Sequence[Response | Rollout]) -> list[tuple[Problem, Episode]]:
    by_id = {each.id: each for each in problems}
    return [(by_id[each.problem_id], each.episode) for each in samples if each.episode]


def replay_fault(played: Sequence[tuple[Problem, Episode]], scoring: Scoring, harness_source: str | None) -> str | None:
    """The first difference, in some of the episodes."""
    kept = [each for each in played if each[1].ending != "lost"]
    kept = kept[:: max(len(kept) // MOST_REPLAYED, 1)][:MOST_REPLAYED]
    with open_environment(scoring) as environment, HarnessStrategy(harness_source, scoring.sandbox) as harness:
        replies = environment.play([Request(problem, _made(each), each.answer) for problem, each in kept], AT_ONCE)
        if replies and all(each.lost for each in replies):
            raise Paused(f"No episode could be played again. {replies[0].lost}")
        for (problem, episode), reply in zip(kept, replies, strict=True):
            if not reply.lost and (fault := next(_differences(episode, reply, scoring, harness), None)):
                return f"In problem {problem.id}, {fault}."
    return None


def _made(episode: Episode) -> tuple[AnsweredCall, ...]:
    return tuple(each for each in episode.calls if each.fault in (None, "failed"))


def _differences(episode: Episode, reply: Reply, scoring: Scoring, harness: HarnessStrategy) -> Iterator[str]:
    for call, result in zip(_made(episode), reply.results, strict=False):
        raw = FAILED.format(message=result.text) if result.failed else result.text
        shown = harness.formatted(call.model_copy(update={"result": raw}))
        if shown != call.result and not call.cut:
            yield f"`{call.name}` gave {call.result[:SHOWN]!r}, and on the same seed and calls {shown[:SHOWN]!r}"
    if (reward := scaled(reply.reward, scoring)) != episode.reward:
        yield f"the episode scored {episode.reward}, and on the same seed and calls {reward}"
