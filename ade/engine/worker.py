"""A warm worker process: it runs the jobs that arrive on one pipe, and replies on another."""

import faulthandler
import gc
import os
import sys
from typing import BinaryIO

from ade.engine.engines import open_engine
from ade.engine.protocols import Engine, Failure, Reply, Request
from ade.errors import JobFailed
from ade.records.compute import Compute


def serve(engine: Engine, requests: BinaryIO, replies: BinaryIO) -> None:
    """An error that the engine cannot name ends the process, and its traceback ends the log."""

    def send(reply: Reply) -> None:
        replies.write(reply.model_dump_json().encode() + b"\n")
        replies.flush()

    for line in requests:
        request = Request.model_validate_json(line)
        os.chdir(request.working_directory)
        try:
            result = engine.run(request.job, request.folder, lambda progress: send(Reply(progress=progress)))
        except JobFailed as error:
            send(Reply(failure=Failure(fault=error.fault, message=str(error), usage=error.usage)))
        else:
            send(Reply(result=result))


def main() -> None:
    faulthandler.enable()
    compute, request_pipe, reply_pipe = sys.argv[1:]
    requests, replies = os.fdopen(int(request_pipe), "rb"), os.fdopen(int(reply_pipe), "wb")
    for pipe in (requests, replies):
        os.set_inheritable(pipe.fileno(), False)  # A child that kept one open would hide this process's death.
    # Otherwise each full collection walks all that torch and transformers import, then and later.
    gc.disable()
    engine = open_engine(Compute.model_validate_json(compute))
    gc.freeze()
    gc.enable()
    serve(engine, requests, replies)


if __name__ == "__main__":
    main()
