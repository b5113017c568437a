"""Under the plain launcher, one process forks a supervisor for each folder named on its stdin.

It forks each supervisor in advance, and that one reads its folder itself.
"""

import os
import select
import signal

from gpud.runner.supervision.system import is_readable
from gpud.runner.supervision.warm_up import warm_up

# A job that has just been launched has the processor to itself for this many milliseconds.
_AFTER_LAUNCH = 50


def fork_for_next_folder() -> str | None:
    """Return a folder in each child. The parent returns None once stdin is closed."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    stdin = select.poll()
    delay: int | None = _AFTER_LAUNCH
    stdin.register(0, select.POLLIN)
    while stdin.poll(delay) != [(0, select.POLLHUP)]:
        # The child closes this pipe once it has its folder, so only one reads at a time.
        taken, child_end = os.pipe()
        pid = _try_fork()
        if pid == 0:
            folder = _await_folder()
            os.close(taken)
            os.close(child_end)
            return folder
        os.close(child_end)
        os.read(taken, 1)
        os.close(taken)
        if pid is None and is_readable(0):
            _withdraw_next()
        delay = None if pid is None else _AFTER_LAUNCH
    return None


def _try_fork() -> int | None:
    try:
        return os.fork()
    except OSError:
        return None


def _await_folder() -> str | None:
    os.setsid()
    if not is_readable(0):
        warm_up()
    folder = _read_folder()
    os.dup2(1, 0)
    return folder


def _read_folder() -> str | None:
    """Return the next folder, or None if stdin is closed. Later ones are left in the pipe."""
    with open(0, "rb", buffering=0, closefd=False) as stdin:
        return os.fsdecode(stdin.readline()[:-1]) or None


def _withdraw_next() -> None:
    try:
        if folder := _read_folder():
            os.symlink("withdrawn", f"{folder}/claim")
    except OSError:
        pass  # The daemon withdraws it too, after a while.
