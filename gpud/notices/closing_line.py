"""A job's log gets a last line if it was gpud or a signal that ended the job."""

from gpud.model.formats.times import format_when
from gpud.model.jobs import lifecycle
from gpud.model.jobs.endings import ENDING_PHRASES
from gpud.model.jobs.job import Change
from gpud.model.jobs.outcome import Outcome

# In these cases the job's program never ran.
_NEVER_RAN = ("not_launched", "cannot_start", "cannot_execute")


def closing_line(change: Change, outcome: Outcome) -> str | None:
    """Return the line for the attempt that this change ends, or None if it exited by itself."""
    job, by_itself = change.after, outcome.cause is None and outcome.signal is None
    if outcome.cause in _NEVER_RAN:
        return None
    before = change.before
    if by_itself and not before.requeue_asked and not lifecycle.reached_limit(before, outcome):
        return None
    reason = job.ending.reason if job.state.final and job.ending else job.setback
    verb = ENDING_PHRASES.get(job.state, "stopped, and is queued again")
    line = f"job {job.id} {verb}" + (f": {reason.text}" if reason else "")
    if reason and reason.code == "cancelled":
        line = f"job {job.id} was {reason.text}"
    return f"{line} ({format_when(outcome.ended_at)})."
