"""What a job's Judge has spent and nothing has reported yet. It lies in the job's folder, to outlive a kill."""

from contextlib import suppress
from pathlib import Path

from ade.records.jobs import EXCHANGES_FILE
from ade.records.llm import Exchange, Usage

FILE = "unreported_usage.json"


class Spending:
    def __init__(self, folder: Path) -> None:
        self._path = folder / FILE

    @property
    def unreported(self) -> Usage:
        with suppress(FileNotFoundError, ValueError):
            return Usage.model_validate_json(self._path.read_bytes())
        return Usage()

    def add(self, exchange: Exchange) -> None:
        with self._path.with_name(EXCHANGES_FILE).open("a", encoding="utf-8") as file:
            file.write(exchange.model_dump_json() + "\n")
        partial = self._path.with_suffix(".partial")
        partial.write_text((self.unreported + exchange.reply.usage).model_dump_json())
        partial.replace(self._path)

    def take(self) -> Usage:
        """For a result or a failure to report, so that each token is billed once."""
        usage = self.unreported
        self._path.unlink(missing_ok=True)
        return usage
