"""The ids in a Run's log and reports. Only this module knows how they are spelled.

Each is a `str`, so it is stored and printed as it is. To read one that comes from the store, call its class.
"""

from typing import Self


class PlanId(str):
    """`L1-P2`: the second Plan of lane 1."""

    @classmethod
    def of(cls, lane: int, number: int) -> Self:
        return cls(f"L{lane}-P{number}")

    @property
    def lane(self) -> str:
        return self.partition("-")[0]

    @property
    def number(self) -> int:
        return int(self.rpartition("-P")[2])


class TrialId(str):
    """`L1-P2-T1`: the first Trial of that Plan. The baseline is a Trial too, whose `plan` is empty."""

    @classmethod
    def of(cls, plan: str, number: int) -> Self:
        return cls(f"{plan}-T{number}")

    @property
    def plan(self) -> PlanId:
        return PlanId(self.rpartition("-T")[0])

    @property
    def number(self) -> int:
        return int(self.rpartition("-T")[2])


class Key(str):
    """`SUBJECT/PART/...`: something that belongs to a Plan, a Trial, an experiment or an agent's assignment."""

    @property
    def subject(self) -> str:
        return self.partition("/")[0]

    @property
    def part(self) -> str:
        """All that follows the subject."""
        return self.partition("/")[2]

    @property
    def parent(self) -> "Key":
        """Without its last part: the assignment of a numbered try, turn or action."""
        return Key(self.rpartition("/")[0])


class TrainingId(Key):
    """`L1-P2-T1/s0`: a subject trained on a named seed. The id of a model as it came, such as `base`, has no seed."""

    @classmethod
    def of(cls, subject: str, seed_name: str) -> Self:
        return cls(f"{subject}/{seed_name}")

    @classmethod
    def in_search(cls, subject: str, index: int = 0) -> Self:
        """On one of the seeds that the baseline and every Trial share."""
        return cls.of(subject, f"s{index}")

    @classmethod
    def fresh(cls, subject: str, index: int) -> Self:
        """On a seed that only confirmation uses."""
        return cls.of(subject, f"c{index}")

    def varied(self, variation: str) -> "TrainingId":
        """`L1-P2-T1/c0+placebo`: a pilot or a control, on the same seed."""
        return TrainingId(f"{self}+{variation}")

    @property
    def variation(self) -> str:
        return self.part.partition("+")[2]

    @property
    def is_fresh(self) -> bool:
        return self.part.startswith("c")

    @property
    def seed_name(self) -> str:
        return self.part.partition("+")[0] or self.subject

    @property
    def seed_index(self) -> int:
        return int(self.seed_name[1:])


class StepId(str):
    """`L1-P2-T1/s0 evaluation`: one job, as progress and failed Attempts name it."""

    @property
    def subject(self) -> str:
        return Key(self.split()[0]).subject


class RecordId(Key):
    """`L1-P2-T1/responses/17`: one record of a table of evidence."""

    @property
    def table(self) -> str:
        return "/".join(self.split("/")[:2])

    @property
    def table_name(self) -> str:
        return Key(self.table).part
