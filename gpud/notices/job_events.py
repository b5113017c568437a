"""These functions put a job's event into words, for the daemon's log and for the job's owner."""

from collections.abc import Callable, Sequence
from typing import Any

from gpud.model.edits import Edit
from gpud.model.formats.quantities import (
    format_duration,
    format_ids,
    format_jobs,
    format_ranges,
    format_size,
    to_ranges,
)
from gpud.model.formats.text import printable
from gpud.model.formats.times import format_when
from gpud.model.jobs.event_kinds import past_tense
from gpud.model.jobs.events import MAX_DETAIL
from gpud.model.jobs.job import Job, JobEvent

_MAX_IDS_TEXT = 500
_FLAGS = {"time_limit": "time", "cards": "card"}
_FORMATS: dict[str, Callable[[Any], str]] = {
    "time_limit": format_duration,
    "gpu_mem": format_size,
    "mem": format_size,
    "cards": format_ids,
    "after": format_ranges,
    "after_any": format_ranges,
    "start": format_when,
}


def log_line(event: JobEvent, jobs: Sequence[Job]) -> str:
    """Return one line for all the jobs of one owner, however many they are."""
    owner = "" if event.by == jobs[0].user else f" of {jobs[0].user}"
    detail = f": {event.detail[:MAX_DETAIL]}" if event.detail else ""
    return printable(f"{event.by} {past_tense(event.kind)} {describe_ids(jobs)}{owner}{detail}")


def note_to_owner(event: JobEvent, jobs: Sequence[Job]) -> str | None:
    """Return the notice for jobs that someone else has cancelled with a note."""
    if event.kind != "cancel" or not event.detail or event.by == jobs[0].user:
        return None
    return printable(f"{event.by} cancelled your {describe_ids(jobs)}: {event.detail[:MAX_DETAIL]}")


def describe_edit(edit: Edit) -> str:
    """Return the new values, much as they are given to `gpud edit`."""
    names = ("name", "priority", "after", "after_any", "start", "at_once", "pausable")
    given = {name: value for name in names if (value := getattr(edit, name)) is not None}
    return " ".join(_flag(name, value) for name, value in {**edit.request, **given}.items())


def _flag(name: str, value: object) -> str:
    flag = _FLAGS.get(name, name.replace("_", "-"))
    if isinstance(value, bool):
        return f"--{flag}" if value else f"--no-{flag}"
    is_removed = not value and name not in ("gpus", "priority")
    return f"--{flag} {'none' if is_removed else _FORMATS.get(name, str)(value)}"


def describe_ids(jobs: Sequence[Job]) -> str:
    """Return the ids of the jobs as a text that stays short, however many they are."""
    if len(jobs) == 1:
        return f"{jobs[0].kind} {jobs[0].id}"
    text = format_jobs(to_ranges(job.id for job in jobs))
    if len(text) <= _MAX_IDS_TEXT:
        return text
    return f"{text[:_MAX_IDS_TEXT].rpartition(',')[0]} and more, {len(jobs):,} in all"
