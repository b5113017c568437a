"""This module tells the user what was queued, or what would happen in a dry run."""

import contextlib
import os
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from gpud.cli.output import console
from gpud.client import Client
from gpud.model.errors import GpudError
from gpud.model.formats.quantities import count, format_duration, format_size
from gpud.presentation import job_text

if TYPE_CHECKING:
    from gpud.model.formats.documents import DryRunJson, JobJson, OutlookJson


def print_queued(job: "JobJson") -> None:
    """Print the id of a new job, and say when it starts. For a sweep, `job` is its first job."""
    console.print_id(job)
    if (sweep := job["sweep"]) and sweep["last"] > sweep["first"]:
        console.say(
            f"Queued {count(sweep['last'] - sweep['first'] + 1, 'job')}: {job_text.ids(job)}."
        )
    warn_of_changed_request(job)
    console.say(job_text.progress(job))
    window = job.get("window")
    comes_first = ("booked", "maintenance") if window and not window["begun"] else ("booked",)
    if job["reason_code"] in comes_first and job["kind"] == "job" and not job.get("quick_hint"):
        console.say(f"To see whether a --time would start it sooner, run `gpud why {job['id']}`.")


def print_dry_run(answer: "DryRunJson", commands: Sequence[str] = ()) -> None:
    """Say what would be queued, and when it would start. `commands` are those of the first jobs."""
    is_sweep = answer["jobs"] > 1
    if commands:
        console.say(f"This would be {count(answer['jobs'], 'job')}:")
        for command in commands:
            console.say(f"  {command}")
        if more := answer["jobs"] - len(commands):
            console.say(f"  and {more:,} more")
    warn_of_changed_request(answer)
    console.say(_describe_start("The first" if is_sweep else "It", answer))
    if is_sweep and (last := answer["estimated_last_start"]):
        console.say(f"The last should start {job_text.when(last, uncertain=True)}.")
    console.say("Nothing was queued.")


def warn_of_default_time(answer: "OutlookJson", requested: float | None) -> None:
    if requested is None and (limit := answer["request"]["time_limit"]):
        console.say(f"It has no --time, so it gets the admin's limit of {format_duration(limit)}.")


def warn_of_changed_request(answer: "OutlookJson") -> None:
    """Warn of maintenance, of a slice in place of a card, and of limits that are not enforced."""
    if window := answer.get("window"):
        from gpud.presentation import window_text

        console.say(window_text.describe(window))
    if profile := answer.get("slice_for_card"):
        console.say(
            f"Every suitable card is in MIG mode, so the job gets a full-size {profile} slice."
        )
    if mem := answer.get("default_mem"):
        console.say(f"It has no --mem, so it gets the admin's default of {format_size(mem)}.")
    if flags := [f"--{name}" for name in answer.get("not_enforced", ())]:
        console.say(
            f"{' and '.join(flags)} cannot be enforced on this box: the queue counts what you "
            "asked for, but the job can use more."
        )


def warn_of_unused_reservation(client: Client, job: "JobJson") -> None:
    """Warn if this shell has a reservation from `gpud env`, and the job was not given --in."""
    own = os.environ.get("GPUD_JOB_ID", "")
    if job["reservation"] is None and job["request"]["gpus"] and re.fullmatch("[0-9]{1,15}", own):
        with contextlib.suppress(GpudError):
            held = client.show(int(own))
            if (held["kind"], held["state"]) == ("reservation", "running"):
                console.say(f"This job does not use reservation {own}. To use it, add --in {own}.")


def _describe_start(subject: str, answer: "DryRunJson") -> str:
    if answer["reason"] is None:
        return f"{subject} would start now."
    if answer["reason_code"] == "after_failed":
        return f"{subject} would be cancelled: {answer['reason']}."
    if answer["reason_code"] in ("booking_firm", "booking_tentative"):
        return f"{subject} would be {answer['reason']}."
    start = job_text.expected_start(answer)
    hint = answer.get("quick_hint")
    facts = (
        start and f"It should start {start}.",
        job_text.room_elsewhere(answer),
        hint and f"It would start now with {hint['flags']}.",
    )
    return " ".join(filter(None, (f"{subject} would be queued: {answer['reason']}.", *facts)))
