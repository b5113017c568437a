"""This is `scontrol`, with the subcommands that scripts and launchers use."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from gpud.cli.slurm import fields, jobs, messages, nodes
from gpud.cli.slurm.arguments import Arguments, items
from gpud.cli.slurm.squeue import MIN_JOB_AGE
from gpud.model.errors import BadInput, NotFound, Refused
from gpud.model.formats.quantities import MAX_IDS
from gpud.model.formats.text import printable

if TYPE_CHECKING:
    from gpud.model.formats.documents import JobJson

_USAGE = """scontrol [-o] show job [ID] | node [HOST] | partition | config | hostnames [HOSTS]
       scontrol hold | release | requeue ID...
       scontrol update JobId=ID [TimeLimit=TIME] [JobName=NAME] [ArrayTaskThrottle=N]
       scontrol ping"""
_OPTIONS = "oneliner,o details,d all,a hide quiet,Q help,h"
_NULL = "(null)"


def main(words: list[str]) -> int:
    given = Arguments(words, _USAGE, _OPTIONS)
    verb, *rest = given.words or ["help"]
    match verb.lower():
        case "help":
            messages.show_usage(_USAGE)
        case "show" if rest:
            subject, _, name = rest[0].partition("=")
            _show(subject.lower(), items(name, *rest[1:]), one_line=given.has("oneliner"))
        case "hold" | "uhold":
            jobs.client().hold(_named(rest))
        case "release":
            jobs.client().unhold(_named(rest))
        case "requeue":
            _requeue(_named(rest))
        case "update":
            _update(rest)
        case "ping":
            print(f"Slurmctld(primary) at {printable(jobs.client().status()['host'])} is UP")
        case _:
            raise messages.unsupported(f"`scontrol {verb[:80]}`", "see `scontrol --help`")
    return 0


def _named(words: list[str]) -> list[JobJson]:
    """Return the jobs with these ids, and refuse if one is not on record."""
    ids = items(*(word.lower().removeprefix("jobid=").removeprefix("job=") for word in words))
    if not ids:
        raise BadInput("No job identification provided")
    found = jobs.by_ids(ids, to_change=True)
    for word, named in found.items():
        if not named:
            raise NotFound(f"Invalid job id specified for job {word}")
    return jobs.distinct(found.values())


def _requeue(named: list[JobJson]) -> None:
    """Requeue the jobs that are running. If none is, the daemon says why of the first."""
    running = [job for job in named if fields.state(job) == "RUNNING"]
    # The caller's own job goes last, because its stop ends this process too.
    running.sort(key=lambda job: str(job["id"]) == os.environ.get("GPUD_JOB_ID"))
    for job in running or named[:1]:
        if (job.get("slurm") or {}).get("requeue") is False:
            raise Refused(f"job {fields.job_id(job)} was submitted with --no-requeue")
        # Several tasks may ask, and the first has then done it for them all.
        if not (job["state"] == "pending" and job.get("requeues")):
            jobs.client().requeue(job)


def _update(words: list[str]) -> None:
    wanted = {name.lower(): value for name, _, value in (word.partition("=") for word in words)}
    named = _named([wanted.pop("jobid", "") or wanted.pop("job", "")])
    unfinished = [job for job in named if job["finished_at"] is None] or named
    changes: dict[str, Any] = {}
    for name, value in wanted.items():
        if name in ("jobname", "name"):
            changes["name"] = value
        elif name == "arraytaskthrottle" and re.fullmatch("[0-9]{1,9}", value):
            changes["at_once"] = int(value)
        elif name == "timelimit" and not value.startswith(("+", "-")):
            from gpud.cli.launch.slurm import values

            changes["time_limit"] = values.time(value)
        else:
            raise messages.unsupported(f"updating {name}={value}"[:100], "see `gpud edit --help`")
    jobs.client().edit(unfinished, **changes)


def _show(subject: str, names: list[str], *, one_line: bool) -> None:
    if subject in ("hostname", "hostnames"):
        listed = names or items(os.environ.get("SLURM_JOB_NODELIST", ""))
        if not listed or any("[" in name for name in listed):
            raise BadInput("give the names of hosts, with commas between them and no ranges")
        print(*map(printable, listed), sep="\n")
    elif subject in ("conf", "config"):
        _show_config()
    elif subject in ("job", "jobs", "jobid"):
        found = _named(names) if names else jobs.select([])
        _print_records(map(_job_lines, found), one_line=one_line)
        if not found:
            print("No jobs in the system")
    elif subject in ("node", "nodes"):
        known = {node.name: node for node in nodes.of_lab()}
        if unknown := [name for name in names if name not in known]:
            raise NotFound(f"Node {unknown[0]} not found")
        _print_records((_node_lines(known[name]) for name in names or known), one_line=one_line)
    elif subject in ("part", "partition", "partitions"):
        _print_records([_partition_lines(nodes.of_lab())], one_line=one_line)
    else:
        raise messages.unsupported(f"`scontrol show {subject[:80]}`", "see `scontrol --help`")


def _print_records(records: Iterable[Iterable[str]], *, one_line: bool) -> None:
    for lines in records:
        print(
            (" " if one_line else "\n   ").join(map(printable, lines)),
            end="\n" if one_line else "\n\n",
        )


def _show_config() -> None:
    settings = {
        "ClusterName": fields.PARTITION,
        "GresTypes": "gpu",
        "MaxArraySize": MAX_IDS,
        "MinJobAge": f"{MIN_JOB_AGE} sec",
        "SlurmctldHost[0]": printable(jobs.client().status()["host"]),
    }
    print(time.strftime("Configuration data as of %Y-%m-%dT%H:%M:%S"))
    for name, value in settings.items():
        print(f"{name:23} = {value}")


def _job_lines(job: JobJson) -> Iterator[str]:
    array = ""
    if (array_id := fields.array_id(job)) is not None:
        array = f" ArrayJobId={array_id} ArrayTaskId={fields.array_index(job)}"
        if at_once := (job["sweep"] or {})["at_once"]:
            array += f" ArrayTaskThrottle={at_once}"
    state, reason, node = fields.state(job), fields.reason(job), fields.node(job)
    requeue, batch = (job.get("slurm") or {}).get("requeue") is not False, job["kind"] == "job"
    submitted, cpus, tasks = fields.date(job["submitted_at"]), fields.cpus(job), fields.tasks(job)
    yield f"JobId={job['id']}{array} JobName={job['name']}"
    yield f"UserId={job['user']}({fields.uid(job)})"
    yield f"Priority={job['priority']} Nice=0 Account={_NULL} QOS={_NULL}"
    yield f"JobState={state} Reason={reason} Dependency={fields.dependency(job) or _NULL}"
    yield (
        f"Requeue={requeue and batch:d} Restarts={job['restarts']} BatchFlag={batch:d} Reboot=0 "
        f"ExitCode={fields.exit_code(job)}"
    )
    ran, limit = fields.duration(fields.elapsed(job)), fields.time_limit(job)
    yield f"RunTime={ran} TimeLimit={limit} TimeMin=N/A"
    eligible = fields.date(job.get("earliest_start")) or submitted
    yield f"SubmitTime={submitted} EligibleTime={eligible}"
    start, end = fields.start(job) or "Unknown", fields.end(job) or "Unknown"
    yield f"StartTime={start} EndTime={end} Deadline=N/A"
    yield f"Partition={fields.PARTITION}"
    yield f"NodeList={node}"
    if node:
        yield f"BatchHost={node}"
    yield f"NumNodes=1 NumCPUs={cpus} NumTasks={tasks} CPUs/Task={max(cpus // tasks, 1)}"
    yield f"TRES={fields.tres(job)}"
    yield f"MinCPUsNode={cpus} MinMemoryNode={fields.size(job['request']['mem']) or 0}"
    yield f"Command={fields.command(job) or _NULL}"
    yield f"WorkDir={job['cwd'] or _NULL}"
    if job["log"]:
        yield f"StdErr={job.get('error_log') or job['log']}"
        yield "StdIn=/dev/null"
        yield f"StdOut={job['log']}"
    if fields.gres(job):
        yield f"TresPerNode={fields.gres(job)}"


def _node_lines(node: nodes.Node) -> Iterator[str]:
    yield f"NodeName={node.name}"
    if node.cpus:
        yield f"CPUTot={node.cpus}"
        yield f"RealMemory={node.megabytes} FreeMem={node.free_megabytes}"
    yield f"Gres=gpu:{node.gpus}"
    yield f"NodeAddr={node.name} NodeHostName={node.name}"
    yield f"State={node.state.upper()}"
    yield f"Partitions={fields.PARTITION}"
    yield f"CfgTRES=gres/gpu={node.gpus}"
    yield f"AllocTRES=gres/gpu={node.gpus_used}"
    if node.reason:
        yield f"Reason={node.reason}"


def _partition_lines(members: list[nodes.Node]) -> Iterator[str]:
    yield f"PartitionName={fields.PARTITION}"
    yield "AllocNodes=ALL Default=YES"
    yield "MaxNodes=1 MaxTime=UNLIMITED"
    yield f"Nodes={','.join(node.name for node in members)}"
    yield f"State=UP TotalNodes={len(members)}"
    yield f"TRES=node={len(members)},gres/gpu={sum(node.gpus for node in members)}"
