"""This is `squeue`, which lists the jobs that are waiting or running."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Hashable
from functools import partial
from typing import TYPE_CHECKING

from gpud.cli.slurm import columns, fields, jobs, messages
from gpud.cli.slurm.arguments import Arguments, items
from gpud.cli.slurm.columns import Column, Field
from gpud.model.formats.quantities import format_ids

if TYPE_CHECKING:
    from gpud.model.formats.documents import JobJson

MIN_JOB_AGE = 3600
"""For this many seconds after its end, --states can still list a job."""
_USAGE = """squeue [--me] [-u USERS] [-j IDS] [-n NAMES] [-t STATES] [-w HOSTS]
              [-o FORMAT | -O FIELDS | -l | --start] [-S ORDER] [-h] [-r]"""
_OPTIONS = (
    "me user,u= users= jobs,j=? job=? name,n= states,t= nodelist,w= format,o= Format,O= long,l "
    "start sort,S= noheader,h array,r array-unique all,a hide noconvert priority,P sibling"
)
_IGNORED = "partition,p= partitions= account,A= accounts= qos,q= licenses,L= reservation,R="
_REFUSED = {"iterate,i=": "use `watch squeue`", "steps,s=?": "it keeps no record of steps"}
_PLAIN = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R"
_LONG = "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R"
_START = "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R"
_NULL = "(null)"


def _place_or_reason(job: JobJson) -> str:
    has_reason = fields.reason(job) != "None"
    return f"({fields.reason(job)})" if has_reason else fields.node(job)


def _time_used(job: JobJson) -> str:
    return fields.duration(fields.elapsed(job), short=True)


def _index(job: JobJson) -> object:
    return "N/A" if fields.array_id(job) is None else fields.array_index(job)


_FIELDS = (
    Field("i", "jobarrayid", "JOBID", fields.job_id),
    Field("A", "jobid", "JOBID", lambda job: job["id"]),
    Field("F", "arrayjobid", "ARRAY_JOB_ID", lambda job: fields.array_id(job) or job["id"]),
    Field("K", "arraytaskid", "ARRAY_TASK_ID", _index),
    Field("P", "partition", "PARTITION", lambda _: fields.PARTITION),
    Field("j", "name", "NAME", lambda job: job["name"]),
    Field("u", "username", "USER", lambda job: job["user"]),
    Field("U", "userid", "UID", fields.uid),
    Field("t", "statecompact", "ST", lambda job: fields.SHORT_STATES[fields.state(job)]),
    Field("T", "state", "STATE", fields.state),
    Field("M", "timeused", "TIME", _time_used, may_be_cut=False),
    Field("l", "timelimit", "TIME_LIMIT", partial(fields.time_limit, short=True), may_be_cut=False),
    Field("L", "timeleft", "TIME_LEFT", fields.time_left, may_be_cut=False),
    Field("V", "submittime", "SUBMIT_TIME", lambda job: fields.date(job["submitted_at"])),
    Field("S", "starttime", "START_TIME", lambda job: fields.start(job) or "N/A"),
    Field("e", "endtime", "END_TIME", lambda job: fields.end(job) or "N/A"),
    Field("D", "numnodes", "NODES", lambda _: 1),
    Field("N", "nodelist", "NODELIST", fields.node),
    Field("B", "batchhost", "EXEC_HOST", lambda job: fields.node(job) or "n/a"),
    Field("r", "reason", "REASON", fields.reason),
    Field("R", "reasonlist", "NODELIST(REASON)", _place_or_reason),
    Field("E", "dependency", "DEPENDENCY", lambda job: fields.dependency(job) or _NULL),
    Field("C", "numcpus", "CPUS", fields.cpus),
    Field("c", "mincpus", "MIN_CPUS", fields.cpus),
    Field("m", "minmemory", "MIN_MEMORY", lambda job: fields.size(job["request"]["mem"]) or 0),
    Field("b", "tres-per-node gres", "TRES_PER_NODE", lambda job: fields.gres(job) or "N/A"),
    Field("", "tres-alloc tres", "TRES_ALLOC", fields.tres),
    Field("", "numtasks", "TASKS", fields.tasks),
    Field("", "restartcnt", "RESTART_COUNT", lambda job: job["restarts"]),
    Field("", "exit_code", "EXIT_CODE", fields.exit_code),
    Field("", "stdout", "STDOUT", lambda job: job["log"] or _NULL),
    Field("", "stderr", "STDERR", lambda job: job.get("error_log") or job["log"] or _NULL),
    Field("o", "command", "COMMAND", lambda job: fields.command(job) or _NULL),
    Field("Z", "workdir", "WORK_DIR", lambda job: job["cwd"] or _NULL),
    Field("Q", "prioritylong", "PRIORITY", lambda job: job["priority"]),
    Field("p", "priority", "PRIORITY", lambda job: job["priority"]),
    Field("y", "nice", "NICE", lambda job: -job["priority"]),
    Field("v", "reservation", "RESERVATION", lambda job: job["reservation"] or _NULL),
    Field("n", "reqnodes", "REQ_NODES", lambda job: job["requested_host"] or ""),
    Field("x", "excnodes", "EXC_NODES", lambda _: ""),
    Field("Y", "schednodes", "SCHEDNODES", lambda _: _NULL),
    Field("a", "account", "ACCOUNT", lambda _: _NULL),
    Field("g", "groupname", "GROUP", lambda _: _NULL),
    Field("q", "qos", "QOS", lambda _: _NULL),
    Field("k", "comment", "COMMENT", lambda _: _NULL),
    Field("f", "feature", "FEATURES", lambda _: _NULL),
)


def main(words: list[str]) -> int:
    given = Arguments(words, _USAGE, _OPTIONS, ignored=_IGNORED, refused=_REFUSED)
    # Slurm takes the value of -j only if it is attached, and else reads the next plain word.
    ids, table = [*given.listed("jobs", "job"), *items(*given.words)], _columns(given)
    states = fields.read_states(given.listed("states") or (["PD"] if given.has("start") else []))
    found = jobs.select(
        ids,
        users=given.users("user", "users"),
        names=given.listed("name"),
        states=states or ("PENDING", "RUNNING", "COMPLETING"),
        hosts=given.listed("nodelist"),
        ended_since=time.time() - MIN_JOB_AGE if states else None,
    )
    if len(ids) == 1 and not found and not jobs.by_ids([re.split("[_.]", ids[0])[0]]).popitem()[1]:
        messages.say("slurm_load_jobs error: Invalid job id specified")
        return 1
    _sort(found, given.listed("sort") or (["S"] if given.has("start") else []))
    # A program that looks for a member of an array must find it, so only a person gets ranges.
    if not given.has("array", "array-unique", "noheader", "format", "Format"):
        found, table = _fold_arrays(found, table)
    if given.has("long") and not given.has("noheader"):
        print(time.ctime())
    columns.print_table(table, found, header=not given.has("noheader"))
    return 0


def _columns(given: Arguments) -> list[Column]:
    if given.has("Format"):
        return columns.by_names(given.listed("Format"), _FIELDS)
    usual = os.environ.get("SQUEUE_FORMAT") or (_START if given.has("start") else _PLAIN)
    return columns.by_letters(
        given.last("format") or (_LONG if given.has("long") else usual), _FIELDS
    )


def _sort(found: list[JobJson], keys: list[str]) -> None:
    """Sort by these letters of --format, and else as Slurm does, with the waiting jobs first."""
    found.sort(key=lambda job: job["state"] not in ("pending", "held"))
    for key in reversed(keys):
        letter = key.lstrip("+-")
        field = columns.by_letters("%A" if letter == "i" else f"%{letter}", _FIELDS)[0].field
        found.sort(key=partial(_sort_key, field), reverse=key.startswith("-"))


def _sort_key(field: Field, job: JobJson) -> tuple[bool, int, str]:
    """Put numbers and lengths of time before words. Of two numbers, the longer is the larger."""
    text = str(field.value(job))
    is_number = text[:1].isdecimal()
    return not is_number, len(text) * is_number, text


def _fold_arrays(found: list[JobJson], table: list[Column]) -> tuple[list[JobJson], list[Column]]:
    """Give the members of an array that wait for one reason a single row, like `12_[3-9%2]`."""
    groups: dict[Hashable, list[JobJson]] = {}
    for job in found:
        folds = fields.array_id(job) is not None and fields.state(job) == "PENDING"
        groups.setdefault(
            (fields.array_id(job), fields.reason(job)) if folds else job["id"], []
        ).append(job)
    members = {group[0]["id"]: group for group in groups.values()}

    def ids(job: JobJson) -> str:
        if len(members[job["id"]]) == 1:
            return fields.job_id(job)
        indices = format_ids(fields.array_index(each) or 0 for each in members[job["id"]])
        at_once = (job["sweep"] or {})["at_once"]
        return f"{fields.array_id(job)}_[{indices}{f'%{at_once}' if at_once else ''}]"

    folded = _FIELDS[0]._replace(value=ids)
    table = [each._replace(field=folded) if each.field is _FIELDS[0] else each for each in table]
    return [group[0] for group in groups.values()], table
