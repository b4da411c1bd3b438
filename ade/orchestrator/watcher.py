"""How a Run tells whoever is watching what it does."""

from ade.records.jobs import Progress
from ade.records.summary import Summary


class Watcher:
    """Ignores everything; subclass it to show progress. It is called from several threads."""

    def say(self, line: str) -> None:
        """Something has happened."""

    def activity(self, subject: str, progress: Progress | None) -> None:
        """What `subject` is doing, or with None that it has ended."""

    def standing(self, summary: Summary, seconds_left: float | None) -> None:
        """The Run's results so far."""
