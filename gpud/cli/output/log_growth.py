"""This says when a job's log last grew. The daemon never looks, and root looks as the owner."""

import os
import pwd
import stat
import time
from typing import Any

from gpud.client.failures.log_tails import is_same_here
from gpud.model.formats.documents import JobJson
from gpud.model.formats.quantities import format_duration
from gpud.model.formats.text import from_wire

_TIMEOUT = 3.0


def describe(job: JobJson) -> str | None:
    """Return when the log or its error file last grew, or None if this user cannot tell here."""
    if not job["log"] or not (job["started_at"] or job["restarts"]) or not is_same_here(job):
        return None
    try:
        paths = filter(None, (job["log"], job.get("error_log")))
        found = [facts for path in paths if (facts := _look_at(path, job["user"]))]
        files = [(int(size), int(at)) for mode, size, at in found if stat.S_ISREG(int(mode, 16))]
    except TimeoutError:
        return f"unknown: the disk with the log did not answer in {_TIMEOUT:.0f} s"
    except (OSError, KeyError, ValueError):
        return None
    if not files:
        return None
    if not (times := [modified for size, modified in files if size]):
        return "never: the log is empty"
    return f"{format_duration(int(time.time()) - max(times))} ago"


def _look_at(path: str, owner: str) -> list[bytes]:
    """Return a file's mode, size and time of change, or nothing if it cannot be seen.

    Another process looks, because a disk that does not answer can block one for ever.
    """
    import subprocess  # A job that has not started needs none.

    process = subprocess.Popen(
        ["stat", "-L", "-c", "%f %s %Y", "--", from_wire(path)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        cwd="/",
        env={"PATH": os.defpath},
        start_new_session=True,
        **_identity(owner),
    )
    try:
        return bytes(process.communicate(timeout=_TIMEOUT)[0]).split()
    except subprocess.TimeoutExpired:
        raise TimeoutError from None
    finally:
        process.kill()


def _identity(owner: str) -> dict[str, Any]:
    if os.geteuid() != 0:
        return {}
    account = pwd.getpwnam(owner)
    groups = os.getgrouplist(owner, account.pw_gid)
    return {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": groups}
