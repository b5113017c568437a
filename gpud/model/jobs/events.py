"""A job's events say who did what to it. They are part of its record, and are stored with it."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace

from gpud.model.formats.text import printable
from gpud.model.jobs.event_kinds import MAX_EVENTS
from gpud.model.jobs.job import Change, Job, JobEvent

MAX_DETAIL = 200


def new(kind: str, at: float, by: str, detail: str | None = None) -> JobEvent:
    """Return an event whose text is short and safe to show, even if another box sent it."""
    return JobEvent(
        kind, at, printable(by[:100]), printable(detail[:MAX_DETAIL]) if detail else None
    )


def of(job: Job) -> tuple[JobEvent, ...]:
    """Return the job's events, oldest first. The submit is not stored, as the job has its facts."""
    return JobEvent("submit", job.submitted_at, job.user), *job.events


def recorded(event: JobEvent, before: Job, after: Job) -> Job:
    """Return `after` with the event added, unless nothing changed, as when a request is retried."""
    if after is before or after == before:
        return before
    return replace(after, events=(*after.events, event)[-MAX_EVENTS:])


def recording(event: JobEvent, change: Callable[[Job], Job]) -> Callable[[Job], Job]:
    """Return the same change, which also adds the event to each job that it changes."""
    return lambda job: recorded(event, job, change(job))


def new_in(changes: Iterable[Change]) -> list[tuple[JobEvent, list[Job]]]:
    """Return each event that the changes added, once for each owner, with that owner's jobs."""
    found: defaultdict[tuple[JobEvent, str], list[Job]] = defaultdict(list)
    for change in changes:
        if (job := change.after).events is not (earlier := change.before.events):
            for event in job.events:
                if event not in earlier:
                    found[event, job.user].append(job)
    return [(event, jobs) for (event, _), jobs in found.items()]
