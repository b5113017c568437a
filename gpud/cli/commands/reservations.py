"""These verbs make, use and end reservations."""

import os
import shlex
from time import time as now
from typing import Annotated

import typer

from gpud.cli import options
from gpud.cli.launch.request_flags import RequestFlags
from gpud.cli.output import console, submit_result
from gpud.client import Client
from gpud.model.errors import BadInput
from gpud.model.formats.json import Json
from gpud.model.formats.times import parse_when
from gpud.presentation import job_text, window_text

_BOOKING_NOTES = {
    "booking_firm": "Before it starts, a job gets its cards only if it is sure to leave in time.",
    "booking_tentative": "It may begin late, if a job with no time limit is still on its cards.",
}


def reserve(
    resources: RequestFlags,
    start: Annotated[
        str | None, options.option("--start", "WHEN", 'Book them for later, like "tomorrow 9:00".')
    ] = None,
    name: options.Name = None,
    notify: options.Notify = False,
    dry_run: options.DryRun = False,
) -> None:
    """Reserve cards for a length of time, and print the id.

    A reservation waits in the queue like a job. It counts toward your usage even while you leave
    the cards idle. With --start it is a booking, which begins at that time instead.

    \b
    Examples:
      id=$(gpud reserve --gpus 2 --time 4h)
      eval "$(gpud env --wait $id)"      use the cards in this shell
      gpud submit --in $id python a.py   or queue jobs on them
      gpud reserve --gpus 4 --start "tomorrow 9:00" --time 6h
      gpud reserve --card 1 --time 8h    keep the card that your process is on
    """
    request = resources.to_request()
    if request.time_limit is None:
        raise BadInput("a reservation needs a length: add --time, as in --time 4h")
    begins = options.parsed("--start", lambda text: parse_when(text, now()), start)
    client = console.connect()
    job = client.reserve(request, start=begins, name=name, notify=notify, dry_run=dry_run)
    if dry_run:
        submit_result.print_dry_run(job)
        _say_cost(client, job)
    else:
        submit_result.print_queued(job)
        if note := _BOOKING_NOTES.get(job["reason_code"]):
            console.say(note)
        _say_cost(client, job)
        command = f'eval "$(gpud env --wait {job["id"]})"'
        console.say(f"To wait for its cards and use them in this shell, run: {command}")
    console.note_simulation(client)


def _say_cost(client: Client, job: Json) -> None:
    if job["reason_code"] != "booking_firm" or not (start := job["estimated_start"]):
        return
    if cost := window_text.booking_cost(client.status(), job["request"]["gpus"], start):
        console.say(f"{cost} If you can, book nearer the time.")


def env(
    reservation: options.Id,
    wait: Annotated[bool, typer.Option("--wait", help="Wait until the cards are yours.")] = False,
    as_json: options.AsJson = False,
) -> None:
    """Print the lines that make a shell use a reservation's cards.

    \b
    Example:
      eval "$(gpud env --wait 12)"
    """
    client, job_id = console.connect(), options.one_id(reservation)
    if wait:
        job = client.show(job_id)
        if job["state"] == "pending":
            console.say(job_text.progress(job))
        client.wait(job_id, until="started")
    variables = client.env(job_id)
    if as_json:
        console.print_json(variables)
    else:
        form = "setenv {} {};" if os.environ.get("SHELL", "").endswith("csh") else "export {}={}"
        print("\n".join(form.format(name, shlex.quote(value)) for name, value in variables.items()))
    console.note_simulation(client)


def release(reservation: options.Id) -> None:
    """End a reservation and the jobs that run in it.

    \b
    Example:
      gpud release 12
    """
    job = console.connect().release(options.one_id(reservation))
    released = job["state"] == "succeeded"
    console.say(f"{job_text.title(job)} is released." if released else job_text.progress(job))
