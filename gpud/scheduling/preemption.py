"""This module says which jobs can be made to leave, in what order, and with which action."""

from collections.abc import Iterator, Mapping, Sequence
from math import inf

from gpud.model.jobs.job import Ending, Job
from gpud.model.jobs.state import State
from gpud.model.planning.action import Stop
from gpud.model.planning.backlog import Backlog
from gpud.model.reason import Reason


def is_possible(backlog: Backlog) -> bool:
    """Return whether an ordinary job or a booking is waiting, since only those preempt."""
    return bool(backlog.bookings) or not all(queue.preemptible for queue in backlog.queues)


def device_order(holder: Job) -> tuple[bool, bool, float]:
    """Return a key that sorts the holders of a device, with the first to leave first.

    Preemptible jobs lead: any that are stopping, and then those with the least work to lose.
    """
    started = holder.attempt.started_at if holder.attempt else 0
    return not holder.preemptible, holder.state is State.RUNNING, -started


def card_order(holders: Sequence[Job]) -> tuple[bool, float]:
    """Return a key that sorts cards whose power can be taken back, with the first to empty first.

    A card whose jobs are all stopping leads, and then the card that became busy last.
    """
    started = min(job.attempt.started_at if job.attempt else inf for job in holders)
    return any(job.ending is None for job in holders), -started


def enough_to_free(excess: float, amounts: Mapping[int, float]) -> Iterator[int]:
    """Yield job ids, newest first, until their CPUs or memory add up to `excess`."""
    for job_id in sorted(amounts, reverse=True):
        if excess > 0:
            yield job_id
            excess -= amounts[job_id]


def preempt(holder: Job, by: Job) -> Stop:
    """Return the action that stops the holder and queues it again."""
    reason = Reason("displaced", f"preempted by {by.kind} {by.id}")
    return Stop(holder.id, Ending(State.PENDING, reason))


def stopping_time(job: Job) -> float:
    """Return how long a stopping job may take to end.

    A job that is preempted, or has its own --grace, may use that time to save a checkpoint. Most
    others end at once.
    """
    preemption = job.options.preemption if job.being_preempted else None
    return (preemption.grace or 0) if preemption else job.options.grace or 0
