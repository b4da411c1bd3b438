"""A Run on a real, small file system, which is filled at one moment after another."""

import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from ade.errors import Paused
from ade.orchestrator.runs import Run
from ade.orchestrator.watcher import Watcher
from ade.records import events as ev
from tests.support.runs import SOUND, Quick, history_of, in_process, result_of

OWN_MOUNTS = ["unshare", "--map-root-user", "--mount"]
MOMENTS = ["loading", "planning", "building", "train", "evaluate", "packaging evidence", "analyzing", "summarizing"]


class Filler(Watcher):
    def __init__(self, path):
        self.path, self.left = path, list(MOMENTS)

    def activity(self, subject, progress):
        if progress and self.left and progress.stage == self.left[0] and not self.path.exists():
            self.left.pop(0)
            with suppress(OSError), self.path.open("wb", buffering=0) as file:
                while file.write(bytes(1 << 20)):
                    pass


def fill_again_and_again(scratch):
    """In a process with mounts of its own."""
    (disk := scratch / "disk").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=96m", "tmpfs", disk], check=True)
    run, filler = Run(disk / "run"), Filler(disk / "filler")
    with pytest.raises(Paused, match="The disk is full"):
        Quick(scratch).run(run.folder, watcher=filler, operator={"min_free_mb": 1}, **SOUND)
    while filler.path.exists():
        assert (history_of(run.folder).state, run.audit()) == ("paused", [])
        filler.path.unlink()
        with in_process(), suppress(Paused):
            run.resume(watcher=filler)
    assert filler.left == []
    shutil.copytree(run.folder, scratch / "run")


@pytest.mark.integration
def test_a_full_disk_pauses_the_run_and_changes_no_result(sound_run, tmp_path):
    if (
        not shutil.which("unshare")
        or subprocess.run([*OWN_MOUNTS, "mount", "-t", "tmpfs", "none", tmp_path], check=False).returncode
    ):
        pytest.skip("this system lets no user mount a file system")
    subprocess.run(
        [*OWN_MOUNTS, sys.executable, "-m", "tests.orchestrator.test_full_disk", tmp_path],
        check=True,
        cwd=Path(__file__).parents[2],
    )
    assert result_of(tmp_path / "run") == result_of(sound_run.folder)
    reasons = [
        each.reason for each in history_of(tmp_path / "run").store.all(ev.StateChanged) if each.state == "paused"
    ]
    assert [reason.startswith("The disk is full") for reason in reasons] == [True] * len(MOMENTS)


if __name__ == "__main__":
    fill_again_and_again(Path(sys.argv[1]))
