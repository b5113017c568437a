"""These functions write what people are told about a loan."""

from gpud.model.formats.quantities import format_duration
from gpud.model.formats.times import format_when
from gpud.model.jobs.job import Change, Job
from gpud.model.jobs.loan import Phase


def log_line(change: Change) -> str | None:
    """Return the line for a lender's log, if its card has a new borrower or it has resumed."""
    job, before, loan = change.after, change.before.loan, change.after.loan
    if loan and loan.phase is Phase.LENT:
        if before and (before.phase, before.borrower) == (Phase.LENT, loan.borrower):
            return None
        return (
            f"job {job.id} is paused. Job {loan.borrower} of {loan.borrower_user} has its card, "
            f"until {format_when(loan.until)} at the latest."
        )
    if before is None or loan is not None or not job.state.in_progress:
        return None
    at = job.lending.resumed_at or before.since
    seconds = round(at - before.since)
    if before.lent_at is None and not seconds:
        return None  # The pause was refused.
    return (
        f"job {job.id} continues, after a pause of {format_duration(seconds)} ({format_when(at)})."
    )


def failure(job: Job, detail: str | None) -> str:
    """Return the clause that says which call to the driver failed."""
    return f"the driver failed in a pause of job {job.id}" + (f": {detail}" if detail else "")


def failure_for_owner(job: Job, clause: str) -> str:
    return (
        f"{clause[0].upper()}{clause[1:]}. This is a fault of the box, and the admin has been "
        f"told. If `gpud show {job.id}` says that the job runs on, it will not be paused again."
    )


def failure_for_admin(clause: str) -> str:
    return f"No more jobs are moved out until `gpud selftest --pause` passes, because {clause}."


def no_room(job: Job, why: str) -> str:
    return (
        f"Job {job.id} of {job.user} stays paused, because {why}. It continues as soon as there "
        f"is room on {job.grants[0].device.describe()}. `gpud status` shows what is using it."
    )
