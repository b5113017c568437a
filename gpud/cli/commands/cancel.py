"""This is `gpud cancel`."""

from typing import Annotated

from gpud.cli import options
from gpud.cli.output import changed_jobs, console
from gpud.client import is_final
from gpud.model.formats.documents import JobJson
from gpud.presentation import job_text


def cancel(
    ids: options.Ids = None,
    everything: options.AllOwn = False,
    name: Annotated[
        str | None,
        options.option("--name", "NAME", "Cancel only jobs with this name. * matches any text."),
    ] = None,
    waiting: Annotated[
        bool, options.option("--waiting", None, "Cancel only jobs that have not started.")
    ] = False,
    user: Annotated[
        str | None,
        options.option("--user", "NAME", "Cancel this user's jobs and bookings. For admins."),
    ] = None,
    note: Annotated[
        str | None,
        options.option("--note", "TEXT", "Say why. Only the owner and admins can read it."),
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Cancel jobs or reservations.

    A running job is sent SIGTERM, or its own --signal, and is given some time (the grace period) to
    save its work before it is killed. A paused job first waits for its borrower to end. Jobs that
    were submitted with --after a cancelled job are cancelled too. Without ids, --name and --waiting
    choose among all of your own jobs, or those of --user.

    \b
    Examples:
      gpud cancel 12 20-29
      gpud cancel --waiting 41-80
      gpud cancel --name 'ablation-*'
      gpud cancel --all
      sudo gpud cancel --user ann --note 'they fill /scratch'
    """
    is_filtered = name is not None or user is not None or waiting
    which = options.ids_or_all("cancel", ids, everything or (is_filtered and not ids))
    jobs = console.connect().cancel(which, name=name, waiting=waiting, user=user, note=note)
    if as_json:
        console.print_json(jobs)
    if not jobs:
        console.say(
            "No job matches, so none was cancelled."
            if is_filtered
            else "You have nothing to cancel."
        )
    changed_jobs.report("cancel", jobs, _outcome)


def _outcome(job: JobJson) -> str | None:
    if is_final(job):
        return "Cancelled" if job["state"] == "cancelled" else "Already ended"
    if (loan := job.get("loan")) and loan["then_stops"]:
        if loan["phase"] == "resuming":
            return "Resuming so that it can save its work, and then stopping"
        until = job_text.clock(loan["until"])
        return f"Waiting for the borrower to end, by {until}, and then resuming and stopping"
    if not job["remote"] or job["state"] == "stopping":
        return "Stopping"
    return f"Waiting for {job['host']} to cancel" if job["cancel_asked"] else None
