"""The owner's side of the inbox: each request goes to whoever serves its kind, on a thread of its own."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from pydantic import ValidationError

from ade.errors import AdeError, InputError, Paused
from ade.memory.inbox import POLL_S, Inbox, Letter
from ade.records.base import Record
from ade.records.operating import Request

IDLE_POLL_S = 0.03

Q = TypeVar("Q", bound=Request)


@contextmanager
def serving(
    inbox: Inbox, kind: type[Q], handle: Callable[[Q], Record | None], stop: Callable[[BaseException], None]
) -> Iterator[None]:
    """Answers requests of one kind until the block ends, and then waits for those that it has begun.

    What `handle` returns, or an `AdeError` that it raises, is the reply. Anything else that it raises, and `Paused`,
    goes to `stop` and leaves the request for the next owner.
    """
    ended = threading.Event()
    begun: dict[str, threading.Thread] = {}

    def serve(letter: Letter) -> None:
        try:
            inbox.answer(letter, _outcome(letter, kind, handle))
        except BaseException as error:
            stop(error)

    def watch() -> None:
        while not ended.wait(POLL_S if begun else IDLE_POLL_S):
            with suppress(OSError):  # A folder that cannot be listed now may be in a moment.
                letters = {letter.id: letter for letter in inbox.waiting() if letter.kind == kind.__name__}
                for done in [name for name, thread in begun.items() if name not in letters and not thread.is_alive()]:
                    del begun[done]
                for name, letter in letters.items():
                    if name not in begun:
                        begun[name] = threading.Thread(target=serve, args=(letter,), daemon=True)
                        begun[name].start()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        ended.set()
        watcher.join()
        for thread in begun.values():
            thread.join()


def _outcome(letter: Letter, kind: type[Q], handle: Callable[[Q], Record | None]) -> Record | AdeError | None:
    try:
        request = kind.model_validate_json(letter.path.read_bytes())
    except FileNotFoundError:
        return None
    except ValidationError as error:
        return InputError(f"{letter.path} is no {letter.kind}: {error.errors()[0]['msg']}. Use the same ADE for both.")
    try:
        return handle(request)
    except Paused:
        raise
    except AdeError as error:
        return error
