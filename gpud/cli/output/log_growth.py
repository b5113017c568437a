"""This says when a job's log last grew. The daemon never looks, and root looks as the owner."""

from __future__ import annotations

import contextlib
import json
import os
import pwd
import select
import stat
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from gpud.client.failures.log_tails import is_same_here
from gpud.model.formats.quantities import format_duration
from gpud.model.formats.text import from_wire

if TYPE_CHECKING:
    from gpud.model.formats.documents import JobJson

_TIMEOUT = 3.0


def describe(job: JobJson) -> str | None:
    """Return when the log or its error file last grew, or None if this user cannot tell here."""
    if not job["log"] or not (job["started_at"] or job["restarts"]) or not is_same_here(job):
        return None
    try:
        paths = list(filter(None, (job["log"], job.get("error_log"))))
        files = _look_in_a_child(paths, job["user"])
    except TimeoutError:
        return f"unknown: the disk with the log did not answer in {_TIMEOUT:.0f} s"
    except (OSError, ValueError):
        return None
    if not files:
        return None
    if not (times := [modified for size, modified in files if size]):
        return "never: the log is empty"
    return f"{format_duration(int(time.time()) - max(times))} ago"


def _look_in_a_child(paths: list[str], owner: str) -> list[tuple[int, int]]:
    """Return what `_look` does. A disk that does not answer can block a process for ever."""
    answer, to_parent = os.pipe()
    if (child := os.fork()) == 0:
        try:
            os.closerange(0, 3)  # Whoever reads the command's output must not wait for the child.
            os.write(to_parent, json.dumps(list(_look(paths, owner))).encode())
        finally:
            os._exit(0)
    os.close(to_parent)
    with open(answer, "rb") as pipe:
        if not select.select([pipe], [], [], _TIMEOUT)[0]:
            import signal

            os.kill(child, signal.SIGKILL)
            raise TimeoutError
        with contextlib.suppress(ChildProcessError):
            os.waitpid(child, 0)
        return list(json.load(pipe))


def _look(paths: list[str], owner: str) -> Iterator[tuple[int, int]]:
    """Yield the size and the time of change of each regular file. Root first becomes the owner."""
    if os.geteuid() == 0:
        account = pwd.getpwnam(owner)
        os.initgroups(owner, account.pw_gid)
        os.setgid(account.pw_gid)
        os.setuid(account.pw_uid)
    for path in paths:
        with contextlib.suppress(OSError):
            if stat.S_ISREG((found := os.stat(from_wire(path))).st_mode):
                yield found.st_size, int(found.st_mtime)
