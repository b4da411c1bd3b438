"""The steps by which a process gives up its own rights. None can be undone, and each works without the others."""

import contextlib
import ctypes
import errno
import os
import resource
import signal
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

MEGABYTE = 1 << 20
MAX_OPEN_FILES = 64
PARENT_POLL_S = 0.2

PR_SET_PDEATHSIG = 1
CLONE_THREAD = 0x10000
SOCKET_TYPE_MASK = 0xF
SOCK_STREAM = 1
DEVICES = (Path("/dev/null"), Path("/dev/zero"), Path("/dev/ptmx"))
"""What a shell writes to in the ordinary course of things."""

TRAINING_DEVICES = ("null", "zero", "random", "urandom", "shm", "nvidia*", "dri", "kfd", "dxg")
# Calls that reach nothing but the process itself and the descriptors that it already holds.
HARMLESS_SYSCALLS = """
    read readv pread64 write writev lseek close close_range dup dup2 dup3 pipe pipe2 sendto recvfrom getsockname
    stat lstat fstat newfstatat statx access faccessat faccessat2 readlink readlinkat getdents64 getcwd
    brk mmap munmap mremap mprotect madvise mbind
    poll ppoll select pselect6 epoll_create1 epoll_ctl epoll_wait epoll_pwait
    futex set_robust_list rseq sched_yield sched_getaffinity exit exit_group restart_syscall
    rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack pause alarm setitimer
    clock_gettime clock_getres clock_nanosleep nanosleep gettimeofday time times getrusage getrlimit
    getpid getppid gettid getuid geteuid getgid getegid getrandom uname sysinfo
"""


def die_with_parent(parent_pid: int) -> None:
    """On Linux the kernel does it, as soon as the *thread* that started this process ends."""
    if sys.platform == "linux":
        if ctypes.CDLL(None, use_errno=True).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL)) != 0:
            raise OSError(ctypes.get_errno(), "cannot tie this process to its parent")
    else:
        threading.Thread(target=_exit_once_orphaned, args=(parent_pid,), daemon=True).start()
    if os.getppid() != parent_pid:
        os._exit(1)


def _exit_once_orphaned(parent_pid: int) -> None:
    while os.getppid() == parent_pid:
        time.sleep(PARENT_POLL_S)
    os._exit(1)


def limit_resources(memory_mb: int) -> None:
    _lower_limit(resource.RLIMIT_CORE, 0)
    _lower_limit(resource.RLIMIT_NOFILE, MAX_OPEN_FILES)
    if sys.platform == "linux":
        _lower_limit(resource.RLIMIT_AS, memory_mb * MEGABYTE)
    else:
        # macOS refuses a limit below the many gigabytes that it maps into every process.
        with contextlib.suppress(ValueError, OSError):
            _lower_limit(resource.RLIMIT_AS, memory_mb * MEGABYTE)


def _lower_limit(kind: int, limit: int) -> None:
    _, ceiling = resource.getrlimit(kind)
    if ceiling != resource.RLIM_INFINITY:
        limit = min(limit, ceiling)
    resource.setrlimit(kind, (limit, limit))


def paths_around(root: Path, hidden: Sequence[Path]) -> Iterator[Path]:
    """Paths that cover `root` but none of `hidden`. Landlock has no rule that takes a right away."""
    if root in hidden:
        return
    inside = [path for path in hidden if path.is_relative_to(root)]
    if not inside:
        yield root
        return
    on_the_way = {root / path.relative_to(root).parts[0] for path in inside}
    for entry in sorted(on_the_way):
        yield from paths_around(entry, hidden)
    with contextlib.suppress(FileNotFoundError, PermissionError):
        for entry in root.iterdir():
            if entry not in on_the_way and not (entry.is_symlink() and _may_lead_into(entry, hidden)):
                yield entry


def _may_lead_into(link: Path, hidden: Sequence[Path]) -> bool:
    """A rule on a link is a rule on its target."""
    target = Path(os.path.realpath(link))
    return os.path.isdir(target) or any(target.is_relative_to(path) for path in hidden)  # noqa: PTH112


def hide_files(
    hidden: Sequence[Path], allowed: Path, listable: Iterable[Path], writable: Sequence[Path] | None = None
) -> None:
    """Landlock: every right on all but `hidden`, and on `allowed` even inside it. The network stays open.

    With `writable`, it can change only those files and `allowed`.
    A process under Landlock cannot trace one outside it, which also closes that one's /proc/PID/{mem,fd,cwd,root}.
    """
    from landlockpy import AccessFS, AccessNet, Ruleset, Scope

    on_files = AccessFS.EXECUTE | AccessFS.READ_FILE | AccessFS.WRITE_FILE | AccessFS.TRUNCATE | AccessFS.IOCTL_DEV
    reading = AccessFS.EXECUTE | AccessFS.READ_FILE | AccessFS.READ_DIR
    with Ruleset(handled_net=AccessNet.NONE, scoped=Scope.SIGNAL) as ruleset:
        around = ruleset.handled_fs if writable is None else reading
        rights = dict.fromkeys(paths_around(Path("/"), hidden), around)
        rights |= dict.fromkeys((allowed, *(() if writable is None else (*writable, *DEVICES))), ruleset.handled_fs)
        for path, access in rights.items():
            with contextlib.suppress(OSError):  # It has just gone, or is not this user's to open.
                ruleset.allow_path(path, access if path.is_dir() else access & on_files)
        for path in listable:
            ruleset.allow_path(path, AccessFS.READ_DIR)
        ruleset.restrict()


def allow_only(readable: Sequence[Path], hidden: Sequence[Path], own: Path) -> None:
    """Landlock, for a program of any kind: it reads and runs `readable` less `hidden`, and changes only `own`."""
    from landlockpy import AccessFS, AccessNet, Ruleset, Scope

    on_files = AccessFS.EXECUTE | AccessFS.READ_FILE | AccessFS.WRITE_FILE | AccessFS.TRUNCATE | AccessFS.IOCTL_DEV
    with Ruleset(handled_net=AccessNet.NONE, scoped=Scope.SIGNAL) as ruleset:
        # CUDA names its threads by writing under /proc/self, and does not start if it cannot.
        changed = [
            own,
            Path("/proc/self"),
            *(path for pattern in TRAINING_DEVICES for path in Path("/dev").glob(pattern)),
        ]
        reading = (path for root in readable for path in paths_around(root, hidden))
        rights = dict.fromkeys(reading, AccessFS.EXECUTE | AccessFS.READ_FILE) | dict.fromkeys(
            changed, ruleset.handled_fs
        )
        for path, access in [*rights.items(), *((root, AccessFS.READ_DIR) for root in readable if root.is_dir())]:
            with contextlib.suppress(OSError):
                ruleset.allow_path(path, access if path.is_dir() else access & on_files)
        ruleset.restrict()


def refuse_syscalls(network: bool) -> None:
    """seccomp, for what Landlock lets through. A trainer needs too many calls for an allow-list."""
    import socket

    import pyseccomp as seccomp

    rules = seccomp.SyscallFilter(seccomp.ALLOW)
    for name in ("chmod", "fchmod", "fchmodat", "fchmodat2", "chown", "fchown", "lchown", "fchownat"):
        if (number := seccomp.resolve_syscall(seccomp.Arch.NATIVE, name)) >= 0:
            rules.add_rule(seccomp.ERRNO(0), number)  # It seems to work, since libraries set the modes of their files.
    if not network:
        rules.add_rule(seccomp.ERRNO(errno.EPERM), "socket", seccomp.Arg(0, seccomp.NE, socket.AF_UNIX))
        rules.add_rule(seccomp.ERRNO(errno.EPERM), "io_uring_setup")
    rules.load()


def restrict_files(readable: Iterable[Path], listable: Iterable[Path] = ()) -> None:
    """Landlock: read only these, write and execute nothing, and where the kernel can, no ports or outside signals."""
    from landlockpy import AccessFS, Ruleset, Scope

    with Ruleset(scoped=Scope.SIGNAL | Scope.ABSTRACT_UNIX_SOCKET) as ruleset:
        for path in readable:
            if path.is_dir():
                ruleset.allow_path(path, AccessFS.READ_FILE | AccessFS.READ_DIR)
            elif path.exists():
                ruleset.allow_path(path, AccessFS.READ_FILE)
        for path in listable:
            ruleset.allow_path(path, AccessFS.READ_DIR)
        ruleset.restrict()


def restrict_syscalls() -> None:
    load_filter(syscall_filter())


def load_filter(rules: Any) -> None:
    import pyseccomp as seccomp

    rules.add_rule(seccomp.ALLOW, "tgkill", seccomp.Arg(0, seccomp.EQ, os.getpid()))
    rules.load()


def syscall_filter() -> Any:
    """seccomp: an allow-list, so that sockets, children, signals, chmod and all that a later kernel adds fail."""
    import fcntl
    import termios

    import pyseccomp as seccomp

    rules = seccomp.SyscallFilter(seccomp.ERRNO(errno.EPERM))

    def allow(name: str, *conditions: seccomp.Arg) -> None:
        number = seccomp.resolve_syscall(seccomp.Arch.NATIVE, name)
        if number >= 0:  # Each architecture lacks some of them.
            rules.add_rule(seccomp.ALLOW, number, *conditions)

    for name in HARMLESS_SYSCALLS.split():
        allow(name)
    # Before its third version, Landlock lets a readable file be truncated.
    changes_file = os.O_ACCMODE | os.O_CREAT | os.O_TRUNC
    allow("open", seccomp.Arg(1, seccomp.MASKED_EQ, changes_file, os.O_RDONLY))
    allow("openat", seccomp.Arg(2, seccomp.MASKED_EQ, changes_file, os.O_RDONLY))
    # Other commands of these two can aim SIGIO at another process.
    for command in (fcntl.F_GETFD, fcntl.F_SETFD, fcntl.F_GETFL, fcntl.F_SETFL, fcntl.F_DUPFD_CLOEXEC):
        allow("fcntl", seccomp.Arg(1, seccomp.EQ, command))
    for command in (termios.FIOCLEX, termios.FIONCLEX, termios.FIONBIO):
        allow("ioctl", seccomp.Arg(1, seccomp.EQ, command))
    # asyncio wakes itself through a stream pair, which unlike a datagram pair cannot address anyone else.
    allow("socketpair", seccomp.Arg(1, seccomp.MASKED_EQ, SOCKET_TYPE_MASK, SOCK_STREAM))
    # Limits may be read but not set, since root could raise them.
    allow("prlimit64", seccomp.Arg(2, seccomp.EQ, 0))
    # Threads, but no processes. A filter cannot see clone3's flags; on ENOSYS libc falls back to clone.
    allow("clone", seccomp.Arg(0, seccomp.MASKED_EQ, CLONE_THREAD, CLONE_THREAD))
    rules.add_rule(seccomp.ERRNO(errno.ENOSYS), "clone3")
    return rules
