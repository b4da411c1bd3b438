"""Starting the trackers. Each is a process of its own, so that none can stop a Run, or slow it, whatever it does."""

import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from ade.errors import InputError
from ade.records.operating import OperatorSettings

TRACK_FOLDER = "track"
LAST_WAIT_S = 180


def require_trackers(settings: OperatorSettings) -> None:
    for name in settings.track:
        if find_spec(name) is None:
            raise InputError(f'--track {name} needs that package. In ADE\'s folder, run `pip install ".[{name}]"`.')


class Trackers:
    def __init__(self, settings: OperatorSettings, folder: Path, complain: Callable[[str], None]) -> None:
        self._complain = complain
        self._processes: dict[Path, subprocess.Popen[bytes]] = {}
        for name in dict.fromkeys(settings.track):
            log = folder / TRACK_FOLDER / f"{name}.log"
            try:
                log.parent.mkdir(exist_ok=True)
                with log.open("wb") as output:
                    command = [sys.executable, "-P", "-m", "ade.report.trackers", name, str(folder.resolve())]
                    # It follows the store by itself, and ends once its standard input does, even after a kill.
                    self._processes[log] = subprocess.Popen(
                        command, stdin=subprocess.PIPE, stdout=output, stderr=output, start_new_session=True
                    )
            except OSError as error:
                complain(f"The tracker {name} could not start, which does the Run no harm. {error}")

    def close(self) -> None:
        for log, process in self._processes.items():
            with suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=LAST_WAIT_S)
            process.kill()
            if process.wait():
                self._complain(f"The tracker {log.stem} failed, which does the Run no harm. See {log}.")
