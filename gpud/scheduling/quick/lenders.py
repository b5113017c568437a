"""These functions say whether a pausable job could lend its card, and what it is charged."""

from collections.abc import Callable, Iterator
from math import inf

from gpud.model.cards.card import Card
from gpud.model.formats.quantities import GIB, MINUTE, format_size
from gpud.model.jobs.job import Job
from gpud.model.jobs.loan import MARGIN, Method
from gpud.model.jobs.state import State
from gpud.model.planning.action import SetRate
from gpud.model.planning.snapshot import Role, Snapshot

# A job that leaves less than this to a borrower is of no use as a frozen lender.
_USEFUL_ROOM = 2 * GIB
_Question = Callable[[Job], str | None]


def why_not_lending(snapshot: Snapshot, job: Job, why_promised: _Question) -> str | None:
    """Return why a running pausable job could not lend its card, as the end of "because ..."."""
    if why := why_not_paused(snapshot, job) or why_promised(job):
        return why
    if (unmoved := why_not_moved(snapshot, job)) is None:
        return None
    if room_beside(snapshot, job) >= _USEFUL_ROOM:
        return None
    return f"a quick job would not fit beside it, and it cannot be moved out: {unmoved}"


def why_not_paused(snapshot: Snapshot, job: Job) -> str | None:
    """Return what forbids any loan of the job's card."""
    if not snapshot.policy.quick.lend:
        return "lending is turned off on this box"
    if snapshot.policy.quick.max_pause <= snapshot.policy.kill_grace:
        return "this box's `max_pause` leaves no time beside a borrower's grace period"
    if not job.options.pausable:
        return "it is not pausable"
    if why := snapshot.pausing.unpausable.get(job.id):
        return why
    card = _card_of(snapshot, job)
    if card is None or card.mig_mode:
        return "it does not have a whole card"
    if card.out_of_service:
        return "its card is out of service"
    if job.lending.borrowed or any(other.loan for other in holders_beside(snapshot, job)):
        return "its own card is borrowed"
    others = (use for use in snapshot.uses if use.role in (Role.HOLDER, Role.OUTSIDE))
    if any(use.device.uuid == card.uuid for use in others):
        return "a process that is not part of it uses its card"
    return None


def why_not_moved(snapshot: Snapshot, job: Job) -> str | None:
    """Return what forbids moving the job's card memory to the host."""
    pausing = snapshot.pausing
    if job.grants[0].device.uuid not in pausing.movable_cards:
        return "`gpud selftest --pause` has not passed for its card"
    if why := pausing.unmovable.get(job.id):
        return why
    memory = memory_in_use(snapshot, job)
    if memory > spare_host_memory(snapshot):
        return f"the box has too little free memory for its {format_size(memory)}"
    return None


def memory_in_use(snapshot: Snapshot, job: Job) -> int:
    """Return the memory in use on the job's card. If that is not known, it is all of it."""
    device = job.grants[0].device
    return snapshot.pausing.memory_used.get(device.uuid, device.memory)


def room_beside(snapshot: Snapshot, job: Job) -> int:
    """Return the largest share that fits on the job's card while the job is frozen."""
    card = _card_of(snapshot, job)
    if card is None or card.exclusive or card.uses_host_memory:
        return 0
    frozen = job.loan.memory if job.loan and job.loan.method is Method.FREEZE else 0
    used = max(memory_in_use(snapshot, job), frozen)
    return max(job.grants[0].device.memory - card.memory_reserved - used - MARGIN, 0)


def spare_host_memory(snapshot: Snapshot) -> int:
    """Return the host memory that moved-out jobs may take. The rest is left for their borrowers."""
    return snapshot.pausing.available_memory - max(snapshot.box.memory // 10, MARGIN)


def holders_beside(snapshot: Snapshot, job: Job) -> Iterator[Job]:
    """Yield the other jobs that hold any of this job's devices, such as its lender or borrower."""
    return filter(job.is_beside, snapshot.active.values())


def rested_at(snapshot: Snapshot, job: Job) -> float:
    """Return when a job has run for long enough since its last pause to lend again."""
    resumed_at = job.lending.resumed_at
    return -inf if resumed_at is None else resumed_at + snapshot.policy.quick.rest


def ends_of_rests(snapshot: Snapshot, now: float) -> Iterator[float]:
    """Yield the times at which the jobs that are resting may lend again."""
    return (at for job in snapshot.active.values() if (at := rested_at(snapshot, job)) > now)


def rate_changes(snapshot: Snapshot, now: float, why_promised: _Question) -> Iterator[SetRate]:
    """Yield the changes that give the discount to exactly the jobs that could lend."""
    for job in snapshot.active.values():
        lending = job.lending
        if job.state is State.RUNNING and (job.options.pausable or lending.rate != 1):
            why_not = why_not_lending(snapshot, job, why_promised)
            rate = 1.0 if why_not else snapshot.policy.quick.charge
            if rate > lending.rate or (rate < lending.rate and _has_settled(job, now)):
                yield SetRate(job.id, rate)


def _has_settled(job: Job, now: float) -> bool:
    """Return whether the job's rate may fall again.

    Each change is written to disk, and a job's memory can pass the limit at every poll. A job that
    has only just started waits less than the usual minute.
    """
    assert job.attempt is not None
    changed_at = job.lending.charged_until or job.attempt.started_at
    return now - changed_at >= min(changed_at - job.attempt.started_at, MINUTE)


def _card_of(snapshot: Snapshot, job: Job) -> Card | None:
    uuid = job.grants[0].device.uuid
    return next((card for card in snapshot.cards if card.uuid == uuid), None)
