"""This is `gpud wait`."""

import contextlib
import os
import sys
import time
from collections.abc import Iterator
from typing import Annotated

import typer

from gpud.cli import options
from gpud.cli.flags import Flag
from gpud.cli.launch import snapshot
from gpud.cli.output import console, failure_text, job_lists
from gpud.cli.output.job_exit import status_of
from gpud.client import Client, failures
from gpud.model.errors import GpudError
from gpud.model.formats.documents import JobJson
from gpud.model.formats.quantities import format_jobs, to_ranges
from gpud.model.jobs.state import State
from gpud.presentation import job_text

_FINAL = [state for state in State if state.final]
_BATCH = 200
# For this long after a job's end, the daemon may still be writing the last line of its log.
_CLOSING_LINE = 5.0


def wait(
    ids: options.Ids = None,
    everything: Annotated[
        bool, Flag("--all", help="Wait for all of your jobs that have not ended yet.")
    ] = False,
    as_json: options.AsJson = False,
) -> None:
    """Wait for jobs to end.

    This command exits with the job's exit status. With several jobs, it uses the status of the
    first one that did not succeed. If a job fails, it shows the error and says what to try.
    With --all, the finished jobs of a sweep that is still going count too, and services do not.

    \b
    Examples:
      gpud wait 12 && python plot.py
      gpud wait 12-61
      gpud wait --all
    """
    client = console.connect()
    if (wanted := options.ids_or_all("wait", ids, everything)) is None:
        wanted = _own_jobs(client)
    else:
        # Ids only grow, so this refuses a range that runs past the last job before any waiting.
        client.show(max(wanted))
    jobs = failures.explain(client, [_reported(job) for job in _as_they_end(client, wanted)])
    for job in {job_text.ids(job): job for job in jobs}.values():
        if stray := snapshot.stray_output(job):
            console.say(stray)
    if any(job["failure"] for job in jobs):
        lines = failure_text.of_one(jobs[0]) if len(jobs) == 1 else failure_text.summary(jobs)
        sys.stderr.writelines(f"{line}\n" for line in lines)
    if as_json:
        console.print_json(jobs)
    raise typer.Exit(next(filter(None, map(status_of, jobs)), 0))


def _own_jobs(client: Client) -> list[int]:
    """Return the user's unfinished batch jobs, with the rest of their sweeps.

    A job that waits for the others is left out, as it would wait for itself.
    """
    caller = os.environ.get("GPUD_JOB_ID")
    jobs = [job for job in client.queue(mine=True) if job["kind"] == "job"]
    if services := [job["id"] for job in jobs if job["service"]]:
        console.say(f"Not waiting for {format_jobs(to_ranges(services))}: a service never ends.")
    jobs = [job for job in jobs if not job["service"] and str(job["id"]) != caller]
    if not jobs:
        console.say("You have no job to wait for.")
        return []
    console.say(f"Waiting for {format_jobs(to_ranges(job['id'] for job in jobs))}.")
    if held := [job["id"] for job in jobs if job["state"] == "held"]:
        console.say(f"Without `gpud unhold`, {format_jobs(to_ranges(held))} will not start.")
    # The exit status must not depend on whether a sweep's failures came before this command.
    ranges = {(job["sweep"]["first"], job["sweep"]["last"]) for job in jobs if job["sweep"]}
    ended = (
        job
        for first, last in ranges
        for job in job_lists.among(client, range(first, last + 1), states=_FINAL)
    )
    return sorted({job["id"] for job in (*jobs, *ended)})


def _as_they_end(client: Client, ids: list[int]) -> Iterator[JobJson]:
    """Yield each job in turn once it has ended. Jobs that ended earlier are fetched together."""
    for at in range(0, len(ids), _BATCH):
        batch, ended = ids[at : at + _BATCH], {}
        # Only `Client.wait` outlasts a long restart of the daemon, and it reports any other error.
        with contextlib.suppress(GpudError):
            ended = _ended_with_complete_logs(client, batch) if len(ids) > 1 else {}
        yield from (ended.get(job_id) or client.wait(job_id) for job_id in batch)


def _ended_with_complete_logs(client: Client, ids: list[int]) -> dict[int, JobJson]:
    """Return those of the jobs that have ended, and to whose logs gpud will add nothing."""
    found, before = {}, time.time() - _CLOSING_LINE
    for job in job_lists.among(client, ids, states=_FINAL):
        job.pop("reruns", None)  # The answer to a wait has no such field.
        if job["started_at"] is None or job_text.moment(job["finished_at"] or "") < before:
            found[job["id"]] = job
    return found


def _reported(job: JobJson) -> JobJson:
    if job["state"] != "succeeded":
        console.say(job_text.progress(job))
    if warning := job_text.unused_cards(job):
        console.say(warning)
    return job
