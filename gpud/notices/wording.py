"""What a job's owner is told."""

from gpud.model.action import Overdrawn, Warn
from gpud.model.job import Change, Job, Kind
from gpud.model.quantities import count, format_duration, format_size
from gpud.model.sweep import FAIL_FAST

# Endings that the owner neither asked for nor could foresee.
_SURPRISES = ("idle", "booking_missed", "over_gpu_mem")


def idle_warning(job: Job, warning: Warn) -> str:
    verb = "release" if job.kind is Kind.RESERVATION else "cancel"
    text = (
        f"{_title(job)} has left its cards idle for {format_duration(warning.idle_for)}, "
        "and a job is waiting for them."
    )
    if warning.ends_in is None:
        return f"{text} If it is stuck or done, `gpud {verb} {job.id}` frees them."
    return f"{text} It will be ended in {format_duration(warning.ends_in)} unless it uses them."


def overdraft_warning(job: Job, warning: Overdrawn) -> str:
    return (
        f"{_title(job)} uses {format_size(warning.used)} of a shared card, and has "
        f"{format_size(job.grants[0].memory)}. It will be stopped if that endangers a neighbour. "
        f"Next time, {warning.advice}."
    )


def news(change: Change) -> str | None:
    job = change.after
    reason = job.ending.reason if job.ending and change.before.ending is None else None
    if reason is not None and reason.code in _SURPRISES:
        return f"{_title(job)} was ended: {reason.text}."
    if job.sweep and job.held_by == FAIL_FAST and change.before.held_by is None:
        ids = f"{job.sweep.first}-{job.sweep.last}"
        failures = count(job.sweep.fail_fast or 0, "failure")
        return f"The rest of sweep {ids} is held after {failures}: `gpud unhold {ids}` goes on."
    return None


def _title(job: Job) -> str:
    return f"{job.kind.capitalize()} {job.id}" + ("" if job.name == job.kind else f" ({job.name})")
