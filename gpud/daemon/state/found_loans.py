"""At the start, a job can be paused although its record does not say so, as after a restore."""

from collections.abc import Callable, Mapping

from gpud.model.jobs import lifecycle
from gpud.model.jobs.grant import overcommitted_devices
from gpud.model.jobs.job import Job, Kind
from gpud.model.jobs.loan import Loan, Method, Phase
from gpud.model.usage.usage import Boot
from gpud.runner.pausing import PauseState


def corrected(
    active: Mapping[int, Job], pause_of: Callable[[Job], PauseState], boot: Boot, now: float
) -> list[Job]:
    """Return the jobs whose records must change, so that each lender is resumed in the end."""
    over = overcommitted_devices({job.id: job.grants_in_use for job in active.values()})
    changed = []
    for job in active.values():
        if job.kind is not Kind.JOB or len(job.grants) != 1 or job.grants[0].partial:
            continue
        found = pause_of(job)
        beside = [other for other in active.values() if other.is_beside(job)]
        borrower = max(beside, key=_started_at, default=None)
        has_lent = borrower and _started_at(job) < _started_at(borrower)
        conflicts = has_lent and job.grants[0].device.uuid in over
        after = job
        if conflicts or not (found.running or job.loan):
            since = now if found.paused_at is None else min(boot.at + found.paused_at, now)
            loan = _loan(
                job, borrower if conflicts else None, job.loan.since if job.loan else since
            )
            after = lifecycle.lend(job, loan, loan.since)
        if found.number > job.lending.pauses or after is not job:
            # The supervisor knows each pause by its number, so a number must not be used again.
            changed.append(lifecycle.count_pauses(after, max(found.number, job.lending.pauses)))
    return changed


def _loan(job: Job, borrower: Job | None, since: float) -> Loan:
    """Return a loan that leaves the borrower its grant, and the lender all the rest."""
    if borrower is None:
        return Loan(Method.FREEZE, 0, since, since, job.id, job.user, Phase.RESUMING)
    (own,) = job.grants
    left = own.memory - sum(g.memory for g in borrower.grants if g.device.uuid == own.device.uuid)
    method = Method.FREEZE if left > 0 else Method.MOVE
    until = borrower.deadline or since
    return Loan(method, max(left, 0), since, until, borrower.id, borrower.user, Phase.LENT, since)


def _started_at(job: Job) -> float:
    return job.attempt.started_at if job.attempt else 0
