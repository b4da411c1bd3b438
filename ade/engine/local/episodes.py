"""Sampling episodes. They advance together in one batch, and siblings share a row of the decoder until they differ."""

import time
from collections.abc import Hashable
from contextlib import ExitStack

import numpy as np
from numpy.typing import NDArray

from ade.engine.common.playing import Play, Stage
from ade.engine.common.prompts import Prompt
from ade.engine.common.tokens import Sample, Tokens
from ade.engine.local.models import LoadedModel
from ade.engine.local.policy import Policy
from ade.engine.local.sampler import Sampler, branch, choose
from ade.engine.local.turns import turn_decoder
from ade.episodes.environment import MOST_AT_ONCE, Environment, Request
from ade.records.jobs import EvalJob, GrpoJob, SftJob
from ade.records.recipe import Decoding

GRACE_S = 0.25
"""A quick tool is waited for, so that the batches, and with them every rounding, are the same each time."""


class Samplers:
    """A job's samplers: of single responses, or of episodes if it has an environment."""

    def __init__(self, job: EvalJob | GrpoJob | SftJob, model: LoadedModel, resources: ExitStack) -> None:
        self._model, self.scoring = model, job.scoring
        self.stage = Stage(model, job.prompting, job.scoring, resources) if job.scoring.environment.name else None

    def of(self, policy: Policy, decoding: Decoding) -> Sampler:
        return (
            EpisodeSampler(self._model, policy, decoding, self.stage)
            if self.stage
            else Sampler(self._model, policy, decoding)
        )


class EpisodeSampler(Sampler):
    most_rows = MOST_AT_ONCE

    def __init__(self, model: LoadedModel, policy: Policy, decoding: Decoding, stage: Stage) -> None:
        super().__init__(model, policy, decoding)
        self._stage = stage
        self._slow: set[str] = set()

    def _sample_batch(self, prompts: list[Prompt], samples: int, draws: NDArray[np.float32]) -> list[Sample]:
        plays = [Play(self._stage, prompt, self._decoding) for prompt in prompts for _ in range(samples)]
        waiting = _Waiting(self._stage.environment, self._slow)
        try:
            self._play(plays, [prompt.tokens for prompt in prompts], draws, waiting)
        except (MemoryError, RuntimeError):
            waiting.abandon(plays)  # The batch may be tried again, in halves.
            raise
        return [play.sample() for play in plays]

    def _play(self, plays: list[Play], prompts: list[Tokens], draws: NDArray[np.float32], waiting: "_Waiting") -> None:
        decoder = turn_decoder(self._policy.network, prompts, len(plays), max(play.room for play in plays))
        live = writing = np.arange(len(plays))
        rows = places = live // (len(plays) // len(prompts))
        read, written = np.zeros_like(live), np.zeros_like(live)
        while True:
            # By the tokens that it wrote, so that a longer result does not change which draws the model gets.
            picked, scores = choose(
                decoder.logits, self._tensor(places), self._tensor(draws[writing, written[writing]]), self._decoding
            )
            written[writing] += 1
            for index, token, logprob in zip(writing.tolist(), picked.tolist(), scores.tolist(), strict=True):
                waiting.ask(plays[index], plays[index].write(token, logprob))
            if decoder.keeps_cache or not any(plays[index].is_writing for index in writing):
                waiting.settle()
            while not any(plays[index].is_writing for index in live):
                if not waiting.hear(None):
                    return

            going = [not plays[index].has_ended for index in live]
            live = live[going]
            runs: dict[Tokens, int] = {(): 0}
            unread = [tuple(plays[index].tokens[read[index] :]) if plays[index].is_writing else () for index in live]
            numbers = np.array([runs.setdefault(run, len(runs)) for run in unread])
            rows, parents, chosen = branch(rows[going], numbers, len(runs))
            decoder.extend(parents, list(map(list(runs).__getitem__, chosen)))
            read[live] += [len(run) for run in unread]
            writing, places = live[numbers > 0], ((chosen > 0).cumsum() - 1)[rows[numbers > 0]]


class _Waiting:
    """The episodes that have a request under way. A tool that has once been slow is never waited for again."""

    def __init__(self, environment: Environment, slow: set[str]) -> None:
        self._environment = environment
        self._slow = slow
        self._asked: dict[Hashable, set[str]] = {}

    def ask(self, play: Play, request: Request | None) -> None:
        if request:
            # A score is never waited for, since its row has ended either way.
            self._asked[play] = {each.name for each in request.calls} | {""} if request.answer is None else set()
            self._environment.ask(play, request)

    def hear(self, patience_s: float | None) -> bool:
        """False if nothing is under way."""
        if not self._asked:
            return False
        for play, reply in self._environment.replies(patience_s):
            assert isinstance(play, Play)
            del self._asked[play]
            self.ask(play, play.hear(reply))
        return True

    def settle(self) -> None:
        deadline = time.monotonic() + GRACE_S
        self.hear(0)
        while awaited := [names for names in self._asked.values() if names and self._slow.isdisjoint(names)]:
            if (left := deadline - time.monotonic()) <= 0:
                self._slow.update(name for names in awaited for name in names - {""} or names)
            self.hear(max(left, 0))

    def abandon(self, plays: list[Play]) -> None:
        while any(play.episode is None and play.has_begun for play in plays):
            for play in plays:
                self.ask(play, play.give_up() if play.is_writing and play.has_begun else None)
            self.hear(None)
