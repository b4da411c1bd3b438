"""ADE's side of a verl step: the local engine's grading, rewards and algorithm, served to the plug-in on a socket."""

import math
import socket
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import TypeVar

import numpy as np

from ade.engine.common.algorithm import AlgorithmLoss, TokenScores
from ade.engine.common.language import Language
from ade.engine.common.playing import MOST_LOST_IN_TRAINING, require_most
from ade.engine.common.prompts import Prompter, check_prompts
from ade.engine.common.responses import Spending
from ade.engine.common.rollouts import DrawnGroup, DrawnStep, Measures, RolloutCollector, Update, credited, step_metrics
from ade.engine.common.thinking import THINK_OPEN
from ade.engine.common.tokens import Exchange, Sample
from ade.engine.external.process import TICK_S, EngineProcess
from ade.engine.verl import wire
from ade.engine.verl.wire import Order
from ade.errors import JobFailed
from ade.records.episodes import Episode
from ade.records.jobs import GrpoJob, StepMetrics
from ade.records.problems import Problem, Rollout
from ade.scoring.strategies.algorithm import Algorithm, Gradient

DYING_S = 60
"""A process that has hung up is given this long to end, and to write why."""
News = TypeVar("News")


@contextmanager
def listening() -> Iterator[socket.socket]:
    """In a folder that only this user can enter. The job's own may have too long a path for a socket."""
    with tempfile.TemporaryDirectory(prefix="ade-") as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(Path(folder) / "verl"))
        listener.listen()
        yield listener


class Line:
    def __init__(self, listener: socket.socket, process: EngineProcess, on_tick: Callable[[], object]) -> None:
        self._process = process
        self._on_tick = on_tick
        self._wait_for(listener)
        self._connection: Connection[Order, object] = Connection(listener.accept()[0].detach())

    def close(self) -> None:
        self._connection.close()

    def send(self, order: Order) -> None:
        with suppress(ConnectionError):  # The next `receive` says why.
            self._connection.send(order)

    def receive(self, kind: type[News]) -> News:
        self._wait_for(self._connection)
        try:
            news = self._connection.recv()
        except (EOFError, OSError):
            self._process.has_ended(DYING_S)
            raise self.failure("stopped before its last step") from None
        if not isinstance(news, kind):
            raise self.failure(f"sent {type(news).__name__} where {kind.__name__} was due")
        return news

    def failure(self, what: str) -> JobFailed:
        return self._process.failure(what)

    def _wait_for(self, source: "socket.socket | Connection[Order, object]") -> None:
        self._on_tick()
        self._process.look()
        if wait([source], TICK_S):
            return
        for _ in self._process.ticks():
            self._on_tick()
            if wait([source], 0):
                return
        raise self.failure("stopped before its last step")


class _RemotePasses:
    """verl has made the first pass before it asks, and makes the backward one when it is told to learn."""

    line: Line
    scores: TokenScores
    slopes: wire.Slopes | None

    def begin(self, line: Line) -> None:
        scored = line.receive(wire.Scored)
        self.line, self.slopes = line, None
        self.scores = TokenScores(scored.logprobs, scored.entropy, scored.ref_logprobs)

    def score(self, exchanges: Sequence[Exchange], mask: wire.Floats) -> TokenScores:
        return self.scores

    def score_taught(self, by_row: Mapping[int, Exchange], mask: wire.Floats) -> wire.Floats:
        table = np.zeros_like(mask)
        if by_row:
            self.line.send(wire.Teach({row: exchange.prompt for row, exchange in by_row.items()}))
            for row, logprobs in self.line.receive(wire.Taught).logprobs.items():
                table[row, : len(logprobs)] = logprobs
        return np.where(mask > 0, table, np.float32(0))

    def backward(self, exchanges: Sequence[Exchange], gradient: Gradient) -> None:
        if gradient.logprobs.any() or gradient.entropy.any():
            self.slopes = wire.Slopes(gradient.logprobs, gradient.entropy)


class StepServer:
    """Opening one starts the strategy and the grader, so that a fault in either is found before verl loads."""

    def __init__(self, job: GrpoJob, language: Language, spending: Spending, resources: ExitStack) -> None:
        self._job = job
        self._language = language
        self._rows = {problem.id: row for row, problem in enumerate(job.problems)}
        prompter = Prompter(language, job.prompting)
        prompts = prompter.asking(job.problems)
        check_prompts(language, prompts)
        self.prompts = dict(zip(self._rows, prompts, strict=True))
        if (longest := max(len(prompt.tokens) for prompt in prompts)) > job.prompting.max_tokens:
            limit = f"verl makes room for {job.prompting.max_tokens}"
            raise JobFailed("model", f"A prompt has {longest} tokens, and {limit}. Raise prompt.max_tokens.")
        self._collector = RolloutCollector(job, spending, resources)
        self._passes = _RemotePasses()
        self.algorithm = None
        if job.algorithm_source is not None:
            algorithm = resources.enter_context(Algorithm(job.algorithm_source, job.recipe, job.scoring.sandbox))
            self.algorithm = AlgorithmLoss(algorithm, self._passes, prompter, language.context_tokens, job.recipe)

    def step(self, step: int, line: Line) -> tuple[StepMetrics, list[Rollout]]:
        started = time.perf_counter()
        drawn = self._collector.draw(step, partial(self._roll_out, line, step))
        line.send(_credit(drawn))
        update = self._update(line, drawn.trained)
        return step_metrics(step, drawn, update, time.perf_counter() - started), drawn.rollouts

    def _roll_out(self, line: Line, step: int, draw: int, problems: list[Problem]) -> list[DrawnGroup]:
        """The groups are named for what verl drew, so that the realization check can hold them to the schedule."""
        if draw:
            line.send(wire.DrawMore([self._rows[problem.id] for problem in problems]))
        drawn, size = line.receive(wire.Drawn), self._job.recipe.group_size
        if drawn.step != step:
            raise line.failure(f"sampled for step {drawn.step} where step {step} was due")
        # Left to itself, verl would fill the gaps with padding and train on the rest.
        if [len(group.responses) for group in drawn.groups] != [size] * len(problems):
            count = sum(len(group.responses) for group in drawn.groups)
            raise line.failure(f"sampled only {count} of {size * len(problems)} responses at step {step}")
        groups = [self._group(siblings) for siblings in drawn.groups]
        require_most(
            [each.episode for group in groups for each in group.samples], MOST_LOST_IN_TRAINING, self._job.scoring
        )
        return groups

    def _group(self, siblings: wire.Siblings) -> DrawnGroup:
        samples = []
        opening = THINK_OPEN if self.prompts[siblings.problem_id].opens_thinking else ""
        for response in siblings.responses:
            stopped = response.tokens[-1] in self._language.stop_ids
            [text] = self._language.decode([response.tokens[:-1] if stopped else response.tokens])
            exchange = Exchange(siblings.prompt, response.tokens)
            sample = Sample(exchange, response.logprobs, response.chosen, opening + text, not stopped)
            samples.append(
                sample.of_episode(Episode.model_validate_json(response.episode)) if response.episode else sample
            )
        return DrawnGroup(self._job.problems[self._rows[siblings.problem_id]], samples, [])

    def _update(self, line: Line, groups: list[DrawnGroup]) -> Update:
        self._passes.begin(line)
        if self.algorithm:
            measures = self.algorithm.accumulate_gradient(groups)
            learns = self._passes.slopes is not None
        else:
            measures, learns = self._plain(groups)
        line.send(wire.Learn(self._passes.slopes) if learns else wire.Skip())
        updated = line.receive(wire.Updated)
        if not self.algorithm:
            graded = [(group, rollout) for group in groups for rollout in group.graded]
            for (group, rollout), advantage in zip(graded, updated.advantages, strict=True):
                group.note(rollout, advantage=advantage)
            measures = replace(measures, loss=updated.loss) if learns else measures
        if not learns:
            return Update.without_gradient(measures, groups)
        return Update(measures, updated.grad_norm, None if math.isfinite(updated.grad_norm) else "non_finite")

    def _plain(self, groups: list[DrawnGroup]) -> tuple[Measures, bool]:
        """The measures before verl's own loss is known, and whether that loss has a gradient."""
        rows, recipe = credited(groups), self._job.recipe
        if not any(sample.chosen.any() for sample, _ in rows):
            return Measures(), False
        learns = recipe.kl_weight > 0 or recipe.entropy_bonus > 0 or any(advantage for _, advantage in rows)
        return self._passes.scores.measures([sample for sample, _ in rows], loss=0.0), learns


def _credit(drawn: DrawnStep) -> wire.Credit:
    numbers = {id(group): number for number, group in enumerate(drawn.groups)}
    responses = [
        wire.Credited(numbers[id(group)], rollout.sample, rollout.reward, rollout.advantage)
        for group in drawn.trained
        for rollout in group.rollouts
        if rollout.reward is not None and rollout.advantage is not None
    ]
    return wire.Credit([numbers[id(group)] for group in drawn.trained], responses)
