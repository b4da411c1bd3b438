"""Sampling responses. Siblings share one row of the decoder until they differ, and a row is dropped when it ends."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ade.engine.common.language import is_out_of_memory
from ade.engine.common.prompts import Prompt, check_prompts
from ade.engine.common.thinking import THINK_CLOSE, THINK_OPEN, ThinkingClock
from ade.engine.common.tokens import Exchange, Sample, Tokens
from ade.engine.local.models import LoadedModel
from ade.engine.local.network import common_length
from ade.engine.local.policy import Policy
from ade.engine.local.tree import Indices
from ade.engine.memory import MOST_SAMPLING_ROWS, sampling_rows
from ade.records.recipe import Decoding

FIXED_POINT_ONE = 2.0**52


def choose(logits: Tensor, rows: Tensor, draws: Tensor, decoding: Decoding) -> tuple[Tensor, Tensor]:
    """A token for each sample, from its row of `logits` and its uniform draw, with its log-prob before top-p."""
    probabilities = (logits if decoding.temperature in (0, 1) else logits / decoding.temperature).softmax(dim=-1)
    if decoding.temperature == 0:
        tokens = logits.argmax(dim=-1)[rows]
    else:
        allowed = probabilities if decoding.top_p == 1 else _nucleus(probabilities, decoding.top_p)
        cumulative = _running_total(allowed).index_select(0, rows)
        tokens = torch.searchsorted(cumulative, draws[:, None] * cumulative[:, -1:], right=True)[:, 0]
        tokens = tokens.clamp(max=logits.shape[1] - 1)  # Logits that are not finite leave no order to search.
    return tokens, probabilities[rows, tokens].log()


def _nucleus(probabilities: Tensor, top_p: float) -> Tensor:
    """Keeps the smallest set of likeliest tokens that holds `top_p`, and any that tie with its last."""
    # On the CPU numpy's vectorized sort is several times quicker than torch's sort, or even its top-k.
    rising = probabilities.sort().values if probabilities.is_cuda else torch.from_numpy(np.sort(probabilities.numpy()))
    totals = _running_total(rising)
    dropped = torch.searchsorted(totals, torch.full_like(totals[:, :1], 1 - top_p), right=True)
    floor = rising.gather(1, dropped.clamp(max=rising.shape[1] - 1))
    return probabilities.where(probabilities >= floor, 0.0)


def _running_total(probabilities: Tensor) -> Tensor:
    return exact_running_total(probabilities) if probabilities.is_cuda else probabilities.cumsum(dim=-1)


def exact_running_total(probabilities: Tensor) -> Tensor:
    """CUDA adds floats in no fixed order, and refuses to in deterministic mode. Integers add alike in any order."""
    return (probabilities * FIXED_POINT_ONE).long().cumsum(dim=-1).double() / FIXED_POINT_ONE


class Sampler:
    most_rows = MOST_SAMPLING_ROWS

    def __init__(self, model: LoadedModel, policy: Policy, decoding: Decoding) -> None:
        self._model = model
        self._policy = policy
        self._decoding = decoding
        device = policy.model.device
        self._gpu_bytes = torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else None
        self._halvings = 0
        self._token_text = cache(lambda token: self._model.decode([[token]])[0])

    def sample(
        self, prompts: Sequence[Prompt], samples: int, seed: int, on_done: Callable[[int], None] = lambda done: None
    ) -> list[list[Sample]]:
        """`samples` siblings for each prompt, in the prompts' order. `on_done` hears how many prompts are done."""
        check_prompts(self._model, prompts)
        groups: list[list[Sample]] = [[] for _ in prompts]
        tokens = [prompt.tokens for prompt in prompts]
        shared = shared_length(self._policy, tokens)
        # Prompts of a like length go together, the longest first, so that a lack of memory shows at once.
        waiting = sorted(range(len(tokens)), key=lambda index: (-len(tokens[index]), tokens[index]))
        while waiting:
            length = len(tokens[waiting[0]]) - shared + self._decoding.max_tokens
            fitting = sampling_rows(self._model.shape, length, self._model.precision, self._gpu_bytes)
            rows = min(fitting, self.most_rows) >> self._halvings
            batch = waiting[: max(1, rows // samples)]
            # Each prompt has a random stream of its own, so its samples do not depend on how prompts are batched.
            shape = (samples, self._decoding.max_tokens)
            draws = [np.random.default_rng([seed, index]).random(shape, dtype=np.float32) for index in batch]
            try:
                with torch.inference_mode():
                    drawn = self._sample_batch([prompts[index] for index in batch], samples, np.concatenate(draws))
            except (MemoryError, RuntimeError) as error:
                if not is_out_of_memory(error) or len(batch) == 1:
                    raise
                self._halvings += (rows // (len(batch) * samples)).bit_length()
                continue
            for place, index in enumerate(batch):
                groups[index] = drawn[place * samples : (place + 1) * samples]
            waiting = waiting[len(batch) :]
            on_done(len(prompts) - len(waiting))
        return groups

    def _sample_batch(self, prompts: list[Prompt], samples: int, draws: NDArray[np.float32]) -> list[Sample]:
        owners = [prompt for prompt in prompts for _ in range(samples)]
        count, max_tokens = draws.shape
        context = self._model.context_tokens
        limits = np.array([min(max_tokens, context - len(p.tokens)) if context else max_tokens for p in owners])
        clocks = self._clocks(owners)
        tokens = np.zeros(draws.shape, dtype=np.int64)
        logprobs = np.zeros(draws.shape, dtype=np.float32)
        chosen = np.ones(draws.shape, dtype=np.bool_)
        lengths = np.zeros(count, dtype=np.int64)
        stop_ids = np.array(self._model.stop_ids)
        ended: dict[int, str] = {}

        decoder = self._policy.network.decoder([prompt.tokens for prompt in prompts], count, int(limits.max()))
        live = np.arange(count)
        rows = live // samples
        for step in range(max_tokens):
            picked, scores = choose(decoder.logits, self._tensor(rows), self._tensor(draws[live, step]), self._decoding)
            tokens[live, step], logprobs[live, step] = picked.cpu().numpy(), scores.cpu().numpy()
            if clocks:
                for index in live:
                    if (inserted := clocks[index].inserted()) is None:
                        clocks[index].see(self._token_text(int(tokens[index, step])))
                    else:
                        tokens[index, step], logprobs[index, step], chosen[index, step] = inserted, 0.0, False
            lengths[live] += 1
            going = (tokens[live, step, None] != stop_ids).all(axis=1) & (step + 1 < limits[live])
            for place, row in enumerate(live.tolist() if prompts[0].stop else ()):
                text = self._ended(owners[row], tokens[row, : step + 1].tolist())
                if text is not None:
                    ended[row], going[place] = text, False
            live = live[going]
            if not len(live):
                break
            rows, parents, next_tokens = branch(rows[going], tokens[live, step], decoder.logits.shape[1])
            decoder.advance(self._tensor(parents), self._tensor(next_tokens))

        responses = [tokens[index, : lengths[index]].tolist() for index in range(count)]
        stopped = [response[-1] in self._model.stop_ids for response in responses]
        texts = self._model.decode([each[:-1] if stop else each for each, stop in zip(responses, stopped, strict=True)])
        for row, text in ended.items():
            texts[row], stopped[row] = text, True
        return [
            Sample(
                exchange=Exchange(prompt.tokens, tuple(responses[index])),
                logprobs=logprobs[index, : lengths[index]],
                chosen=chosen[index, : lengths[index]],
                # The grader must see that the text starts inside a span.
                text=THINK_OPEN + texts[index] if prompt.opens_thinking else texts[index],
                truncated=not stopped[index],
            )
            for index, prompt in enumerate(owners)
        ]

    def _ended(self, prompt: Prompt, response: list[int]) -> str | None:
        # Only a token that holds a stop text's last character can complete it, and few do.
        newest = self._token_text(response[-1])
        if response[-1] in self._model.stop_ids or not any(
            text[-1] in newest or "\ufffd" in newest for text in prompt.stop
        ):
            return None
        return prompt.ended(self._model.decode([response])[0])

    def _clocks(self, prompts: list[Prompt]) -> list[ThinkingClock]:
        budget = self._decoding.thinking_budget
        if budget is None:
            return []
        closing = tuple(self._model.tokenizer.encode(THINK_CLOSE, add_special_tokens=False))
        return [ThinkingClock(budget, closing, prompt.opens_thinking) for prompt in prompts]

    def _tensor(self, array: NDArray[np.generic]) -> torch.Tensor:
        return torch.from_numpy(array).to(self._policy.model.device)


def shared_length(policy: Policy, sequences: Sequence[Tokens]) -> int:
    """The beginning that all of them have, and pay for once."""
    return common_length(min(sequences), max(sequences)) if len(sequences) > 1 and policy.shares_prefixes else 0


def branch(rows: Indices, tokens: Indices, vocabulary: int) -> tuple[Indices, Indices, Indices]:
    """One new row for each distinct pair of a row and a token: each sample's row, and each row's parent and token.

    Where it can, a parent's first child takes the parent's place, because a row that moves must be copied.
    """
    pairs, pair_of_sample = np.unique(rows * vocabulary + tokens, return_inverse=True)
    parents, next_tokens = np.divmod(pairs, vocabulary)
    stays = (np.diff(parents, prepend=-1) > 0) & (parents < len(pairs))
    is_free = np.ones(len(pairs), dtype=np.bool_)
    is_free[parents[stays]] = False
    places = parents.copy()
    places[~stays] = np.flatnonzero(is_free)
    order = np.argsort(places)
    return places[pair_of_sample], parents[order], next_tokens[order]
