"""The sandboxed side of the pipe: confine this process, import the strategy, and answer calls.

Whatever this module imports is paid for at every start, so it stays clear of pydantic, numpy and asyncio.
"""

import faulthandler
import json
import os
import sys
import threading
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from functools import cached_property, partial
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypedDict

from ade.sandbox import confine
from ade.sandbox.wire import (
    FILENAME,
    MAX_REPLY_BYTES,
    MAX_REPLY_MB,
    STACK_SIGNAL,
    TooLarge,
    Unsendable,
    encode,
    explain,
)

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

STARTUP_MODULES = ("ade", "landlockpy", "pyseccomp")
SPARE_MEMORY_BYTES = 4 * confine.MEGABYTE
LOADER_CACHE = Path("/etc/ld.so.cache")


class Setup(TypedDict):
    parent_pid: int
    memory_mb: int
    mechanisms: list[str]
    packages: dict[str, str]
    readable: list[str]
    hidden: list[str]
    tensors: bool
    libraries: list[str]
    """Folders of installed packages that may be imported, for the user's own code."""
    warm: list[str]


class PackageFinder:
    """Finds the permitted packages by name, since the folder that they share with all others cannot be listed."""

    def __init__(self, folders: dict[str, str]) -> None:
        self._folders = folders

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in self._folders:
            return None
        found = Path(self._folders[name])
        return spec_from_file_location(name, found if found.suffix == ".py" else found / "__init__.py")


class Server:
    def __init__(self, memory_mb: int) -> None:
        # The pipe moves to private descriptors, so that `print` and `input` cannot touch it.
        self._requests = os.fdopen(os.dup(0), "rb")
        self._replies = os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        self._memory_mb = memory_mb
        self._spare_memory = bytes(SPARE_MEMORY_BYTES)
        self._callback_lock = threading.Lock()
        self._module = ModuleType(Path(FILENAME).stem)
        self._source = ""
        self.adapter: Callable[..., object] | None = None
        """Stands between the pipe and each function, which it gets as its first argument."""

    def serve(self) -> None:
        self._send(encode("ready"))
        while True:
            try:
                kind, *request = self._receive()
                if kind == "load":
                    self._load(*request)
                else:
                    self._call_each(*request)
            except MemoryError as error:
                self._spare_memory = b""  # Leaves room to word the reason.
                self._send(encode("fatal", explain(error, self._source, self._memory_mb)))
            except Unsendable as error:
                self._send(encode("error", f"returned {error}"))
            except BaseException as error:
                self._send(encode("error", explain(error, self._source, self._memory_mb)))

    def _load(self, source: str) -> None:
        self._source = source.removeprefix("\N{BYTE ORDER MARK}")
        self._module = ModuleType(Path(FILENAME).stem)
        self._module.__file__ = FILENAME
        sys.modules[self._module.__name__] = self._module
        exec(compile(self._source, FILENAME, "exec", dont_inherit=True), vars(self._module))
        self._send(_reply("result", [name for name, value in vars(self._module).items() if callable(value)]))

    def _call_each(self, name: str, calls: list[list[object]], callbacks: list[list[int]]) -> None:
        function = getattr(self._module, name)
        if self.adapter:
            function = partial(self.adapter, function)
        for arguments, positions in zip(calls, callbacks, strict=True):
            for position in positions:
                arguments[position] = self._callback(position)
            result = function(*arguments)
            if isinstance(result, Coroutine):
                result = self._loop.run_until_complete(result)
            self._send(_reply("result", result))

    @cached_property
    def _loop(self) -> "AbstractEventLoop":
        import asyncio

        return asyncio.new_event_loop()

    def _callback(self, position: int) -> Callable[..., Awaitable[object]]:
        async def call_back(*arguments: object, **keywords: object) -> object:
            try:
                request = _reply("callback", position, arguments, keywords)
            except Unsendable as error:
                match arguments:
                    case [[_, _, *_] as requests] if isinstance(error, TooLarge) and not keywords:
                        # The Judge answers each request by itself, so a long list can go in parts.
                        half = len(requests) // 2
                        parts: list[Any] = [await call_back(requests[:half]), await call_back(requests[half:])]
                        return parts[0] + parts[1]
                raise TypeError(f"this function cannot be given {error}") from None
            with self._callback_lock:
                self._send(request)
                return self._receive()[1]

        return call_back

    def _receive(self) -> Any:
        line = self._requests.readline()
        if not line:
            os._exit(0)
        return json.loads(line)

    def _send(self, line: bytes) -> None:
        self._replies.write(line)
        self._replies.flush()


def _reply(*message: object) -> bytes:
    try:
        line = encode(*map(_plain, message))
    except RecursionError:
        raise Unsendable("a value that contains itself or is nested too deeply. Flatten it.") from None
    except (TypeError, ValueError) as error:
        raise Unsendable(f"a value that JSON cannot hold ({error}). Use plain keys and numbers.") from None
    if len(line) > MAX_REPLY_BYTES:
        raise TooLarge(f"more than {MAX_REPLY_MB} MB. Leave out what the contract does not ask for.")
    return line


def _plain(value: object) -> object:
    if value is None or isinstance(value, (str, int, float)):
        return value
    if isinstance(value, dict):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_plain(item) for item in value]
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.floating):
        return float(value)
    if numpy and isinstance(value, (numpy.ndarray, numpy.generic)):
        return _plain(value.tolist())
    raise Unsendable(f"a value of type {type(value).__name__}. Use only dicts, lists, strings, numbers and None.")


def _library_folders() -> set[Path]:
    """Where this interpreter's shared libraries lie. Extension modules find theirs there too."""
    mappings = [line.split(maxsplit=5) for line in Path("/proc/self/maps").read_text().splitlines()]
    files = {Path(name) for name in {fields[-1] for fields in mappings}}
    return {file.parent for file in files if ".so" in file.suffixes}


def confine_process(setup: Setup) -> None:
    if "seccomp" in setup["mechanisms"]:
        import pyseccomp  # noqa: F401  (It runs ldconfig to find its library, which Landlock would stop.)
    if "landlock" in setup["mechanisms"]:
        hidden = [Path(path) for path in setup["hidden"]]
        standard_library = Path(os.__file__).parent.resolve()
        roots = {standard_library, *_library_folders()}
        readable = [path for root in roots for path in confine.paths_around(root, hidden)]
        libraries = [Path(each) for each in setup["libraries"]]
        readable += [path for root in libraries for path in confine.paths_around(root, [Path(__file__).parents[1]])]
        readable += [*map(Path, setup["readable"]), LOADER_CACHE]
        confine.restrict_files(readable, listable=[standard_library, *libraries])
    confine.limit_resources(setup["memory_mb"])
    if "seccomp" in setup["mechanisms"]:
        confine.restrict_syscalls()


def _import_torch(setup: Setup) -> Callable[..., object]:
    """Comes before confinement, as torch looks around the machine while it loads. Returns the adapter for tensors."""
    os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"
    from ade.sandbox.tensors_child import apply

    if sys.platform == "linux":
        # Landlock and seccomp bind only the thread that asks for them, and those that it starts later.
        if len(list(Path("/proc/self/task").iterdir())) > 1:
            sys.exit("loading torch started a thread, which could not be confined")
        # What torch maps is not the strategy's to pay for: a CUDA build maps gigabytes.
        mapped_pages = int(Path("/proc/self/statm").read_text().split()[0])
        setup["memory_mb"] += mapped_pages * os.sysconf("SC_PAGE_SIZE") // confine.MEGABYTE
    return apply


def main(setup: Setup, standard_path: list[str]) -> None:
    confine.die_with_parent(setup["parent_pid"])
    server = Server(setup["memory_mb"])
    faulthandler.enable(all_threads=False)
    faulthandler.register(STACK_SIGNAL, all_threads=False, chain=True)
    sys.meta_path.insert(sys.meta_path.index(PathFinder) + 1, PackageFinder(setup["packages"]))
    if setup["tensors"]:
        server.adapter = _import_torch(setup)
    confine_process(setup)
    os.environ.pop("LD_LIBRARY_PATH", None)
    del sys.argv[1:]
    sys.path[:] = standard_path
    for name in [name for name in sys.modules if name.partition(".")[0] in STARTUP_MODULES]:
        del sys.modules[name]
    server.serve()
