"""One warm, confined process that has imported a strategy, and calls into it with plain values or tensors."""

import base64
import inspect
import math
import re
import signal
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import JsonValue
from safetensors import SafetensorError
from safetensors.numpy import load, save

from ade.errors import AdeError, StrategyError
from ade.records.recipe import SandboxSettings
from ade.sandbox.channel import Channel, Garbled
from ade.sandbox.launch import launch
from ade.sandbox.wire import FILENAME, MAX_QUOTE, MAX_REPLY_BYTES, VALUE, encode, place, printable

STARTUP_TIMEOUT_S = 60.0
MAX_REASON = 2000
STRATEGY_FRAME = re.compile(rf'File "{re.escape(FILENAME)}", line (\d{{1,9}})')


@dataclass(frozen=True)
class Callback:
    """An argument that the strategy sees as an async function. `function` runs in this process, on JSON values."""

    function: Callable[..., object]


class CallFailed(StrategyError):
    """`index` says which of the calls failed."""

    index = 0


class _Failure(Exception):
    """The message is the rest of a sentence that begins with the name of what was running."""


class Sandbox:
    """Usable again after the strategy raises. After a timeout, a crash or lack of memory it is no longer `alive`."""

    def __init__(
        self, source: str, settings: SandboxSettings, lifetime_s: float = math.inf, tensors: bool = False
    ) -> None:
        """No call begins after `lifetime_s`, which bounds many calls that are each just within the time limit.

        With `tensors` the strategy may import torch, and its functions are called through `call_on_tensors`.
        """
        self._started = time.monotonic()
        self._lifetime_s = lifetime_s
        self._source = source
        self._settings = settings
        self._lock = threading.Lock()
        self._channel = Channel(launch(settings, tensors))
        try:
            self._await_confinement()
            self.functions = self._load()
        except BaseException:
            self._channel.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def pid(self) -> int:
        return self._channel.process.pid

    @property
    def alive(self) -> bool:
        return self._channel.process.returncode is None

    def close(self) -> None:
        self._channel.process.kill()  # First, so that a call in another thread ends and gives up the lock.
        with self._lock:
            self._channel.close()

    def reload(self, source: str) -> None:
        """Imports a source afresh in the same process, where what earlier ones did to their libraries remains."""
        with self._lock:
            self._source = source
            self.functions = self._load()

    def call(self, name: str, *arguments: object) -> JsonValue:
        """Arguments are JSON values or `Callback`s. Keys come back as strings, and NaN as NaN."""
        return self.call_many(name, [arguments])[0]

    def call_many(self, name: str, calls: Sequence[Sequence[object]]) -> list[JsonValue]:
        """One call for each list of arguments, in one round trip. Each has its own time limit."""
        if name not in self.functions:
            raise CallFailed(f"{FILENAME} does not define `{name}`. Add it as a top-level function.")
        if not calls:
            return []
        values = [[None if isinstance(item, Callback) else item for item in call] for call in calls]
        callbacks = [[at for at, item in enumerate(call) if isinstance(item, Callback)] for call in calls]
        request = encode("call", name, values, callbacks)
        results: list[JsonValue] = []
        with self._lock:
            if self._channel.closed:
                raise CallFailed(f"`{name}` cannot be called, because the strategy's process has already ended.")
            self._channel.take_output()
            self._channel.send(request)
            try:
                for call in calls:
                    results.append(self._result(call))
            except _Failure as failure:
                error = CallFailed(self._message(f"`{name}`", failure))
                error.index = len(results)
                raise error from None
            except BaseException:
                self._channel.close()  # Its late replies would be taken for those of the next call.
                raise
        return results

    def _await_confinement(self) -> None:
        try:
            self._channel.receive(time.monotonic() + STARTUP_TIMEOUT_S)
        except (TimeoutError, EOFError, Garbled):
            self._channel.close()
            cause = self._channel.take_output().strip()[-MAX_QUOTE:] or "it gave no answer"
            raise AdeError(
                f"The sandbox did not start: {cause}. Check that its `memory_mb` ({self._settings.memory_mb}) is "
                "enough for Python, and that this system lets a process confine itself."
            ) from None

    def _load(self) -> frozenset[str]:
        self._channel.send(encode("load", self._source))
        try:
            names = self._result(())
            if not isinstance(names, list):
                raise self._garbled()
        except _Failure as failure:
            raise StrategyError(self._message(f"Importing {FILENAME}", failure)) from None
        return frozenset(map(str, names))

    def _result(self, arguments: Sequence[object]) -> JsonValue:
        if time.monotonic() - self._started > self._lifetime_s:
            self._channel.interrupt()
            raise _Failure(
                f"is too slow: its calls took more than {self._lifetime_s:g} s in all, and it was stopped"
                f"{self._last_place()}. Do less work in each call, or raise the sandbox's `timeout_s`."
            )
        deadline = time.monotonic() + self._settings.timeout_s
        while True:
            match self._receive(deadline):
                case ["result", value]:
                    return value
                case ["error", str(reason)]:
                    raise _Failure(reason)
                case ["fatal", str(reason)]:
                    self._channel.close()
                    raise _Failure(reason)
                case ["callback", int(at), list(values), dict(keywords)] if 0 <= at < len(arguments):
                    remaining = deadline - time.monotonic()
                    if remaining < 0:
                        raise self._timed_out()
                    self._answer(arguments[at], values, keywords)
                    deadline = time.monotonic() + remaining
                case _:
                    raise self._garbled()

    def _answer(self, callback: object, values: list[JsonValue], keywords: dict[str, JsonValue]) -> None:
        if not isinstance(callback, Callback):
            raise self._garbled()
        try:
            inspect.signature(callback.function).bind(*values, **keywords)
        except TypeError as error:
            self._channel.close()
            raise _Failure(f"called the function that it was given with the wrong arguments: {error}.") from None
        self._channel.send(encode("answer", callback.function(*values, **keywords)))

    def _receive(self, deadline: float) -> JsonValue:
        try:
            return self._channel.receive(deadline)
        except TimeoutError:
            raise self._timed_out() from None
        except EOFError:
            self._channel.close()
            code = self._channel.process.returncode
            cause = f"exit code {code}" if code >= 0 else f"signal {-code}, {signal.strsignal(-code)}"
            raise _Failure(
                f"ended its process ({cause}){self._last_place()}. "
                f"It must return a value, without exiting or crashing, within {self._settings.memory_mb} MB."
            ) from None
        except Garbled:
            raise self._garbled() from None

    def _timed_out(self) -> _Failure:
        self._channel.interrupt()
        return _Failure(
            f"ran for more than {self._settings.timeout_s:g} s and was stopped{self._last_place()}. "
            "Look for a loop that never ends, or raise the sandbox's `timeout_s`."
        )

    def _garbled(self) -> _Failure:
        self._channel.close()
        return _Failure("wrote to the sandbox's pipe. Leave file descriptors alone, and return the result.")

    def _last_place(self) -> str:
        frame = STRATEGY_FRAME.search(self._channel.take_output())
        return place(self._source, int(frame[1]) if frame else None)

    def _message(self, subject: str, failure: _Failure) -> str:
        message = f"{subject} {str(failure)[:MAX_REASON]}"
        if printed := self._channel.take_output().strip():
            message += f" It last printed: {printed[-MAX_QUOTE:]}"
        return printable(message)


Floats = NDArray[np.float32]


def call_on_tensors(
    sandbox: Sandbox, name: str, batch: Mapping[str, NDArray[np.generic]], variables: Sequence[str] = ()
) -> tuple[Floats, list[Floats]]:
    """The value of `name(batch)`, and its gradient for each of the batch's `variables`. The sandbox has `tensors`."""
    payload = base64.b64encode(save({key: np.ascontiguousarray(array) for key, array in batch.items()})).decode()
    received = bytearray()

    def take(piece: object) -> None:
        received.extend(str(piece).encode(errors="replace"))
        if len(received) > len(payload) + MAX_REPLY_BYTES:
            raise StrategyError(f"`{name}` returned a tensor larger than its batch. Check how it broadcasts.")

    sandbox.call(name, payload, list(variables), Callback(take))
    try:
        arrays = load(base64.b64decode(received))
        value, *gradients = (arrays[key].astype(np.float32) for key in (VALUE, *variables))
        if any(each.shape != batch[key].shape for key, each in zip(variables, gradients, strict=True)):
            raise ValueError
    except (SafetensorError, ValueError, KeyError):
        raise StrategyError(f"`{name}` garbled its reply. Leave its batch's shapes and the pipe alone.") from None
    return value, gradients
