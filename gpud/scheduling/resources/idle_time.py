"""A job's idle time is how long its cards have done no work while it ran."""

from gpud.model.jobs.grant import Grant
from gpud.model.jobs.job import Job
from gpud.model.planning.snapshot import Role, Snapshot

# For this long after a job has resumed, its card can still show the work of its borrower.
_READINGS_LAG = 5.0


def idle_time(snapshot: Snapshot, job: Job, now: float) -> float:
    """Return how long a running job's cards have been idle, leaving out its pauses."""
    seen = min(_idle_for(snapshot, job, grant) for grant in job.grants)
    resumed_at = job.lending.resumed_at
    if resumed_at is not None and seen >= now - resumed_at - _READINGS_LAG:
        seen = job.lending.idle_for + now - resumed_at
    return min(seen, job.running_time(now))


def _idle_for(snapshot: Snapshot, job: Job, grant: Grant) -> float:
    """Return how long a grant has been idle. For a share, only its owner's processes count."""
    theirs = [
        use.process.idle_for or 0
        for use in snapshot.uses
        if grant.partial
        and use.device.uuid == grant.device.uuid
        and (use.process.job_id == job.id or use.process.uid == job.uid)
        and use.role in (Role.JOB, Role.HOLDER)
    ]
    return max(snapshot.idle.get(grant.device.uuid, 0), min(theirs, default=0))
