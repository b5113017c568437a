"""This is `gpud logs`. It reads the log file itself, with the user's own permissions."""

import contextlib
import os
import re
import stat
import sys
import time
from typing import Annotated, BinaryIO

import typer

from gpud.cli import options
from gpud.cli.output import console, job_lists
from gpud.cli.output.job_exit import status_of
from gpud.client import Client, is_final
from gpud.client.failures import BAD_STATES
from gpud.client.failures.error_lines import ESCAPE_CODES
from gpud.client.failures.log_tails import error_file, is_same_here
from gpud.model.errors import BadInput, Forbidden, Refused, StorageError, Unreachable
from gpud.model.formats.documents import JobJson
from gpud.model.formats.json import Json
from gpud.model.formats.quantities import MIB, format_ids
from gpud.model.formats.text import from_wire, printable
from gpud.model.jobs.naming import ssh_line
from gpud.presentation import job_text
from gpud.system import locations
from gpud.system.cut_logs import LogReader

_CHUNK = 1 << 16
_MAX_JSON_TEXT = MIB
_POLL_INTERVAL = 0.2
# On a shared disk, a new log may take this long to become visible on another box.
_SHARED_DISK_LAG = 3.0
_CONTROLS = rb"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]|\xc2[\x80-\x9f]|\xc2$"


def logs(
    ids: options.Ids = None,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Keep printing until the job ends.")
    ] = False,
    lines: Annotated[
        int | None,
        typer.Option("--lines", "-n", metavar="N", min=0, help="Print the last N lines."),
    ] = None,
    failed: Annotated[
        bool, typer.Option("--failed", help="Only the jobs that failed, timed out or were lost.")
    ] = False,
    before_join: options.BeforeJoin = False,
    as_json: options.AsJson = False,
) -> None:
    """Print a job's output.

    With --follow, this command exits with the job's exit status. With several jobs, each log comes
    under a line that names its job. The --error file of a Slurm script follows the log.

    \b
    Examples:
      gpud logs 12 -n 20
      gpud logs -f last
      gpud logs --failed 41-80 -n 5
    """
    if not ids:
        raise BadInput("name the job whose output to print, as in `gpud logs 12` or `last`")
    if follow and (failed or as_json):
        raise BadInput("--follow prints one job's plain output: remove --failed and --json")
    client = console.connect()
    try:
        wanted = options.job_ids(ids, before_join=before_join)
        if follow and len(wanted) > 1:
            raise BadInput(f"--follow takes one job, and those are {format_ids(wanted)}")
        if len(wanted) == 1:
            jobs = [client.show(wanted[0], before_join=before_join)]
        else:
            jobs = job_lists.on_record(client, wanted, fold=False, before_join=before_join)
    except Unreachable as error:
        folder = f"{locations.user_state(os.environ, '~')}/logs/*/"
        raise Unreachable(
            f"{error}\nRunning jobs continue, and write their logs in {folder}"
        ) from None
    if len(wanted) == 1 and not failed and not as_json:
        _print_one(client, jobs[0], lines, follow=follow)
        return
    jobs = [job for job in jobs if job["kind"] == "job" and (job["started_at"] or job["restarts"])]
    jobs = [job for job in jobs if not failed or job["state"] in BAD_STATES]
    if not jobs:
        console.say(f"None of those jobs has {'failed' if failed else 'a log yet'}.")
    if as_json:
        console.print_json([_as_json(job, lines) for job in jobs])
    else:
        _print_many(jobs, lines)


def _print_many(jobs: list[JobJson], lines: int | None) -> None:
    """Print each log under a heading. One that cannot be read does not keep the others back."""
    for job in jobs:
        values = f" ({job_text.task_values(job)})" if job["task"] else ""
        state = job_text.ending(job) if is_final(job) else f"is {job['state']}"
        heading = printable(f"==> {job_text.title(job)}{values} {state} <==")
        print("\n" * (job is not jobs[0]) + console.paint(heading, "bold"), flush=True)
        _print_whole(job, lines)
        if errors := error_file(job):
            print(console.paint(printable(f"--> {errors['log']} <--"), "bold"), flush=True)
            _print_whole(errors, lines)


def _print_whole(job: JobJson, lines: int | None) -> None:
    try:
        with _require(job, lines) as log:
            _go_to_tail(log, lines)
            # One log's escape codes must not hide or recolour the next.
            if _copy(log, as_text=sys.stdout.isatty()) not in (b"", b"\n"):
                print()
    except Refused as refusal:
        console.error(str(refusal))


def _as_json(job: JobJson, lines: int | None) -> Json:
    found = {"id": job["id"], "state": job["state"], "task": job["task"], "log": job["log"]}
    found |= _text(job, lines) | {"error_log": None, "error_text": None}
    if errors := error_file(job):
        more = _text(errors, lines)
        found |= {"error_log": errors["log"], "error_text": more["text"]}
        found |= {name: found[name] or more[name] for name in ("truncated", "unread")}
    return found


def _text(job: JobJson, lines: int | None) -> Json:
    try:
        with _require(job, lines) as log:
            start = _go_to_tail(log, lines)
            cut_at = log.seek(max(start, log.seek(0, os.SEEK_END) - _MAX_JSON_TEXT))
            text = log.read(_MAX_JSON_TEXT).decode(errors="replace")
    except Refused as refusal:
        return {"text": None, "truncated": False, "unread": str(refusal)}
    return {"text": text, "truncated": cut_at > start, "unread": None}


def _require(job: JobJson, lines: int | None) -> LogReader:
    """Open the job's log, or raise Refused with the reason why it cannot be read."""
    _check_has_log(job)
    if (log := _open(job)) is not None:
        return log
    if job["remote"]:
        raise _on_another_box(job, lines, follow=False)
    raise Refused(f"there is no log at {job['log']}")


def _on_another_box(job: JobJson, lines: int | None, *, follow: bool) -> Refused:
    flags = ["-f"] * follow + ([] if lines is None else ["-n", lines])
    return Refused(
        f"job {job['id']}'s log is on {job['host']}, at {job['log']}\n"
        f"To read it, run: {ssh_line(job['host'] or '', 'logs', *flags, job['id'])}"
    )


def _check_has_log(job: JobJson) -> None:
    if job["kind"] != "job":
        what = "a `gpud run`" if job["kind"] == "run" else f"a {job['kind']}"
        raise Refused(f"{job['id']} is {what}, and only a submitted job has a log")
    if job["log"] is None:
        raise Forbidden(f"job {job['id']} belongs to {job['user']}, and its log is private")


def _print_one(client: Client, job: JobJson, lines: int | None, *, follow: bool) -> None:
    _check_has_log(job)
    if waiting := job["state"] in ("pending", "held"):
        console.say(job_text.progress(job))
    while (log := _open(job)) is None and _may_yet_appear(job, follow=follow):
        job = _poll(client, job)
    if log is None and job["remote"] and job["started_at"]:
        raise _on_another_box(job, lines, follow=follow)
    if log is None and not waiting:
        _explain_absence(job, follow=follow)
    if log is not None:
        with log:
            if not follow and not os.fstat(log.fileno()).st_size and not error_file(job):
                console.say(f"The log is empty. {job_text.progress(job)}")
            job = _print(log, client, job, lines, follow=follow)
    if follow:
        if job["state"] != "succeeded":
            console.say(job_text.progress(job))
        raise typer.Exit(status_of(job))


def _go_to_tail(log: LogReader, lines: int | None) -> int:
    return log.seek(log.first if lines is None else tail_offset(log, lines, log.first))


def tail_offset(log: BinaryIO, lines: int, first: int = 0) -> int:
    """Return the offset at which the last lines begin. A progress bar's CR also ends a line."""
    end = position = log.seek(0, os.SEEK_END)
    following = b""
    while position > first and lines > 0:
        size = min(_CHUNK, position - first)
        position = log.seek(position - size)
        # With the next chunk's first byte, a CRLF that straddles the two is seen as one ending.
        chunk = log.read(size) + following
        if b"\n" in chunk or b"\r" in chunk:
            for ending in reversed([found.end() for found in re.finditer(rb"\r\n?|\n", chunk)]):
                if ending <= size and position + ending < end and (lines := lines - 1) == 0:
                    return position + ending
        following = chunk[:1]
    return position


def _poll(client: Client, job: JobJson) -> JobJson:
    try:
        job = client.wait(job["id"], timeout=_POLL_INTERVAL)
    except StorageError:
        if not client.cut_off:
            raise
    return job


def _may_yet_appear(job: JobJson, *, follow: bool) -> bool:
    if job["remote"] and job["started_at"] and not is_final(job):
        return abs(time.time() - job_text.moment(job["started_at"])) < _SHARED_DISK_LAG
    return follow and not is_final(job)


def _open(job: JobJson) -> LogReader | None:
    path = job["log"] or ""
    # Without shared homes, the file at the path of an --output may be a different one here.
    if not is_same_here(job):
        return None
    try:
        # Without O_NONBLOCK, opening a FIFO would wait for a writer.
        descriptor = os.open(from_wire(path), os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    except FileNotFoundError:
        return None
    except OSError as error:
        if job["remote"]:
            return None
        raise Refused(f"cannot read {path}: {error.strerror}") from None
    found = os.fstat(descriptor)
    if stat.S_ISREG(found.st_mode) and os.path.samestat(found, os.fstat(sys.stdout.fileno())):
        raise Refused(f"{path} cannot be printed into itself: send the output to another file")
    if not stat.S_ISREG(found.st_mode) and not os.path.samestat(found, os.stat(os.devnull)):
        raise Refused(f"the output goes to {path}, which is not a file")
    return LogReader(descriptor)


def _explain_absence(job: JobJson, *, follow: bool) -> None:
    if not is_final(job):
        console.say(f"{job_text.title(job)} has written nothing yet.")
    elif not follow:
        raise Refused(f"there is no log at {job['log']}\n{job_text.progress(job)}")


def _print(
    log: LogReader, client: Client, job: JobJson, lines: int | None, *, follow: bool
) -> JobJson:
    # An admin's terminal must not obey escape codes that someone else wrote.
    foreign = sys.stdout.isatty() and job["user"] != client.status()["you"]
    files = [log]
    _go_to_tail(log, lines)
    with contextlib.ExitStack() as stack:
        while True:
            _copy(log, as_text=foreign)
            # A job opens its error file a moment after its log.
            if len(files) == 1 and (errors := error_file(job)) and (opened := _open(errors)):
                files.append(stack.enter_context(opened))
                _go_to_tail(opened, lines)
                if not follow and os.fstat(opened.fileno()).st_size:
                    console.say(f"Its errors, from {errors['log']}:")
            for file in files[1:]:
                _copy(file, as_text=foreign)
            if not follow or is_final(job):
                return job
            job = _poll(client, job)
            for file in files:
                file.restart_if_emptied()


def _copy(log: LogReader, *, as_text: bool) -> bytes:
    """Print the rest of the log, and return its last byte. `as_text` removes escape codes."""
    last = b""
    while data := log.read(_CHUNK):
        last = data[-1:]
        if as_text:
            data = re.sub(_CONTROLS, b"?", re.sub(ESCAPE_CODES.encode(), b"", data))
        sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()
    return last
