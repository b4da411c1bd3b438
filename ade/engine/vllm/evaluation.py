"""An evaluation through a server: the user's if it serves the model, or else one that is started for it."""

import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ade.engine.common.adapters import rank_and_scale
from ade.engine.common.language import read_language
from ade.engine.common.prompts import Prompter, check_prompts
from ade.engine.common.responses import Written, graded
from ade.engine.external.gpus import Gpus
from ade.engine.external.process import EngineProcess, Heartbeat, free_port
from ade.engine.external.workdir import close_workdir, model_argument
from ade.engine.protocols import Report
from ade.engine.vllm.client import Served, ServerSampler, served_at
from ade.engine.vllm.commands import HOST, VLLM, copies, serve_launch
from ade.errors import JobFailed
from ade.records.compute import VllmSettings
from ade.records.jobs import EvalJob, Progress
from ade.records.problems import Response
from ade.scoring.graders.registry import Grader

READY_POLL_S = 0.5
DYING_S = 5.0

Server = tuple[Served, Callable[[], None]]
"""With a check that raises if it has died."""


def users_server(url: str, model: str) -> Served | None:
    return next((each for each in served_at(url) if _is_same(each.root, model)), None)


def require_serving(url: str, model: str) -> None:
    if users_server(url, model) is None:
        roots = ", ".join(each.root for each in served_at(url)) or "nothing"
        raise JobFailed(
            "model",
            f"The server at {url} serves {roots}, not {model_argument(model)}. Start it with that very name, or "
            "unset compute.engine.vllm.url.",
        )


def respond(
    job: EvalJob,
    settings: VllmSettings,
    held: Gpus,
    theirs: Served | None,
    grader: Grader,
    folder: Path,
    report: Report,
) -> tuple[Response, ...]:
    """A server that is started here is gone before grading starts."""
    heartbeat, evaluation = Heartbeat(report), job.evaluation
    total = len(evaluation.problems)
    heartbeat(Progress(stage="evaluate", done=0, total=total))
    language = read_language(job.model)
    prompts = Prompter(language, job.prompting).prompts([problem.text for problem in evaluation.problems])
    check_prompts(language, prompts)
    context = max((len(prompt.tokens) for prompt in prompts), default=0) + evaluation.decoding.max_tokens
    context = min(context, language.context_tokens or context)
    finished = 0

    def sample() -> list[list[Written]]:
        ours = _started(job, settings, held, folder, context, heartbeat)
        with _running_already(theirs) if theirs else ours as (served, check):

            def watch(samples: int) -> None:
                nonlocal finished
                check()
                heartbeat(Progress(stage="evaluate", done=samples // evaluation.samples, total=total))
                if samples > finished:
                    finished = samples
                    heartbeat.beat()

            concurrency = settings.concurrency * copies(settings, held)
            return ServerSampler(served, language, evaluation, concurrency).sample(prompts, watch)

    return graded(grader, evaluation.problems, sample)


@contextmanager
def _running_already(served: Served) -> Iterator[Server]:
    yield served, lambda: None


@contextmanager
def _started(
    job: EvalJob, settings: VllmSettings, held: Gpus, folder: Path, context: int, heartbeat: Heartbeat
) -> Iterator[Server]:
    if lacking := VLLM.lacks(on_gpu=bool(held)):
        raise JobFailed("model", lacking[0])
    # Another lane's server may win the same port, and must never be taken for this one.
    port, name = free_port(), f"ade-{secrets.token_hex(8)}"
    adapter = (str(Path(job.adapter).resolve()), rank_and_scale(job.adapter)[0]) if job.adapter else None
    launch = serve_launch(job.model, settings, held, folder, context, port, name, adapter)
    with EngineProcess(launch, heartbeat) as process:

        def check() -> None:
            process.look()
            if process.has_ended():
                raise process.failure("ended by itself")

        served = _when_ready(f"http://{HOST}:{port}/v1", name, process, check, settings.start_timeout_s)
        try:
            yield served, check
        except JobFailed as failure:
            if failure.fault not in ("outage", "crash"):
                raise
            process.has_ended(within_s=DYING_S)
            raise process.failure("stopped answering") from failure
    close_workdir(folder)


def _when_ready(url: str, name: str, process: EngineProcess, check: Callable[[], None], timeout_s: float) -> Served:
    deadline = time.monotonic() + timeout_s
    while time.monotonic() < deadline:
        check()
        with suppress(JobFailed, StopIteration):
            return next(each for each in served_at(url) if each.name == name)
        process.has_ended(within_s=READY_POLL_S)
    raise process.failure(f"was not ready in {timeout_s:g} s. If it is slow, raise compute.engine.vllm.start_timeout_s")


def _is_same(root: str, model: str) -> bool:
    """A relative folder is not enough: the server's working directory is unknown."""
    if Path(model).is_dir():
        return Path(root).is_absolute() and Path(root).resolve() == Path(model).resolve()
    return root == model
