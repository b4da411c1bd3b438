"""The environment of the `-tools` tasks, in the shape that TRL takes too. It imports nothing of ADE."""

import random

PEOPLE = "Ada Ben Cleo Dev Eli Fay Gus Hana Ivo Jo Kai Lia Max Nia Omar Pia Quin Rex Sam Tess Uma Vic Wes Yara".split()  # noqa: SIM905


class Office:
    """Each office has its own bosses and mentors, which only the tools can tell."""

    def reset(self, office: int, start: str, steps: list[str], **_: object) -> str:
        self.office, self.submitted, self.wanted = office, "", start
        for step in steps:
            self.wanted = self._holders(step, self.wanted)[0]
        asked = "".join(f". Go to their {step}" for step in steps)
        return f"Office {office:04}. Start with {start}{asked}. Submit who that is."

    def boss(self, person: str) -> str:
        """Look up someone's boss.

        Args:
            person: A first name.
        """
        return ", before that ".join(self._holders("boss", person))

    def mentor(self, person: str) -> str:
        """Look up someone's mentor.

        Args:
            person: A first name.
        """
        return ", before that ".join(self._holders("mentor", person))

    def rumour(self, person: str) -> str:
        """Hear who is said to be close to someone.

        Args:
            person: A first name.
        """
        return self._holders("rumour", person)[0]

    def submit(self, person: str) -> str:
        """Give your answer. The last one counts.

        Args:
            person: A first name.
        """
        self.submitted = person
        return "Noted."

    def get_reward(self) -> float:
        return float(self.submitted == self.wanted)

    def _holders(self, role: str, person: str) -> list[str]:
        """Today's, and the one before."""
        if person not in PEOPLE:
            raise ValueError("nobody has that name.")
        draw, others = (
            random.Random(f"{self.office} {role} {person}").random,
            [each for each in PEOPLE if each != person],
        )
        return [others.pop(int(draw() * len(others))) for _ in range(2)]
