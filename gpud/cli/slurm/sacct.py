"""This is `sacct`, which lists jobs whether or not they have ended. It has no rows for steps."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from gpud.cli.slurm import fields, jobs, messages
from gpud.cli.slurm.arguments import Arguments, items, user_name
from gpud.cli.slurm.columns import MAX_WIDTH
from gpud.model.errors import BadInput
from gpud.model.formats.json import Json
from gpud.model.formats.quantities import END_OF_TIME, KIB, parse_duration
from gpud.model.formats.text import printable
from gpud.presentation.job_text import moment

if TYPE_CHECKING:
    from gpud.model.formats.documents import JobJson

_USAGE = """sacct [-j IDS] [-u USERS | -a] [--name NAMES] [-s STATES] [-N HOSTS]
             [-S TIME] [-E TIME] [-o FIELDS | -b | -l] [-n] [-p | -P] [-e]"""
_OPTIONS = (
    "jobs,j= user,u= uid= allusers,a name= state,s= nodelist,N= starttime,S= endtime,E= format,o= "
    "fields= brief,b long,l noheader,n parsable,p parsable2,P delimiter= helpformat,e "
    "allocations,X allclusters,L duplicates,D completion,c array noconvert units= help,h"
)
_IGNORED = "partition,r= accounts,A= qos,q= constraints,C= wckeys,W="
_REFUSED = {
    "gid,g= group= nnodes,i= ncpus,I= reason,R= timelimit-min,k= timelimit-max,K= truncate,T": "",
    "batch-script,B env-vars": "it keeps neither once a job has ended",
}
_PLAIN = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode"
_LONG = "JobID,JobName,Partition,User,MaxRSS,AllocCPUS,Elapsed,State,ExitCode,ReqMem,AllocTRES"
_BRIEF = "JobID,State,ExitCode"
_DAY = r"([0-9]{2})[/.]?([0-9]{2})(?:[/.]?([0-9]{2}))?(?:-([0-9:]+:[0-9]+))?"
_NOT_RECORDED = """
    Account QOS Comment Group Constraints WCKey SubmitLine AveRSS MaxVMSize AveVMSize AveCPU
    UserCPU SystemCPU MaxDiskRead MaxDiskWrite
"""


def _node(job: JobJson) -> str:
    # Snakemake keeps its later jobs off the node of one that was lost, and there may be no other.
    return "" if job["state"] == "lost" else fields.node(job) or "None assigned"


def _host_use(job: JobJson) -> Json:
    if "host_use" not in job:
        job["host_use"] = jobs.client().show(job["id"]).get("host_use")
    return job["host_use"] or {}


def _peak_memory(job: JobJson) -> str:
    peak = _host_use(job).get("peak_memory")
    return f"{peak // KIB}K" if peak else ""


def _cpu_time(job: JobJson) -> str:
    return fields.duration(_host_use(job).get("mean_cpu_cores", 0) * fields.elapsed(job))


def _limit_in_minutes(job: JobJson) -> object:
    limit = job["request"]["time_limit"]
    return "UNLIMITED" if limit is None else int(-(-limit // 60))


# A negative width puts the text on the left. A name may be shortened, and the first match counts.
_FIELDS: dict[str, tuple[int, Callable[[JobJson], object]]] = {
    "JobID": (-12, fields.job_id),
    # Snakemake asks for this, and looks for ID_INDEX. A plain id would stand for the whole array.
    "JobIDRaw": (-12, fields.job_id),
    "JobName": (10, lambda job: job["name"]),
    "Partition": (10, lambda _: fields.PARTITION),
    "Cluster": (10, lambda _: fields.PARTITION),
    "User": (9, lambda job: job["user"]),
    "UID": (6, fields.uid),
    "State": (10, fields.state),
    "Reason": (22, fields.reason),
    "ExitCode": (8, fields.exit_code),
    "DerivedExitCode": (15, fields.exit_code),
    "Submit": (19, lambda job: fields.date(job["submitted_at"])),
    "Eligible": (19, lambda job: fields.date(job.get("earliest_start") or job["submitted_at"])),
    "Start": (19, lambda job: fields.date(job["started_at"]) or "Unknown"),
    "End": (19, lambda job: fields.date(job["finished_at"]) or "Unknown"),
    "Elapsed": (10, lambda job: fields.duration(fields.elapsed(job))),
    "ElapsedRaw": (10, fields.elapsed),
    "Timelimit": (10, fields.time_limit),
    "TimelimitRaw": (12, _limit_in_minutes),
    "NodeList": (15, _node),
    **dict.fromkeys(("NNodes", "AllocNodes", "ReqNodes"), (8, lambda _: 1)),
    "NTasks": (8, fields.tasks),
    **dict.fromkeys(("AllocCPUS", "NCPUS", "ReqCPUS"), (10, fields.cpus)),
    "CPUTime": (10, lambda job: fields.duration(fields.cpus(job) * fields.elapsed(job))),
    "CPUTimeRAW": (10, lambda job: fields.cpus(job) * fields.elapsed(job)),
    "TotalCPU": (10, _cpu_time),
    "ReqMem": (10, lambda job: fields.size(job["request"]["mem"])),
    "MaxRSS": (10, _peak_memory),
    "ReqTRES": (10, fields.tres),
    "AllocTRES": (10, lambda job: fields.tres(job) if job["started_at"] else ""),
    "Priority": (10, lambda job: job["priority"]),
    "Restarts": (8, lambda job: job["restarts"]),
    "WorkDir": (20, lambda job: job["cwd"] or ""),
    "StdOut": (20, lambda job: job["log"] or ""),
    "StdErr": (20, lambda job: job.get("error_log") or job["log"] or ""),
    **dict.fromkeys(_NOT_RECORDED.split(), (10, lambda _: "")),
}


def main(words: list[str]) -> int:
    # Snakemake means this as a pipeline, but gives it to sacct without a shell.
    if words[-3:] == ["|", "tail", "-1"]:
        words = words[:-3]
    given = Arguments(words, _USAGE, _OPTIONS, ignored=_IGNORED, refused=_REFUSED)
    given.take_no_words()
    if given.has("helpformat"):
        print(*sorted(_FIELDS), sep="\n")
        return 0
    usual = _BRIEF if given.has("brief") else _LONG if given.has("long") else ""
    entries = [*items(usual), *given.listed("format", "fields")]
    table = [_column(entry) for entry in entries or items(os.environ.get("SACCT_FORMAT") or _PLAIN)]
    rows = [[printable(str(_FIELDS[name][1](job))) for name, _ in table] for job in _select(given)]
    titles = [] if given.has("noheader") else [[name for name, _ in table]]
    if given.has("parsable", "parsable2"):
        delimiter = given.last("delimiter") or "|"
        for row in (*titles, *rows):
            print(delimiter.join(row) + ("" if given.has("parsable2") else delimiter))
        return 0
    rules = [["-" * abs(width) for _, width in table] for _ in titles]
    for row in (*titles, *rules, *rows):
        print("".join(_cell(text, width) for text, (_, width) in zip(row, table, strict=True)))
    return 0


def _select(given: Arguments) -> list[JobJson]:
    """Return the jobs to list. As in Slurm, those are by default the user's own, since midnight."""
    ids, users = given.listed("jobs"), given.users("user", "uid")
    if not ids and given.has("jobs"):
        raise BadInput("--jobs was given no id")
    if not (ids or users or given.has("allusers") or os.geteuid() == 0):
        users = [user_name(os.geteuid())]
    since = read_time(given.last("starttime") or ("1970-01-01" if ids else "today"))
    until = read_time(end) if (end := given.last("endtime")) else float("inf")
    found = jobs.select(
        ids,
        users=users,
        names=given.listed("name"),
        states=fields.read_states(given.listed("state")),
        hosts=given.listed("nodelist"),
        ended_since=since,
    )
    return [
        job
        for job in found
        if moment(job["submitted_at"]) <= until
        and (job["finished_at"] is None or moment(job["finished_at"]) >= since)
    ]


def read_time(text: str) -> float:
    """Read a time like `2027-01-15T09:00`, `09:00`, `01/15`, `today` or `now-2days`."""
    typed, today = text.strip().lower(), time.strftime("%Y-%m-%d")
    typed = {"today": "00:00", "midnight": "00:00", "noon": "12:00"}.get(typed, typed)
    if found := re.fullmatch(_DAY, typed):
        month, day, year, clock = found.groups()
        typed = f"20{year or today[2:4]}-{month}-{day} {clock or '00:00'}"
    try:
        if found := re.fullmatch(r"now(?:([+-])([0-9]{1,9})([a-z]*))?", typed):
            sign, amount, unit = found.groups()
            step = parse_duration(f"{amount}{unit[:1] or 's'}") if int(amount or 0) else 0
            return max(time.time() + (-step if sign == "-" else step), 0)
        iso = typed.upper() if "-" in typed else f"{today} {typed}"
        return min(max(moment(iso), 0), END_OF_TIME)
    except (ValueError, OverflowError):
        raise BadInput(
            f"Invalid time specification: {text[:80]}\nWrite it like 2027-01-15T09:00 or now-2days"
        ) from None


def _column(entry: str) -> tuple[str, int]:
    """Return the name and the width in an entry of --format, like `jobname%30`."""
    found = re.fullmatch(r"\s*(\w+)(?:%(-?[0-9]{1,9}))?\s*", entry)
    typed = found[1].lower() if found else "?"
    matches = [name for name in _FIELDS if name.lower().startswith(typed)]
    if not found or not matches:
        raise messages.unsupported(f"the field {entry[:80]}", "`sacct -e` lists the fields")
    name = next((name for name in matches if name.lower() == typed), matches[0])
    width = int(found[2] or 0) or _FIELDS[name][0]
    return name, max(min(width, MAX_WIDTH), -MAX_WIDTH)


def _cell(text: str, width: int) -> str:
    if len(text) > abs(width):
        text = f"{text[: abs(width) - 1]}+"
    return (text.rjust(width) if width > 0 else text.ljust(-width)) + " "
