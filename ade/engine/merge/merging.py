"""Running a merge job."""

import shutil
import time
from pathlib import Path

from ade.engine.common.language import Language, read_language
from ade.engine.external.process import EngineProcess, Heartbeat
from ade.engine.external.workdir import close_workdir, workdir_of
from ade.engine.merge.recipe import MERGEKIT, OUTPUT_FOLDER, merge_launch
from ade.engine.protocols import Report
from ade.errors import JobFailed
from ade.records.jobs import LINEAGE_FILE, MODEL_FOLDER, MergeJob, MergeResult, Progress


def merge(job: MergeJob, folder: Path, report: Report) -> MergeResult:
    started, heartbeat = time.perf_counter(), Heartbeat(report)
    if lacking := MERGEKIT.lacks(on_gpu=False):
        raise JobFailed("model", lacking[0])
    language = _shared_language(job)
    heartbeat(Progress(stage="merge", done=0, total=1))
    close_workdir(folder)
    with EngineProcess(merge_launch(job, folder), heartbeat) as process:
        process.wait()
    merged = workdir_of(folder) / OUTPUT_FOLDER
    language.dress(merged)
    (merged / LINEAGE_FILE).write_text(job.lineage.model_dump_json(indent=2) + "\n", encoding="utf-8")
    shutil.rmtree(folder / MODEL_FOLDER, ignore_errors=True)
    merged.rename(folder / MODEL_FOLDER)
    close_workdir(folder)
    heartbeat(Progress(stage="merge", done=1, total=1))
    return MergeResult(lineage=job.lineage, tool=f"mergekit {MERGEKIT.version}", seconds=time.perf_counter() - started)


def _shared_language(job: MergeJob) -> Language:
    """Rows of an embedding can be averaged only if they stand for the same tokens."""
    first, *others = map(read_language, job.folders)
    names = [parent.name for parent in job.lineage.parents]
    for name, other in zip(names[1:], others, strict=True):
        if other.vocabulary != first.vocabulary or other.tokenizer.get_vocab() != first.tokenizer.get_vocab():
            raise JobFailed("model", f"{names[0]} and {name} have different vocabularies. Merge models of one family.")
    if job.lineage.method in ("ties", "dare") and read_language(job.model).vocabulary != first.vocabulary:
        message = (
            f"{names[0]} has more tokens than {job.model!r}, so its changes are unknown. Merge by linear or slerp."
        )
        raise JobFailed("model", message)
    return first
