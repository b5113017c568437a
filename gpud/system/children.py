"""These functions are for child processes that must not outlive the daemon."""

import contextlib
import ctypes
import os
import signal
import threading
from collections.abc import Callable

_PR_SET_PDEATHSIG = 1


def die_with_parent() -> None:
    """Have the kernel kill this process when the thread that started it ends."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)


def try_in_fork(work: Callable[[], object]) -> None:
    """Call `work` in a copy of this process, which takes its memory with it when it ends.

    This waits for the copy, and ignores any failure. It does nothing if there are other threads,
    as the copy could wait for ever for a lock that one of them held.
    """
    if threading.active_count() > 1:
        return
    parent = os.getpid()
    with contextlib.suppress(OSError):
        if child := os.fork():
            os.waitpid(child, 0)
            return
        try:
            die_with_parent()
            if os.getppid() == parent:
                work()
        finally:
            os._exit(0)
