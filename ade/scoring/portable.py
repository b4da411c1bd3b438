"""A reward strategy for another trainer to call: ADE's own grader, Judge and sandbox, from an exported folder."""

import json
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from ade.records.problems import Group, Problem, Rollout
from ade.records.recipe import Scoring
from ade.scoring.graders.registry import open_grader
from ade.scoring.judge.judges import open_judge, process_scores
from ade.scoring.strategies.reward import RewardStrategy, advantages

SETTINGS_FILE, STRATEGY_FILE = "scoring.json", "strategy.py"


class GroupReward:
    """Without a strategy file, the reward is the outcome. Any thread may call it."""

    def __init__(self, folder: Path) -> None:
        settings = json.loads((folder / SETTINGS_FILE).read_bytes())
        scoring, self._max_tokens = Scoring.model_validate(settings["scoring"]), settings["max_tokens"]
        self.group_size: int = settings["group_size"]
        self.std_floor: float = settings["std_floor"]
        self._lock, self._open = threading.Lock(), ExitStack()
        self._judge = self._open.enter_context(open_judge(scoring.judge))
        self._grader = self._open.enter_context(open_grader(scoring, self._judge))
        self._strategy = None
        if settings["has_strategy"]:
            source = (folder / STRATEGY_FILE).read_text(encoding="utf-8")
            self._strategy = self._open.enter_context(RewardStrategy(source, scoring))

    def close(self) -> None:
        self._open.close()

    def rewards(self, problem: str, texts: Sequence[str], tokens: Sequence[int]) -> list[float | None]:
        """Of the responses to one problem, given as its row's `problem`. None for one that could not be graded."""
        asked = Problem.model_validate_json(problem)
        with self._lock:
            grades = self._grader.grade([(asked, text) for text in texts])
            graded = [at for at, grade in enumerate(grades) if grade.correct is not None]
            judged = (
                process_scores(self._judge, [(asked.text, texts[at]) for at in graded])
                if self._strategy
                else [None] * len(graded)
            )
            rollouts = tuple(
                Rollout(
                    step=0,
                    problem_id=asked.id,
                    sample=at,
                    text=texts[at],
                    tokens=tokens[at],
                    truncated=tokens[at] >= self._max_tokens,
                    answer=grades[at].answer,
                    correct=grades[at].correct,
                    credit=grades[at].credit,
                    process=process,
                )
                for at, process in zip(graded, judged, strict=True)
            )
            group = Group(problem=asked.text, max_tokens=self._max_tokens, rollouts=rollouts)
            given = self._strategy.rewards([group])[0] if self._strategy else [each.score for each in rollouts]
        by_place = dict(zip(graded, given, strict=True))
        return [by_place.get(at) for at in range(len(texts))]

    def alone(self, problem: str, text: str, tokens: int) -> float:
        """For a trainer that shows one response at a time: its reward in a group of copies of itself."""
        return self.rewards(problem, [text] * self.group_size, [tokens] * self.group_size)[0] or 0.0

    def advantages(self, rewards: Sequence[float | None]) -> list[float]:
        own = iter(advantages([each for each in rewards if each is not None], self.std_floor))
        return [0.0 if each is None else next(own) for each in rewards]
