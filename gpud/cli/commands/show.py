"""This is `gpud show`."""

import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from gpud.cli import options
from gpud.cli.launch import original_command, snapshot
from gpud.cli.output import console, failure_text, job_lists, job_loans, job_usage
from gpud.cli.output.table import wrap
from gpud.client import failures
from gpud.model.errors import BadInput
from gpud.model.formats.json import Json
from gpud.model.formats.quantities import format_ids
from gpud.model.formats.text import printable
from gpud.model.jobs.event_kinds import MAX_EVENTS, past_tense
from gpud.presentation import job_terms, job_text

if TYPE_CHECKING:
    from gpud.model.formats.documents import JobJson

_INDENT = 13
# Other lines are not broken, because people copy commands and paths from them.
_PROSE = (
    *("reason", "error", "advice", "restarts", "warning"),
    *("asked for", "signals", "requeue", "lending", "pauses", "events", ""),
)


def show(
    ids: options.Ids = None,
    before_join: options.BeforeJoin = False,
    as_json: options.AsJson = False,
) -> None:
    """Show the details of a job, or how several jobs did.

    For a job that failed, this shows the error from its log and says what to try. For several
    jobs, it counts them, and lists those that did not succeed, with equal errors together. `last`
    stands for your latest submit, here and wherever else gpud takes an id.

    \b
    Examples:
      gpud show last
      gpud show 41-80
      gpud show 12 --json | jq -r .state
    """
    if not ids:
        raise BadInput("name the jobs to show, as in `gpud show 12`, `41-80` or `last`")
    client, wanted = console.connect(), options.job_ids(ids, before_join=before_join)
    if options.names_one_job(ids, wanted):
        [job] = failures.explain(client, [client.show(wanted[0], before_join=before_join)])
        if as_json:
            console.print_json(job)
        else:
            _print_details(job)
    else:
        jobs = job_lists.on_record(client, wanted, fold=not as_json, before_join=before_join)
        jobs = failures.explain(client, jobs)
        if as_json:
            console.print_json(jobs)
        else:
            print(*failure_text.summary(jobs), sep="\n")
    console.note_simulation(client)


def _print_details(job: "JobJson") -> None:
    print(console.paint(printable(f"{job_text.title(job)}: {job['name']}"), "bold"))
    for label, value in _facts(job):
        if value:
            colour = job_text.STATE_COLOURS.get(value) if label == "state" else None
            is_prose = label in _PROSE and sys.stdout.isatty()
            lines = wrap(value, _INDENT) if is_prose else [console.paint(printable(value), colour)]
            print(f"  {label:<10}", f"\n{'':{_INDENT}}".join(lines))


def _facts(job: "JobJson") -> Iterator[tuple[str, str | None]]:
    """Yield the label and value of each line. A line with no value is left out."""
    yield "state", job["state"]
    yield "reason", job_text.reason(job)
    yield from failure_text.facts(job)
    yield "room", job_text.room_elsewhere(job)
    yield "host", (job["host"] or "any") if job["remote"] and not job["gpus"] else None
    if job["restarts"]:
        yield "restarts", f"{job['restarts']} (last reason: {job['restart_reason']})"
    yield "sweep", _sweep(job)
    yield "rerun of", str(job.get("rerun_of") or "")
    yield "rerun as", format_ids(job.get("reruns", ()))
    yield "user", job["user"]
    yield "command", original_command.as_typed(job["command"]) if job["command"] else None
    yield "program", ", with ".join(job.get("programs") or ())
    yield "directory", job["cwd"]
    yield "code", _code(job["code"]) if job["code"] else None
    yield from job_terms.facts(job)
    yield "given", f"{job_text.cards(job)} on {job['host']}" if job["gpus"] else None
    yield from job_loans.facts(job)
    yield "warning", job_text.unused_cards(job)
    yield "output", snapshot.stray_output(job)
    if port := job["port"]:
        tunnel = f"ssh -L {port}:localhost:{port} {job['user']}@{job['host']}"
        yield "port", f"$GPUD_PORT is {port}. To reach it, run: {tunnel}"
    yield "submitted", _time(job["submitted_at"])
    yield "booked for", _time(job["booked_start"])
    yield "starts", job_text.expected_start(job)
    yield "started", _time(job["started_at"])
    yield "finished", _time(job["finished_at"])
    yield "ends by", None if job["finished_at"] else _time(job["deadline"])
    attempt = f" in attempt {job['restarts'] + 1}" if job["restarts"] else ""
    yield "run time", job["started_at"] and job_text.elapsed(job) + attempt
    yield from job_usage.facts(job)
    yield "exit code", None if job["exit_code"] is None else str(job["exit_code"])
    yield "log", job["log"]
    yield "errors", job.get("error_log")
    for number, line in enumerate(_events(job.get("events", []))):
        yield "" if number else "events", line


def _events(events: list[Json]) -> Iterator[str]:
    for event in events:
        detail = f": {event['detail']}" if event["detail"] else ""
        yield f"{_time(event['at'])} {past_tense(event['kind'])} by {event['by']}{detail}"
    if len(events) > MAX_EVENTS:
        yield f"gpud keeps the last {MAX_EVENTS} changes. The daemon's log has any earlier ones."


def _code(code: Json) -> str:
    edits = " with uncommitted edits" if code["dirty"] else ""
    warning = ". WARNING: it changed before the job started" if code["changed"] else ""
    return f"commit {code['commit'][:12]}{edits}{warning}"


def _sweep(job: "JobJson") -> str | None:
    facts = [job_text.ids(job)] if job["sweep"] else []
    if job["task"]:
        values = {"task": job["task"]["index"]} | (job["task"]["values"] or {})
        facts += [f"{name}={value}" for name, value in values.items()]
    return ", ".join(facts)


def _time(stamp: str | None) -> str | None:
    return stamp and time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(job_text.moment(stamp)))
