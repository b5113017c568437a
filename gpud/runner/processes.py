"""These functions inspect, await and signal processes, and are never fooled by a reused pid."""

import asyncio
import ctypes
import functools
import os
import pwd
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from gpud.model.cards.process import ProcessId
from gpud.model.errors import GpudError
from gpud.model.shell import LIMITS, UNLIMITED, Shell
from gpud.model.usage.usage import Boot

_SYS_PIDFD_SEND_SIGNAL, _SYS_PIDFD_OPEN = 424, 434
# Python's own pidfd functions are missing from conda's and uv's builds.
_libc = ctypes.CDLL(None, use_errno=True)


class Stat(NamedTuple):
    """This is what gpud needs from /proc/PID/stat."""

    identity: ProcessId
    name: str
    parent: int
    session: int


@functools.cache
def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def current_boot() -> Boot:
    return Boot(boot_id(), time.time() - time.clock_gettime(time.CLOCK_BOOTTIME))


def check_kernel() -> None:
    if (pidfd := _libc.syscall(_SYS_PIDFD_OPEN, os.getpid(), 0)) < 0:
        raise GpudError("gpud needs Linux 5.3 or newer, with the pidfd system calls allowed")
    os.close(pidfd)


def stat(pid: int) -> Stat | None:
    """Return a process's facts, or None if it has ended, even if nobody has reaped it."""
    try:
        head, _, tail = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return None
    fields = tail.split()
    # A process whose first thread has ended looks like a zombie while the others run.
    if not fields or (fields[0] in b"ZX" and fields[17] in (b"0", b"1")):
        return None
    name = head.partition(b"(")[2].decode(errors="replace")
    return Stat(ProcessId(boot_id(), pid, int(fields[19])), name, int(fields[1]), int(fields[3]))


def owner(pid: int) -> int | None:
    """Return a process's real uid. /proc/PID belongs to root if the process is not dumpable."""
    try:
        return int(Path(f"/proc/{pid}/status").read_bytes().split(b"\nUid:")[1].split()[0])
    except (OSError, IndexError):
        return None


def user_name(uid: int) -> str:
    """Return the user's login name, or the number if there is none."""
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def shell_of(pid: int) -> Shell:
    """Return the limits, niceness and group that a process has from its shell."""
    try:
        table = Path(f"/proc/{pid}/limits").read_text().replace("unlimited", str(UNLIMITED))
        status = Path(f"/proc/{pid}/status").read_bytes()
        nice = os.getpriority(os.PRIO_PROCESS, pid)
    except OSError:
        return Shell()
    rows = re.findall(r"(Max [a-z ]+?) +(-?\d+) +(-?\d+)", table)
    limits = {LIMITS[name]: (int(soft), int(hard)) for name, soft, hard in rows if name in LIMITS}
    return Shell(limits, nice, int(status.split(b"\nGid:")[1].split()[0]))


def pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def memory_files(pid: int, name: str) -> list[Path]:
    """Return the paths of the memfds with this name that a process has open."""
    found = []
    with suppress(OSError):
        for file in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(OSError):
                if os.readlink(file) == f"/memfd:{name} (deleted)":
                    found.append(file)
    return found


def is_alive(process: ProcessId) -> bool:
    found = stat(process.pid)
    return found is not None and found.identity == process


def send(process: ProcessId, number: int) -> None:
    with _pidfd(process) as pidfd:
        if pidfd is not None:
            _libc.syscall(_SYS_PIDFD_SEND_SIGNAL, pidfd, number, None, 0)


async def ended(process: ProcessId, *, or_readable: Sequence[int] = ()) -> None:
    """Wait until the process has ended, or one of these descriptors can be read."""
    loop = asyncio.get_running_loop()
    with _pidfd(process) as pidfd:
        if pidfd is not None:
            done, watched = asyncio.Event(), (pidfd, *or_readable)
            try:
                for descriptor in watched:
                    loop.add_reader(descriptor, done.set)
                await done.wait()
            finally:
                for descriptor in watched:
                    loop.remove_reader(descriptor)


@contextmanager
def _pidfd(process: ProcessId) -> Iterator[int | None]:
    """Yield a pidfd of exactly this process, or None if it has ended."""
    pidfd = _libc.syscall(_SYS_PIDFD_OPEN, process.pid, 0)
    if pidfd < 0:
        error = ctypes.get_errno()
        if is_alive(process):
            raise OSError(error, os.strerror(error))
        yield None
        return
    try:
        yield pidfd if is_alive(process) else None
    finally:
        os.close(pidfd)
