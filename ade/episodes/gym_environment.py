"""A generator of reasoning-gym as an environment file, so that its scorer runs in the sandbox: some call `eval`."""

import re
from itertools import accumulate
from typing import Any

import reasoning_gym

MARKED = re.compile(r"<answer>(.*?)</answer>|\\boxed\{", re.DOTALL)


class Generated:
    def __init__(self, generator: str, **options: Any) -> None:
        # Generators draw item i from `seed + i`, so two nearby seeds share items. One seed and many indices do not.
        self._items = reasoning_gym.create_dataset(generator, **options | {"seed": 0, "size": 2**32})

    def reset(self, seed: int) -> str:
        self._item = self._items[seed]
        return str(self._item["question"])

    def get_reward(self, reply: str) -> float:
        """All or nothing, because many scorers give part of the credit for any text."""
        answer = _answer(reply.rpartition("</think>")[2])
        try:
            return float(self._items.score_answer(answer.strip(), self._item) >= 1)
        except Exception:  # It choked on the answer, which is then no right one.
            return 0.0


def _answer(reply: str) -> str:
    """What the last tags or the last box hold, or else the whole reply."""
    if not (marks := list(MARKED.finditer(reply))):
        return reply
    if (tagged := marks[-1][1]) is not None:
        return _answer(tagged)
    rest = reply[marks[-1].end() :]
    depths = accumulate((each == "{") - (each == "}") for each in rest)
    return next((rest[:at] for at, depth in enumerate(depths) if depth < 0), reply)
