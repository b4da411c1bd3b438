"""An environment with two tools. ADE and TRL both take it as it is."""

import random


class Safe:
    def reset(self, **_: object) -> str:
        low = random.randrange(1000)
        self.code, self.tries, self.is_open = low + random.randrange(8), 0, False
        return f"The safe's code is from {low} to {low + 7}. Ask about it, then open the safe. You have one try."

    def is_above(self, number: int) -> str:
        """Ask whether the code is above a number.

        Args:
            number: The number to compare it with.
        """
        return "yes" if self.code > number else "no"

    def open_safe(self, code: int) -> str:
        """Try a code.

        Args:
            code: Your guess.
        """
        self.tries += 1
        if self.tries > 1:
            raise ValueError("the safe is jammed.")
        self.is_open = code == self.code
        return "It opens." if self.is_open else "It stays shut."

    def get_reward(self) -> float:
        return float(self.is_open)
