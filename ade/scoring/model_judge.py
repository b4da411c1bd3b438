"""The Judge on a language model. It reads any rubric, and pays once for each distinct request."""

import json
import secrets
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Self

from ade.llm.allowance import MeteredClient
from ade.llm.client import open_client
from ade.llm.faults import ModelUnavailable, RequestRefused
from ade.records.base import digest_of
from ade.records.llm import Exchange, Usage
from ade.records.recipe import JudgeSettings
from ade.scoring.judge_cache import ScoreCache
from ade.scoring.judge_prompt import Scores, chat_request, checked_scores, read_scores, system_prompt
from ade.scoring.rubric import Judgement, JudgeRequest, judgement_of

# Long responses go alone: a model reads one with more care than several, and the rubric is then a small share.
BATCH_CHARACTERS = 8000

FEWEST_FAILURES = 12
NEARLY_ALL = 0.9
QUOTED_CHARACTERS = 300

Batch = dict[str, JudgeRequest]


class ModelJudge:
    def __init__(
        self,
        settings: JudgeSettings,
        allowance_tokens: int | None,
        halted: threading.Event | None,
        on_spent: Callable[[Exchange], None] | None,
    ) -> None:
        self._client = client = open_client(settings.model, settings.llm, halted)
        self._meter = MeteredClient(client, allowance_tokens, on_spent)
        self._batch_size = settings.batch_size
        # A provider's model name fixes its weights. Any other server may have new ones under the old name.
        scope = "" if client.hosted else settings.cache_scope or secrets.token_hex()
        self._identity = (client.spec, client.url, client.settings.reasoning_effort, settings.batch_size, scope)
        self._disk = ScoreCache()
        self._answered = self._failed = 0
        self._known: dict[str, Scores | None] = {}

    @property
    def spent(self) -> Usage:
        return self._meter.spent

    def judge(self, requests: Sequence[JudgeRequest]) -> list[Judgement]:
        keys = [self._key(request) for request in requests]
        new = {key: request for key, request in zip(keys, requests, strict=True) if key not in self._known}
        for key, stored in self._disk.read(new).items():
            if scores := checked_scores(stored, new[key].rubric):
                self._known[key] = scores
                del new[key]
        self._score_all(new)
        return [judgement_of(request.rubric, self._known[key]) for key, request in zip(keys, requests, strict=True)]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._client.close()

    def _key(self, request: JudgeRequest) -> str:
        asked = [self._identity, system_prompt(request.rubric), request.question, request.response]
        return digest_of(json.dumps(asked))

    def _score_all(self, requests: Mapping[str, JudgeRequest]) -> None:
        """After a fault no batch begins. Those in flight finish, so that what they cost is counted and kept."""
        stopped = threading.Event()

        def score(batch: Batch) -> None:
            try:
                if not stopped.is_set():
                    self._score(batch)
            except BaseException:
                stopped.set()
                raise

        with ThreadPoolExecutor(self._client.settings.concurrency) as pool:
            list(pool.map(score, self._batches(requests)))

    def _batches(self, requests: Mapping[str, JudgeRequest]) -> Iterator[Batch]:
        by_rubric: dict[str, Batch] = defaultdict(dict)
        for key, request in requests.items():
            by_rubric[request.rubric.digest()][key] = request
        for alike in by_rubric.values():
            batch: Batch = {}
            characters = 0
            for key, request in alike.items():
                length = len(request.question) + len(request.response)
                if batch and (len(batch) == self._batch_size or characters + length > BATCH_CHARACTERS):
                    yield batch
                    batch, characters = {}, 0
                batch[key] = request
                characters += length
            yield batch

    def _score(self, batch: Batch) -> None:
        """An item that fails among others is asked again alone, so that one bad response spoils no other."""
        scored = {key: scores for key, scores in zip(batch, self._ask(list(batch.values())), strict=True) if scores}
        self._known.update(scored)
        self._disk.write(scored)
        for key in (key for key in batch if key not in scored):
            if len(batch) > 1:
                self._score({key: batch[key]})
            else:
                self._known[key] = None

    def _ask(self, requests: Sequence[JudgeRequest]) -> list[Scores | None]:
        """A few requests may fail for what they hold. When nearly all do, the Judge is at fault."""
        try:
            reply = self._meter.complete(chat_request(requests))
        except RequestRefused as refusal:
            said, scores = str(refusal), read_scores("", requests)
        else:
            said, scores = reply.message.text, read_scores(reply.message.text if reply.stop == "done" else "", requests)
        if any(scores):
            self._answered += 1
        elif len(requests) == 1:  # A batch that fails is asked again, one by one.
            self._failed += 1
            if self._failed >= FEWEST_FAILURES and self._failed > NEARLY_ALL * (self._failed + self._answered):
                raise ModelUnavailable(
                    f"The Judge {self._client.spec} gave no scores for {self._failed} of "
                    f"{self._failed + self._answered} requests. Its last answer was {said[:QUOTED_CHARACTERS]!r}. "
                    "Mend the server, or start a new Run with another --judge."
                )
        return scores
