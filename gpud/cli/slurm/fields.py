"""These functions describe a job, given its JSON, in Slurm's words and formats."""

from __future__ import annotations

import os
import pwd
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING

from gpud.model.errors import BadInput
from gpud.model.formats.quantities import GIB, MIB
from gpud.presentation.job_text import moment

if TYPE_CHECKING:
    from gpud.model.formats.documents import JobJson

PARTITION = "gpud"
_STATES = {
    **dict.fromkeys(("pending", "held"), "PENDING"),
    **dict.fromkeys(("running", "paused"), "RUNNING"),
    "stopping": "COMPLETING",
    "succeeded": "COMPLETED",
    "cancelled": "CANCELLED",
    "timeout": "TIMEOUT",
    "lost": "NODE_FAIL",
}
# The states from SUSPENDED on never occur here, but a filter may name them.
SHORT_STATES = dict(
    pair.split("=")
    for pair in [
        "PENDING=PD",
        "RUNNING=R",
        "COMPLETING=CG",
        "COMPLETED=CD",
        "CANCELLED=CA",
        "FAILED=F",
        "TIMEOUT=TO",
        "NODE_FAIL=NF",
        "OUT_OF_MEMORY=OOM",
        "SUSPENDED=S",
        "PREEMPTED=PR",
        "BOOT_FAIL=BF",
        "DEADLINE=DL",
        "CONFIGURING=CF",
        "RESIZING=RS",
        "REQUEUED=RQ",
        "REQUEUE_HOLD=RH",
        "REVOKED=RV",
        "SPECIAL_EXIT=SE",
        "STOPPED=ST",
    ]
)
_REASONS_TO_WAIT = {
    "after": "Dependency",
    "behind": "Priority",
    "sweep_limit": "JobArrayTaskLimit",
    "maintenance": "ReqNodeNotAvail",
    **dict.fromkeys(("start_time", "backoff"), "BeginTime"),
    **dict.fromkeys(("user_cap", "group_cap", "barred"), "AssocGrpGRES"),
    **dict.fromkeys(("booked", "reservation_pending"), "Reservation"),
}
_REASONS_TO_END = {
    "FAILED": "NonZeroExitCode",
    "TIMEOUT": "TimeLimit",
    "OUT_OF_MEMORY": "OutOfMemory",
    "NODE_FAIL": "NodeDown",
}


def array_id(job: JobJson) -> int | None:
    """Return the id of the job's array. With both --grid and --array, indices are not unique."""
    if not job["sweep"] or not job["task"]:
        return None
    values = job["task"]["values"] or {}
    return None if "task" in values and len(values) > 1 else int(job["sweep"]["first"])


def array_index(job: JobJson) -> int | None:
    return None if array_id(job) is None else int((job["task"] or {})["index"])


def job_id(job: JobJson) -> str:
    return str(job["id"]) if array_id(job) is None else f"{array_id(job)}_{array_index(job)}"


def state(job: JobJson) -> str:
    if job["state"] in _STATES:
        return _STATES[job["state"]]
    if job["finished_at"] is None:
        return "RUNNING"  # A later daemon may have more states.
    return "OUT_OF_MEMORY" if job["reason_code"] == "out_of_memory" else "FAILED"


def read_states(words: Iterable[str]) -> set[str]:
    """Return the long names of these states, which may be short, in lower case, or `all`."""
    found: set[str] = set()
    for word in words:
        named = {
            name for name, short in SHORT_STATES.items() if word.upper() in (name, short, "ALL")
        }
        if not named:
            raise BadInput(f"Invalid job state specified: {word[:80]}")
        found |= named
    return found


def reason(job: JobJson) -> str:
    if job["state"] == "held":
        return "JobHeldUser" if job.get("held_by") == job["user"] else "JobHeldAdmin"
    if job["state"] == "pending":
        return _REASONS_TO_WAIT.get(job["reason_code"] or "", "Resources")
    if job["reason_code"] == "after_failed":
        return "DependencyNeverSatisfied"
    return _REASONS_TO_END.get(state(job), "None")


def dependency(job: JobJson) -> str:
    kinds = {"afterok": job["after"], "afterany": job.get("after_any")}
    return ",".join(f"{kind}:{ids.replace(',', ':')}" for kind, ids in kinds.items() if ids)


def node(job: JobJson) -> str:
    return (job["host"] or "") if job["started_at"] else ""


def exit_code(job: JobJson) -> str:
    return f"{job['exit_code'] or 0}:{job['signal'] or 0}"


def cpus(job: JobJson) -> int:
    return int(job["request"]["cpus"] or tasks(job))


def tasks(job: JobJson) -> int:
    return int((job.get("slurm") or {}).get("tasks", 1))


def gres(job: JobJson) -> str:
    request = job["request"]
    kind = f"{request['mig']}:" if request["mig"] else ""
    return f"gres:gpu:{kind}{request['gpus']}" if request["gpus"] else ""


def tres(job: JobJson) -> str:
    """Return all that the job asks for. Slurm calls those trackable resources."""
    request = job["request"]
    parts = {"cpu": cpus(job), "gres/gpu": request["gpus"], "mem": size(request["mem"]), "node": 1}
    return ",".join(f"{name}={amount}" for name, amount in parts.items() if amount)


def command(job: JobJson) -> str:
    """Return the path of the job's script, from which a script finds its own folder."""
    from gpud.cli.launch import scripts  # Few listings need this.

    words = job["command"] or []
    if script := scripts.copied_by(words):
        return os.path.normpath(os.path.join(job["cwd"] or "", script))
    from gpud.cli.launch import original_command

    return original_command.as_typed(words) if words else ""


def uid(job: JobJson) -> str:
    try:
        return str(pwd.getpwnam(job["user"]).pw_uid)
    except KeyError:
        return ""


def elapsed(job: JobJson) -> int:
    if job["started_at"] is None:
        return 0
    end = moment(job["finished_at"]) if job["finished_at"] else time.time()
    return max(int(end - moment(job["started_at"])), 0)


def time_limit(job: JobJson, *, short: bool = False) -> str:
    limit = job["request"]["time_limit"]
    return "UNLIMITED" if limit is None else duration(limit, short=short)


def time_left(job: JobJson) -> str:
    if job["deadline"] is None:
        return time_limit(job, short=True)
    until = moment(job["finished_at"]) if job["finished_at"] else time.time()
    return duration(max(moment(job["deadline"]) - until, 0), short=True)


def start(job: JobJson) -> str:
    """Return when the job started, or else when it is expected to."""
    return date(job["started_at"] or job["estimated_start"])


def end(job: JobJson) -> str:
    return date(job["finished_at"] or job["deadline"])


def date(stamp: str | None) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(moment(stamp))) if stamp else ""


def duration(length: float, *, short: bool = False) -> str:
    """Return `D-HH:MM:SS`, without days if there are none. `short` drops all leading zeros."""
    minutes, seconds = divmod(int(length), 60)
    hours, minutes = divmod(minutes, 60)
    if hours >= 24:
        return f"{hours // 24}-{hours % 24:02}:{minutes:02}:{seconds:02}"
    if not short:
        return f"{hours:02}:{minutes:02}:{seconds:02}"
    return f"{hours}:{minutes:02}:{seconds:02}" if hours else f"{minutes}:{seconds:02}"


def size(amount: int | None) -> str:
    if not amount:
        return ""
    return f"{amount // GIB}G" if amount % GIB == 0 else f"{-(-amount // MIB)}M"
