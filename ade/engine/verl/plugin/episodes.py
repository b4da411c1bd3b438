"""verl's agent loop for an episode. It plays by the local engine's own rules, and verl's sampler writes each turn."""

import asyncio
import base64
from collections.abc import Hashable
from contextlib import ExitStack
from functools import cache
from typing import Any

from verl.experimental.agent_loop.agent_loop import AgentLoopOutput

from ade.engine.common.language import read_language
from ade.engine.common.playing import Play, Stage
from ade.engine.common.prompts import Prompt
from ade.engine.verl.plugin.sampling import TokenLoop
from ade.engine.verl.wire import EPISODE_FIELD, Staging
from ade.episodes.environment import MOST_AT_ONCE, Reply, Request
from ade.records.problems import Problem
from ade.records.recipe import Decoding

POLL_S = 0.002


class SharedStage:
    """One for each of verl's workers, whose episodes all run in one event loop. Its processes die with the worker."""

    def __init__(self, staging: Staging) -> None:
        self.stage = Stage(read_language(staging.model), staging.prompting, staging.scoring, ExitStack())
        self._replies: dict[Hashable, Reply] = {}
        self._playing: set[Play] = set()

    async def ask(self, play: Play, request: Request) -> Reply:
        while play not in self._playing and len(self._playing) >= MOST_AT_ONCE:
            await asyncio.sleep(POLL_S)
        self._playing.add(play)
        self.stage.environment.ask(play, request)
        while True:
            self._replies.update(self.stage.environment.replies(0))
            if reply := self._replies.pop(play, None):
                self._playing -= {play} if reply.lost or request.answer is not None else set()
                return reply
            await asyncio.sleep(POLL_S)


@cache
def _shared(staging: str) -> SharedStage:
    return SharedStage(Staging.model_validate_json(base64.b64decode(staging)))


class EpisodeLoop(TokenLoop):
    def __init__(self, staging: str, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._shared = _shared(staging)

    async def run(self, sampling_params: dict[str, Any], **row: Any) -> AgentLoopOutput:
        asked = row["extra_info"]
        extra_fields: dict[str, Any] = {}
        prompt = Prompt(
            tuple(asked["prompt_tokens"]),
            asked["opens_thinking"],
            problem=Problem.model_validate_json(asked["problem"]),
        )
        limit = min(self.rollout_config.response_length, self.rollout_config.max_model_len - len(prompt.tokens))
        play = Play(self._shared.stage, prompt, Decoding(max_tokens=limit, thinking_budget=self._budget))
        while play.episode is None:
            request = None
            for token, logprob in zip(
                *await self._generate(sampling_params, row, play.tokens, play.room, extra_fields), strict=True
            ):
                request = play.write(token, logprob)
                if request or not play.chose_last:  # What follows was sampled after a token that the budget replaced.
                    break
            while request:
                request = play.hear(await self._shared.ask(play, request))
        sample = play.sample()
        return AgentLoopOutput(
            prompt_ids=list(prompt.tokens),
            response_ids=play.tokens,
            response_mask=sample.chosen.astype(int).tolist(),
            response_logprobs=sample.logprobs.tolist(),
            reward_score=0.0,
            num_turns=2 * len(play.episode.turns),
            metrics={},
            extra_fields=extra_fields | {EPISODE_FIELD: play.episode.model_dump_json()},
        )
