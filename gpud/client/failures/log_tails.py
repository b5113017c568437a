"""This reads the ends of the user's own logs, and gives up on a disk that does not answer."""

import os
import re
import stat
from typing import TYPE_CHECKING, NamedTuple

from gpud.model.formats.quantities import KIB
from gpud.model.formats.text import from_wire, to_text

if TYPE_CHECKING:
    from gpud.model.formats.documents import JobJson

MAX_BYTES = 256 * KIB
_TIMEOUT = 10.0
# The clock of a file server may differ from that of the job's box.
_CLOCK_SLACK = 10.0


class Tail(NamedTuple):
    """A Tail is the end of what a job's last attempt wrote, or the reason why that is unknown."""

    text: str = ""
    unread: str | None = None


def is_named_by_gpud(job: "JobJson") -> bool:
    """Return whether the log is in gpud's own folder, where no other job writes to it."""
    return bool(re.search(rf"/gpud/logs/[^/]+/{job['id']}\.log$", job["log"] or ""))


def is_same_here(job: "JobJson") -> bool:
    """Return whether the log's path means the same file here as on the job's box."""
    return not job["remote"] or bool(job["requested_host"]) or is_named_by_gpud(job)


def error_file(job: "JobJson") -> "JobJson | None":
    """Return the job with its --error file in the place of its log, if it has such a file."""
    path = job.get("error_log")
    if path in (None, job["log"], os.devnull):
        return None
    errors = job.copy()
    errors["log"] = path
    return errors


class Reader:
    """A Reader reads up to `limit` logs of one user. It opens no log of anyone else's."""

    def __init__(self, user: str, limit: int) -> None:
        self._user, self._limit = user, limit
        self._count = 0
        self._stalled = False

    def read(self, job: "JobJson", *, shared: bool) -> Tail:
        """Return the end of a finished job's log. `shared` says that other jobs write there too."""
        if job["kind"] != "job" or not job["started_at"]:
            return Tail()
        if job["user"] != self._user or job["log"] is None:
            return Tail(unread=f"it is private to {job['user']}")
        if job["reason_code"] in ("cannot_start", "cannot_execute") or job["log"] == os.devnull:
            return Tail()
        if not is_same_here(job):
            return _elsewhere(job)
        if shared:
            return Tail(unread="other jobs of the sweep write to the same file")
        self._count += 1
        if self._count > self._limit:
            return Tail(unread=f"one command reads at most {self._limit:,} logs")
        return self._read_in_time(job)

    def _read_in_time(self, job: "JobJson") -> Tail:
        import threading  # Every `gpud show` imports this module, and few read a log.

        if not self._stalled:
            # Python does not wait for a daemon thread when it exits, as it would for a pool's.
            tails: list[Tail] = []
            thread = threading.Thread(target=lambda: tails.append(_read(job)), daemon=True)
            thread.start()
            thread.join(_TIMEOUT)
            if tails:
                return tails[0]
            self._stalled = True
        return Tail(unread=f"a disk with the logs did not answer in {_TIMEOUT:.0f} s")


def _read(job: "JobJson") -> Tail:
    path = from_wire(job["log"] or "")
    try:
        # Merely opening a FIFO or a device can block, or disturb whoever else uses it.
        if not stat.S_ISREG((found := os.stat(path)).st_mode):
            return Tail(unread="it is not a file")
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        try:
            data = os.pread(descriptor, MAX_BYTES, max(found.st_size - MAX_BYTES, 0))
        finally:
            os.close(descriptor)
    except OSError as error:
        return _elsewhere(job) if job["remote"] else Tail(unread=error.strerror)
    return _own_part(job, to_text(data), found.st_mtime)


def _elsewhere(job: "JobJson") -> Tail:
    return Tail(unread=f"it is on {job['host']}")


def _own_part(job: "JobJson", text: str, modified: float) -> Tail:
    """Leave out gpud's own lines, and whatever earlier attempts and other jobs wrote."""
    # gpud writes a line before each later attempt, and one after an attempt that it ended.
    parts = re.split(r"(?m)^(gpud: job [0-9]+[, ]).*\n?", text)
    own = (f"gpud: job {job['id']},", f"gpud: job {job['id']} ")
    last = max((at for at in range(1, len(parts), 2) if parts[at] in own), default=None)
    if last is not None and parts[last].endswith(" "):
        return Tail(parts[last - 1])
    if not is_named_by_gpud(job):
        if modified > _seconds(job["finished_at"]) + _CLOCK_SLACK:
            return Tail(unread="something else has written to it since")
        if modified < _seconds(job["started_at"]) - _CLOCK_SLACK:
            return Tail()
    return Tail(parts[-1])


def _seconds(stamp: str | None) -> float:
    from datetime import datetime

    return datetime.fromisoformat(stamp).timestamp() if stamp else 0
