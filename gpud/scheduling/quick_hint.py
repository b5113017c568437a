"""A waiting job may be able to start now, if it says that it is short or needs little memory."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from gpud.model.formats.quantities import GIB, MINUTE
from gpud.model.jobs.job import Job, Kind
from gpud.model.jobs.state import State
from gpud.model.planning.snapshot import Snapshot
from gpud.scheduling import planner
from gpud.scheduling.quick import lenders

_SHORTER_LIMITS = (30 * MINUTE, 10 * MINUTE)


class Hint(NamedTuple):
    """Gives the flags with which a job would start now. None is for one that need not change."""

    time_limit: float | None
    gpu_mem: int | None
    """The most that it could ask for with --shared --gpu-mem."""


def quick_hint(snapshot: Snapshot, job: Job, now: float) -> Hint | None:
    """Return the least change that would give a waiting job a kept or a lent card now."""
    pausable = [other for other in snapshot.active.values() if other.options.pausable]
    if not pausable and not snapshot.policy.quick.cards:
        return None
    if job.state is not State.PENDING or job.blocked or job.options.service:
        return None
    if job.kind is Kind.RESERVATION or not job.request.gpus or job.id not in snapshot.backlog.jobs:
        return None
    backlog = snapshot.backlog.copy()
    supposed = replace(snapshot, backlog=backlog, unconfirmed=())

    def starts_now(hint: Hint) -> bool:
        backlog.remove(job.id)
        backlog.add(_following(job, hint, now))
        return job.id in planner.plan(supposed, now).starting

    hints = [
        h for h in _hints(snapshot, job, pausable) if _is_valid(snapshot, _following(job, h, now))
    ]
    # Most jobs cannot be helped at all, which the greatest change shows in one pass.
    if not hints or not starts_now(hints[-1]):
        return None
    least = next(filter(starts_now, hints))
    return least if any(least) else None


def _hints(snapshot: Snapshot, job: Job, pausable: list[Job]) -> Iterator[Hint]:
    """Yield the changes that are worth trying, from no change at all to the greatest."""
    request, quota = job.request, snapshot.policy.quota(job.user)
    most = min(snapshot.policy.quick.max_time, quota.max_time or snapshot.policy.quick.max_time)
    present = request.time_limit or most + 1
    limits: list[float | None] = [None if present <= most else most]
    limits += (limit for limit in _SHORTER_LIMITS if limit < min(most, present))
    rooms = {lenders.room_beside(snapshot, lender) // GIB * GIB for lender in pausable}
    if request.gpu_mem and not request.shared:
        rooms = {min(room, request.gpu_mem) for room in rooms}
    smaller = (room for room in rooms if not request.shared or room < (request.gpu_mem or 0))
    shares = [] if request.mig else sorted(filter(None, smaller), reverse=True)
    for gpu_mem in (None, *shares):
        yield from (Hint(limit, gpu_mem) for limit in limits)


def _following(job: Job, hint: Hint, now: float) -> Job:
    """Return the job as `gpud edit` would leave it. A change of memory begins its wait again."""
    request = replace(job.request, time_limit=hint.time_limit or job.request.time_limit)
    if hint.gpu_mem is None:
        return replace(job, request=request)
    return replace(job, request=replace(request, shared=True, gpu_mem=hint.gpu_mem), queued_at=now)


def _is_valid(snapshot: Snapshot, job: Job) -> bool:
    """Return whether the changed job is quick, and its request suits its other options."""
    warns_in_time = (job.options.warn or 0) < (job.request.time_limit or 0)
    can_share = not (job.options.pausable and job.request.shared)
    return snapshot.policy.quick.is_quick(job) and warns_in_time and can_share
