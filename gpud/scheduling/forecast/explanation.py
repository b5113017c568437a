"""An explanation says who is ahead of a waiting job, and which change would start it sooner."""

from collections.abc import Generator, Iterator
from dataclasses import replace
from functools import partial
from math import inf

from gpud.model.formats.quantities import (
    DAY,
    GIB,
    HOUR,
    MAX_DURATION,
    MINUTE,
    format_duration,
    format_size,
)
from gpud.model.jobs.job import Job, Kind
from gpud.model.jobs.state import State
from gpud.model.options import HIGHEST_PRIORITY, Preemption
from gpud.model.planning.action import Basis
from gpud.model.planning.estimates import Alternative, Estimate, Explanation, Holder, Rival
from gpud.model.planning.snapshot import Snapshot
from gpud.model.planning.wait import Shortage
from gpud.scheduling import planner
from gpud.scheduling.fairness import protection
from gpud.scheduling.fairness.ranking import standings
from gpud.scheduling.forecast.forecast import Forecast
from gpud.scheduling.resources.default_memory import with_default
from gpud.scheduling.resources.matching import candidates, suits
from gpud.scheduling.resources.run_times import RunTimes
from gpud.scheduling.resources.slices import all_devices

_LIMITS = (3 * DAY, DAY, 12 * HOUR, 6 * HOUR, 3 * HOUR, HOUR, 30 * MINUTE, 15 * MINUTE, 5 * MINUTE)
_MAX_LONG_LIMITS = 3
_SHARES = (60, 40, 32, 24, 20, 16, 14, *range(12, 0, -1))
# A start that is less than this much sooner is not worth a change.
_SOONER = MINUTE
_DROPPABLE = {"model": "--model", "gpu_mem": "--gpu-mem", "cpus": "--cpus", "mem": "--mem"}


def explain(snapshot: Snapshot, job: Job, now: float) -> Generator[None, None, Explanation]:
    """Return the job's explanation, yielding after every pass of the planner.

    The snapshot must not change meanwhile.
    """
    forecast = Forecast(snapshot, now)
    yield from forecast.work(job)
    shortage = planner.plan(snapshot, now).wait(job).shortage
    alternatives = []
    if job.state is State.PENDING and not job.blocked and job.booking is None:
        start = forecast.start_of(job)
        alternatives = yield from _alternatives(snapshot, job, shortage, start, now)
    by_user = {standing.user: standing for standing in standings(snapshot)}
    competes = partial(_competes, job, _contested(snapshot, job, shortage))
    rivals: dict[tuple[str, Basis], list[Job]] = {}
    for other, action in forecast.order:
        if other.id == job.id:
            break
        if competes(other) and not (other.preemptible and not job.preemptible):
            rivals.setdefault((other.user, action.basis), []).append(other)
    run_times = RunTimes(snapshot, now)
    running = filter(competes, snapshot.active.values())
    holders = (Holder(other, run_times.end(other)) for other in running)
    protected_at = protection.protected_at(snapshot, job) if job.multi_card else None
    return Explanation(
        standing=by_user[job.user],
        holders=sorted(holders, key=lambda holder: holder.end.at),
        rivals=[
            Rival(by_user[user], basis, [j.id for j in own], max(j.request.gpus for j in own))
            for (user, basis), own in rivals.items()
        ],
        rivals_complete=forecast.reached(job),
        protected_at=protected_at,
        protection_put_off=(protected_at or 0) > job.queued_at + snapshot.policy.protect_after,
        alternatives=alternatives,
    )


def _contested(snapshot: Snapshot, job: Job, shortage: Shortage) -> set[str]:
    """Return the cards on which any holder is in the job's way, whatever slice it holds."""
    if shortage is Shortage.POWER:
        return {card.uuid for card in snapshot.cards}
    groups = candidates(all_devices(snapshot), job.request)
    return {device.card_uuid for group in groups for device in group if device.on_demand}


def _competes(job: Job, contested: set[str], other: Job) -> bool:
    """Return whether the other job holds, or will hold, a device that this job could use."""
    inside = job.parent is not None
    return (
        job.request.gpus > 0
        and other.parent == job.parent
        and any(
            g.device.card_uuid in contested or suits(g.device, job.request, reserved=inside)
            for g in other.grants
        )
    )


def _alternatives(
    snapshot: Snapshot, job: Job, shortage: Shortage, unchanged: Estimate | None, now: float
) -> Generator[None, None, list[Alternative]]:
    """Return the least change of each kind that starts the job now, or else that helps it."""
    found = []
    booked = shortage is Shortage.BOOKING
    for changes in _changes(snapshot, job, now):
        best = None
        for words, changed in changes:
            supposed = _supposing(snapshot, changed, now)
            yield
            if job.id in planner.plan(supposed, now).starting:
                best = Alternative(words, None)
                break
            # Short of a start now, a --time helps only by ending before a booking.
            if best is None and (booked or changed.request.time_limit == job.request.time_limit):
                forecast = Forecast(supposed, now)
                yield from forecast.work(changed)
                start = forecast.start_of(changed)
                if start and (unchanged is None or start.at + _SOONER <= unchanged.at):
                    best = Alternative(words, start)
        found += [best] if best else []
    return found


def _supposing(snapshot: Snapshot, changed: Job, now: float) -> Snapshot:
    """Return the snapshot with the changed job submitted anew, losing the time that it waited."""
    backlog = snapshot.backlog.copy()
    backlog.remove(changed.id)
    backlog.add(replace(changed, queued_at=changed.options.not_before(now)))
    return replace(snapshot, backlog=backlog, unconfirmed=())


def _long_limits(snapshot: Snapshot, now: float) -> list[float]:
    """Return the time limits, in whole days, that end just before a far booking or window."""
    starts = [job.booking.start for job in snapshot.backlog.bookings.values() if job.booking]
    starts += [snapshot.window.start] if snapshot.window else []
    limits = {(start - now - HOUR) // DAY * DAY for start in starts}
    return sorted(limit for limit in limits if limit > max(_LIMITS))[:_MAX_LONG_LIMITS]


def _changes(snapshot: Snapshot, job: Job, now: float) -> Iterator[list[tuple[str, Job]]]:
    """Yield a list for each kind of change to the job, from the least change to the greatest."""
    request, options = job.request, job.options
    parent = snapshot.active.get(job.parent or 0)

    def asking(**fields: object) -> Job:
        new = replace(request.as_asked, **fields)  # type: ignore[arg-type]
        return with_default(snapshot, replace(job, request=new), parent)

    fewer = {request.gpus - 1, *(2**power for power in range(7))}
    yield [
        (f"with --gpus {n}", asking(gpus=n))
        for n in sorted(fewer, reverse=True)
        if 0 < n < request.gpus
    ]
    for name, flag in _DROPPABLE.items():
        if getattr(request.as_asked, name) and not (name == "gpu_mem" and request.shared):
            yield [(f"without {flag}", asking(**{name: None}))]
    whole = request.gpus == 1 and not (request.mig or request.shared)
    if request.shared and request.gpu_mem:
        less = [size * GIB for size in _SHARES if size * GIB < request.gpu_mem]
        yield [(f"with --gpu-mem {format_size(size)}", asking(gpu_mem=size)) for size in less]
    elif request.gpu_mem and not (request.mig or options.pausable):
        yield [("with --shared", asking(shared=True))]
    if whole and job.parent is None and not options.pausable:
        able = (device for device in all_devices(snapshot) if suits(device, request))
        full_size = sorted({device.profile for device in able if device.profile})
        yield [(f"with --mig {profile}", asking(mig=profile)) for profile in full_size]
    if request.cards:
        yield [("without --card", asking(cards=()))]
    if options.service:
        return
    most = snapshot.policy.quota(job.user).max_time or MAX_DURATION
    limits = {*_long_limits(snapshot, now), *_LIMITS, snapshot.policy.quick.max_time}
    allowed = sorted((time for time in limits if (options.warn or 0) < time <= most), reverse=True)
    shorter = (time for time in allowed if time < (request.time_limit or inf))
    yield [(f"with --time {format_duration(time)}", asking(time_limit=time)) for time in shorter]
    if job.kind is not Kind.JOB or (job.sweep and job.sweep.at_once):
        return
    if options.priority < HIGHEST_PRIORITY:
        higher = replace(options, priority=options.priority + 1)
        yield [(f"with --priority {higher.priority}", replace(job, options=higher))]
    if job.parent is None and request.gpus and not (job.preemptible or options.pausable):
        preemptible = replace(options, preemption=Preemption())
        yield [("with --preemptible", replace(job, options=preemptible))]
