"""A restore takes the state folder's lock, so that no daemon runs while the records change."""

import contextlib
import fcntl
import os
import signal
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from gpud.model.errors import Refused

_STOP_TIMEOUT = 90.0


def is_in_use(state: Path) -> bool:
    try:
        with (state / "lock").open() as lock:
            return not _take(lock.fileno())
    except FileNotFoundError:
        return False


@contextlib.contextmanager
def locked(state: Path, on_stop: Callable[[], None] | None) -> Iterator[None]:
    """Hold the lock. With `on_stop`, stop the daemon that has it, which leaves its jobs running."""
    deadline, stopped = time.monotonic() + _STOP_TIMEOUT, set[int]()
    with (state / "lock").open() as lock:
        while not _take(lock.fileno()):
            if on_stop is None or time.monotonic() > deadline:
                raise Refused(f"gpud is still running on {state}, so nothing was changed: stop it")
            for pid in set(_holders(state / "lock")) - stopped:
                on_stop()
                stopped.add(pid)
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGTERM)
            time.sleep(0.05)
        yield


def _take(lock: int) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _holders(lock: Path) -> Iterator[int]:
    """Yield the process that has locked this file. /proc/locks names files only by number."""
    for line in Path("/proc/locks").read_text().splitlines():
        _, kind, _, _, pid, file, *_ = line.split()
        if kind == "FLOCK" and file.endswith(f":{lock.stat().st_ino}") and int(pid) != os.getpid():
            for descriptor in Path(f"/proc/{pid}/fd").glob("*"):
                with contextlib.suppress(OSError):
                    if os.readlink(descriptor) == str(lock.resolve()):
                        yield int(pid)
