"""One episode, token by token, whatever samples it.

Its tokens are only ever added to: those that the model chose stay as they were sampled, and those that it reads
between its turns carry no loss.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cache

import numpy as np

from ade.engine.common.dialogue import Dialogue
from ade.engine.common.language import Language
from ade.engine.common.prompts import Prompt
from ade.engine.common.thinking import THINK_CLOSE, THINK_OPEN, ThinkingClock
from ade.engine.common.tokens import Exchange, Sample
from ade.episodes import wording
from ade.episodes.environment import Reply, Request, Result
from ade.episodes.harness import HarnessStrategy
from ade.episodes.opening import open_environment
from ade.episodes.problems import scaled
from ade.errors import JobFailed
from ade.records.episodes import AnsweredCall, CallFault, Ending, Episode, EpisodeTurn, ToolCall
from ade.records.recipe import Decoding, Prompting, Scoring

MOST_LOST_IN_TRAINING, MOST_LOST_IN_EVALUATION = 0.5, 0.05
"""Beyond these shares the environment is broken, or a score would rest on the episodes that happened to survive."""


class Stage:
    """What all the episodes of a job share."""

    def __init__(self, language: Language, prompting: Prompting, scoring: Scoring, resources: ExitStack) -> None:
        self.language = language
        self.scoring = scoring
        self.tools = [each.name for each in prompting.tools]
        self.dialogue = Dialogue(language, prompting)
        _ = self.dialogue.prompter.knows_tools  # It refuses a model with no chat template.
        self.harness = resources.enter_context(HarnessStrategy(prompting.harness, scoring.sandbox))
        self.environment = resources.enter_context(open_environment(scoring))
        self.token_text: Callable[[int], str] = cache(lambda token: language.decode([[token]])[0])


def require_most(episodes: Sequence[Episode | None], most_lost: float, scoring: Scoring) -> None:
    """A server may come back, so its Run pauses."""
    reasons = [each.reason for each in episodes if each and each.ending == "lost"]
    if len(reasons) > most_lost * len(episodes):
        message = f"{len(reasons)} of {len(episodes)} episodes were lost. {reasons[0]}"
        raise JobFailed("outage" if scoring.environment.is_served else "lost", message)


class Play:
    """While it `is_writing`, it takes tokens. Otherwise it waits for the reply to its last request, or is over."""

    def __init__(self, stage: Stage, prompt: Prompt, decoding: Decoding) -> None:
        assert prompt.problem
        self._stage = stage
        self._problem = prompt.problem
        self.prompt = prompt
        context, budget = stage.language.context_tokens or math.inf, decoding.thinking_budget
        self._limit = int(min(decoding.max_tokens, context - len(prompt.tokens)))
        closing = tuple(stage.language.tokenizer.encode(THINK_CLOSE, add_special_tokens=False)) if budget else ()
        self._clock = ThinkingClock(budget, closing, prompt.opens_thinking) if budget else None
        self.tokens: list[int] = []
        self._logprobs: list[float] = []
        self._chosen: list[bool] = []
        self._turns: list[EpisodeTurn] = []
        self._turn_start, self._opens_thinking = 0, prompt.opens_thinking
        self._asked: tuple[ToolCall | None, ...] = ()
        self._ending: Ending | None = None
        self.is_writing = True
        self.episode: Episode | None = None

    @property
    def room(self) -> int:
        return self._limit - len(self.tokens)

    @property
    def chose_last(self) -> bool:
        return self._chosen[-1]

    @property
    def has_begun(self) -> bool:
        """Whether the environment knows of it."""
        return bool(self._turns)

    @property
    def has_ended(self) -> bool:
        """Its score may still be under way."""
        return bool(self._ending or self.episode)

    def give_up(self) -> Request:
        self.is_writing = False
        return self._end("token_limit")

    def write(self, token: int, logprob: float) -> Request | None:
        """A turn's last token gives a request. Where the thinking budget is spent, another takes this one's place."""
        inserted = self._clock.inserted() if self._clock else None
        if self._clock and inserted is None:
            self._clock.see(self._stage.token_text(token))
        self.tokens.append(token if inserted is None else inserted)
        self._logprobs.append(logprob if inserted is None else 0.0)
        self._chosen.append(inserted is None)
        has_stopped = self.tokens[-1] in self._stage.language.stop_ids
        if self.room and not has_stopped:
            return None

        written, self.is_writing = self.tokens[self._turn_start :], False
        text = (
            THINK_OPEN * self._opens_thinking + self._stage.language.decode([written[: len(written) - has_stopped]])[0]
        )
        self._turns.append(EpisodeTurn(text=text, tokens=len(written)))
        self._asked = self._stage.dialogue.calls_in(text) if has_stopped else ()
        if self._asked:
            request = Request(calls=tuple(each for each in self._asked if each and each.name in self._stage.tools))
        else:
            request = self._end("answer" if has_stopped else "token_limit", text)
        return request if self._turn_start else replace(request, begins=self._problem)

    def hear(self, reply: Reply) -> Request | None:
        """With no further request, it is writing again, or is over."""
        if not self._problem.text.endswith(reply.opening or ""):
            raise JobFailed(
                "crash", f"The environment opened problem {self._problem.id} otherwise than when the Run began."
            )
        if reply.lost or self._ending:
            reward = None if reply.lost else scaled(reply.reward, self._stage.scoring)
            ending = "lost" if reply.lost or not self._ending else self._ending
            self.episode = Episode(turns=tuple(self._turns), ending=ending, reward=reward, reason=reply.lost)
            return None

        calls = self._answered(reply.results)
        self._turns[-1] = self._turns[-1].model_copy(update={"calls": calls})
        if reply.is_over:
            return self._end("environment")
        if self._stage.harness.stops([call for turn in self._turns for call in turn.calls]):
            return self._end("harness")
        if len(self._turns) >= self._stage.scoring.environment.max_turns:
            return self._end("turn_limit")
        names = tuple("" if each.fault == "unknown_tool" else each.name for each in calls)
        between = self._stage.dialogue.between(names, tuple(each.result for each in calls))
        if len(between.tokens) >= self.room:
            return self._end("token_limit")

        self._turns[-1] = self._turns[-1].model_copy(update={"read": between.text, "read_tokens": len(between.tokens)})
        self.tokens += between.tokens
        self._logprobs += [0.0] * len(between.tokens)
        self._chosen += [False] * len(between.tokens)
        self._turn_start, self._opens_thinking, self.is_writing = len(self.tokens), between.opens_thinking, True
        if self._clock:
            self._clock.begin_turn(between.opens_thinking)
        return None

    def sample(self) -> Sample:
        assert self.episode
        exchange, logprobs = (
            Exchange(self.prompt.tokens, tuple(self.tokens)),
            np.array(self._logprobs, dtype=np.float32),
        )
        return Sample(exchange, logprobs, np.array(self._chosen), "", False).of_episode(self.episode)

    def _end(self, ending: Ending, answer: str = "") -> Request:
        self._ending = ending
        return Request(answer=answer)

    def _answered(self, results: Sequence[Result]) -> tuple[AnsweredCall, ...]:
        stage, coming = self._stage, iter(results)
        earlier = [call for turn in self._turns for call in turn.calls]
        found: list[AnsweredCall] = []
        for asked in self._asked:
            fault: CallFault | None
            if asked is None:
                text, fault, unseen = wording.MALFORMED, "malformed", 0
            elif asked.name not in stage.tools:
                text, fault, unseen = wording.UNKNOWN_TOOL.format(names=", ".join(stage.tools)), "unknown_tool", 0
            elif result := next(coming, None):
                text, fault = (
                    (wording.FAILED.format(message=result.text), "failed") if result.failed else (result.text, None)
                )
                unseen = result.length - len(result.text)
            else:
                break
            name, arguments = (asked.name, asked.arguments) if asked else ("", {})
            last = (*earlier, *found)[-1:]
            repeated = bool(asked) and any((each.name, each.arguments) == (name, arguments) for each in last)
            call = AnsweredCall(name=name, arguments=arguments, result=text, fault=fault, repeated=repeated)
            shown = stage.harness.formatted(call)
            shown, is_cut = stage.dialogue.cut(
                shown, len(shown) + unseen * (shown == text), stage.scoring.environment.result_tokens
            )
            found.append(call.model_copy(update={"result": shown, "cut": is_cut}))
        return tuple(found)
