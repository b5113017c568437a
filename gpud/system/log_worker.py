"""This program measures, cuts and deletes one user's logs. The daemon runs it as that user.

It reads a request as JSON from stdin, and prints what it found for each of the request's `logs`.
"""

import contextlib
import errno
import json
import os
import re
import stat
import sys
import threading
import time
from collections.abc import Collection
from typing import Any

from gpud.system import cut_logs

# A disk that does not answer must not keep back what was found on the others.
_TIMEOUT = 3.0


def disk_of(path: str) -> dict[str, Any]:
    """Return the mount point, the size and the free bytes of the disk that this path is on."""
    mount = os.path.realpath(path)
    while not os.path.exists(mount):
        mount = os.path.dirname(mount)
    disk = os.statvfs(mount)
    while not os.path.ismount(mount):
        mount = os.path.dirname(mount)
    size, free = disk.f_blocks * disk.f_frsize, disk.f_bavail * disk.f_frsize
    return {"mount": os.fsencode(mount).decode(errors="replace"), "size": size, "free": free}


def check(path: str, limit: int | None) -> dict[str, Any] | None:
    """Cut the log if it is over the limit, and describe it and its disk. A device has neither."""
    try:
        found = os.stat(path)
    except FileNotFoundError:
        return disk_of(path)
    if not stat.S_ISREG(found.st_mode):
        return None
    facts: dict[str, Any] = {}
    may_cut = limit and found.st_size > limit and found.st_uid == os.geteuid()
    try:
        log = os.open(path, (os.O_RDWR if may_cut else os.O_RDONLY) | os.O_NONBLOCK | os.O_NOCTTY)
        try:
            facts["written"] = cut_logs.written(log)
            facts["cut"] = bool(limit and may_cut) and cut_logs.cut(log, limit or 0)
        finally:
            os.close(log)
    except OSError as error:
        if may_cut and error.errno != errno.EWOULDBLOCK:
            facts["error"] = error.strerror
    return facts | disk_of(path)


def prune(place: str, before: float, kept: Collection[int]) -> None:
    """Delete a log, or the logs in a folder, if last written before that time and not `kept`."""
    is_folder = os.path.isdir(place)
    for path in (os.path.join(place, name) for name in os.listdir(place)) if is_folder else [place]:
        name = re.fullmatch(r"([0-9]{1,18})\.log", os.path.basename(path))
        if name and int(name[1]) not in kept:
            with contextlib.suppress(OSError):
                found = os.lstat(path)
                is_own = stat.S_ISREG(found.st_mode) and found.st_uid == os.geteuid()
                if is_own and found.st_mtime < before:
                    os.unlink(path)


def main() -> None:
    request = json.load(sys.stdin)
    logs, kept = request.get("logs", ()), set(request.get("kept", ()))
    found: list[dict[str, Any] | None] = [None] * len(logs)

    def look(index: int) -> None:
        with contextlib.suppress(OSError):
            found[index] = check(_path(logs[index]), request["limits"][index])

    threads = [threading.Thread(target=look, args=[index]) for index in range(len(logs))]
    for thread in threads:
        thread.start()
    give_up_at = time.monotonic() + _TIMEOUT
    for thread in threads:
        thread.join(max(give_up_at - time.monotonic(), 0))
    for place in request.get("prune", ()):
        with contextlib.suppress(OSError):
            prune(_path(place), request["before"], kept)
    print(json.dumps(found), flush=True)
    os._exit(0)


def _path(text: str) -> str:
    return os.fsdecode(text.encode("utf-8", "surrogateescape"))


if __name__ == "__main__":
    main()
