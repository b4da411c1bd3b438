"""Running a `ScriptJob`. Nothing that the command prints is believed: only the model that it leaves is kept."""

import json
import os
import shlex
import shutil
import time
from pathlib import Path

from ade.engine.protocols import Report
from ade.engine.script import confinement
from ade.engine.script.output import take_model
from ade.errors import JobFailed
from ade.records.base import digest_of
from ade.records.compute import Compute
from ade.records.jobs import MODEL_FOLDER, OUTPUT_FILE, Progress, ScriptJob, TrainResult
from ade.records.script import PLACEHOLDER
from ade.sandbox.commands import KEPT_OUTPUT_BYTES, fresh_folder, output_file, temporary_folder
from ade.sandbox.isolation import isolation
from ade.sandbox.supervisor import Command, Supervised

TICK_S = 1.0
SHOWN_LINES, SHOWN_CHARACTERS = 12, 1500


def run_script(job: ScriptJob, folder: Path, compute: Compute, report: Report) -> TrainResult:
    folder.mkdir(parents=True, exist_ok=True)
    with fresh_folder() as work:
        out, rows = work.with_name("out"), work.with_name("train.jsonl")
        out.mkdir()
        rows.write_text("".join(json.dumps(row) + "\n" for row in job.rows), encoding="utf-8")
        cwd = _copied(job, work) if job.confined else Path(job.script.folder or "")
        values = {"seed": str(job.seed), "out": str(out), "train": str(rows), "model": job.model}
        # Split first and filled afterwards, so that no path is ever read as more than one word.
        words = [
            PLACEHOLDER.sub(lambda found: values[found[1]], each) for each in shlex.split(job.script.command or "")
        ]
        program = _program(words[0], cwd)
        if job.is_rehearsal:
            (folder / OUTPUT_FILE).touch()
            return TrainResult(steps=(), checkpoints=(), selected_step=None, seconds=0)
        started = time.monotonic()
        code = _run(job, [str(program), *words[1:]], cwd, work, folder, compute, report)
        seconds = time.monotonic() - started
        with output_file(work).open("rb") as printed:
            printed.seek(max(printed.seek(0, os.SEEK_END) - KEPT_OUTPUT_BYTES, 0))
            output = printed.read().decode(errors="replace")
        (folder / OUTPUT_FILE).write_text(output, encoding="utf-8")
        try:
            if code is None:
                limit = job.script.time_s
                why = f"the {limit:g} s that a training may take" if limit else f"{compute.silence_s:g} s of silence"
                raise JobFailed("strategy", f"It was ended after {why}.")
            if code:
                raise JobFailed(
                    "strategy", f"It ended with exit code {code}." if code > 0 else f"It died of signal {-code}."
                )
            weights, language = take_model(job, out, folder / MODEL_FOLDER)
        except JobFailed as failure:
            raise JobFailed("strategy", f"{failure} {_ending(output)}") from failure
    return TrainResult(
        steps=(), checkpoints=(), selected_step=None, weights=weights, language=language, seconds=seconds
    )


def _copied(job: ScriptJob, work: Path) -> Path:
    script = job.script
    for name in (*script.digests, *script.sources):
        original, copy = Path(script.folder or "", name), work / name
        copy.parent.mkdir(parents=True, exist_ok=True)
        if original.is_file():
            shutil.copy(original, copy)
        if name in script.sources:
            copy.unlink(missing_ok=True)
            copy.write_bytes(script.sources[name].encode())
            copy.chmod(0o755)
        elif not copy.is_file() or digest_of(copy.read_bytes()) != script.digests[name]:
            raise JobFailed("outage", f"{original} has changed since this Run began. Restore it, or start a new Run.")
    return work


def _program(word: str, cwd: Path) -> Path:
    if not (found := shutil.which(str(cwd / word) if "/" in word else word)):
        cure = "Activate its environment, or give its full path. The command is run without a shell."
        raise JobFailed("model", f"The program {word!r} was not found, or is not executable. {cure}")
    return Path(found).absolute()


def _run(
    job: ScriptJob, words: list[str], cwd: Path, work: Path, folder: Path, compute: Compute, report: Report
) -> int | None:
    """Its exit code, or None if its time ran out. With no limit, it is ended if it stays silent."""
    root, is_isolated = work.parent, job.confined and isolation().complete
    if job.confined and not (is_isolated or job.unsafe):
        raise JobFailed("outage", f"The script would be {isolation().describe()}. Go on where it can be isolated.")
    command = Command(
        words,
        {"PYTHONUNBUFFERED": "1"} | ({"OMP_NUM_THREADS": str(compute.threads)} if compute.threads else {}),
        str(cwd),
        scratch=[str(root)],
        hidden=confinement.hidden(job, folder.resolve().parents[1], root) if is_isolated else None,
        readable=confinement.readable(job, Path(words[0])) if is_isolated else None,
        network=job.script.network,
    )
    environment = confinement.environment(temporary_folder(work)) if job.confined else None
    started, limit = time.monotonic(), job.script.time_s
    with output_file(work).open("ab") as output:
        process = Supervised(command, output, environment)
        try:
            while (code := process.exit_code(TICK_S)) is None:
                elapsed, silent = time.monotonic() - started, time.time() - output_file(work).stat().st_mtime
                if elapsed > limit if limit else silent > compute.silence_s:
                    return None
                report(Progress(stage="run the script", done=round(elapsed), total=round(job.script.time_s or 0)))
        finally:
            process.end()
    return code


def _ending(output: str) -> str:
    last = "\n".join(output.strip().splitlines()[-SHOWN_LINES:])[-SHOWN_CHARACTERS:]
    return f"Its output ends:\n{last}" if last else "It printed nothing."
