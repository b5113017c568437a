"""A booking or a longer reservation is accepted here, or refused with the next free time."""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil, inf

from gpud.model.errors import OverLimit, Refused
from gpud.model.formats.quantities import MINUTE, count, format_duration
from gpud.model.formats.times import format_when
from gpud.model.jobs.job import Booking, Job
from gpud.model.planning.snapshot import Snapshot
from gpud.scheduling.bookings.calendar import Calendar
from gpud.scheduling.bookings.power import BookedPower
from gpud.scheduling.bookings.timetable import Slot, can_fit, clusters
from gpud.scheduling.fairness.protection import protected_at
from gpud.scheduling.quick.kept import kept_cards, without_kept
from gpud.scheduling.resources.maintenance import check_booking
from gpud.scheduling.resources.matching import candidates, suits
from gpud.scheduling.resources.power import Power
from gpud.scheduling.resources.run_times import RunTimes
from gpud.scheduling.resources.slices import all_devices, as_planned

# Typing 14:00 a moment after it means now.
_MAX_LATENESS = 2 * MINUTE
_NEWEST_ID = 2**62
# Every pass must fit all the bookings.
_MAX_BOOKINGS = 100


def book(snapshot: Snapshot, draft: Job, now: float) -> Job:
    """Return the booking with its pool of devices, preferring a pool where it is firm."""
    assert draft.booking is not None
    _check_limits(snapshot, draft, draft.booking.start, now)
    run_times = RunTimes(snapshot, now)
    calendar = Calendar.of(snapshot, run_times, now)
    power = BookedPower(snapshot, Power(snapshot, run_times))
    groups = candidates(all_devices(as_planned(snapshot)), draft.request)
    groups = without_kept(snapshot, groups, draft.request.gpus, kept_cards(snapshot)) or groups
    pools = [tuple(dict.fromkeys(device.booked_as for device in group)) for group in groups]

    def with_cards(start: float) -> list[Slot]:
        jobs = (replace(draft, id=_NEWEST_ID, booking=Booking(start, pool)) for pool in pools)
        slots = (Slot.of(job, now) for job in jobs)
        return [slot for slot in slots if _fits(calendar, slot)]

    def options(start: float) -> list[Slot]:
        return [slot for slot in with_cards(start) if power.can_supply(slot, calendar.slots)]

    if found := options(max(draft.booking.start, now)):
        firm = (slot for slot in found if slot.job.id in _with(calendar, slot).firm)
        booked = replace(draft, booking=next(firm, found[0]).job.booking)
        check_booking(snapshot, booked, now)
        return booked
    ends = {*(slot.end for slot in calendar.slots), *calendar.free_at.values()} - {inf}
    later = sorted({ceil(end / MINUTE) * MINUTE for end in ends if end > draft.booking.start})
    next_start = next(filter(options, later), None)
    advice = "No later time can be promised either. Leave out --start to wait in the queue"
    if next_start is not None:
        advice = f'The next free time is --start "{format_when(next_start)}"'
    cause = "too many cards are booked or in use"
    if with_cards(draft.booking.start):
        cause = "other bookings need too much of the power budget"
    raise Refused(f"{draft.request.describe()} cannot be booked then: {cause}\n{advice}")


def check_extension(snapshot: Snapshot, longer: Job, now: float) -> None:
    """Refuse a longer job, reservation or booking if it would harm a booking or a protected job."""
    run_times = RunTimes(snapshot, now)
    calendar = Calendar.of(snapshot, run_times, now)
    power = BookedPower(snapshot, Power(snapshot, run_times))
    others = [slot for slot in calendar.slots if slot.job.id != longer.id]
    if longer.booking is not None:
        _check_size(snapshot, longer)
    if longer.attempt is not None:
        check_protected(snapshot, longer, since=longer.attempt.started_at)
        held = {grant.device.uuid for grant in longer.grants}
        devices = [device for device in all_devices(snapshot) if device.uuid in held]
        end = run_times.latest_end(longer)
        after = calendar.taken(devices, end, longer)
        short_of_power = power.endangered(others, devices, end, 0)
    elif longer.booking is not None:
        slot = Slot.of(longer, now)
        after = Calendar([*others, slot], calendar.free_at)
        short_of_power = None if power.can_supply(slot, others) else slot
    else:
        return
    if harmed := _harmed(calendar, after) or ([short_of_power] if short_of_power else []):
        slot = min([s for s in harmed if s.job.id != longer.id] or harmed, key=lambda s: s.start)
        if slot.job.id == longer.id:
            raise Refused(f"booking {longer.id} cannot be that long: other bookings come after it")
        raise Refused(
            f"the extra time would overlap {slot.job.user}'s booking {slot.job.id}, "
            f"which begins at {format_when(slot.start)}"
        )


def check_protected(snapshot: Snapshot, holder: Job, since: float) -> None:
    """Refuse to extend a holder whose cards are wanted by a job that was protected by then."""
    for queue in snapshot.backlog.queues.values():
        job = next(iter(queue.values()))
        if (
            job.multi_card
            and job.user != holder.user
            and protected_at(snapshot, job) <= since
            and any(suits(grant.device, job.request) for grant in holder.grants)
        ):
            raise Refused(f"its cards are promised to job {job.id} next")


def _fits(calendar: Calendar, slot: Slot) -> bool:
    """Return whether a new booking can hope for its cards without harming another."""
    near = next(run for run in clusters([*calendar.slots, slot]) if slot in run)
    before = Calendar((other for other in near if other is not slot), calendar.free_at)
    after = _with(before, slot)
    hoped = _optimistic(after)
    beside = _optimistic(before).firm.values()
    return can_fit([*beside, slot], hoped.free_at) and not _harmed(before, after)


def _with(calendar: Calendar, slot: Slot) -> Calendar:
    return Calendar([*calendar.slots, slot], calendar.free_at)


def _optimistic(calendar: Calendar) -> Calendar:
    """Return the calendar as if all jobs with no limit ended in time and all cards were fixed."""
    known = {uuid: at for uuid, at in calendar.free_at.items() if at != inf}
    return Calendar(calendar.slots, {uuid: 0 for s in calendar.slots for uuid in s.pool} | known)


def _harmed(before: Calendar, after: Calendar) -> Sequence[Slot]:
    """Return the bookings that were firm and no longer are, or were possible and no longer are."""
    lost = (
        before.firm.keys() - after.firm | _optimistic(before).firm.keys() - _optimistic(after).firm
    )
    return [slot for slot in before.slots if slot.job.id in lost]


def _check_limits(snapshot: Snapshot, draft: Job, start: float, now: float) -> None:
    limits = snapshot.policy.bookings
    ahead = (*snapshot.backlog.bookings.values(), *snapshot.lasting_elsewhere)
    own = [job for job in ahead if job.user == draft.user and job.booking and job.state.waiting]
    if limits.per_user == 0:
        raise Refused("this box does not take bookings: leave out --start to wait in the queue")
    if start < now - _MAX_LATENESS:
        raise Refused(f"--start {format_when(start)} is in the past")
    if start > now + limits.horizon:
        raise OverLimit(
            f"a booking can begin at most {format_duration(limits.horizon)} from now: "
            "choose an earlier --start, or ask an admin to raise [bookings] horizon"
        )
    if len(own) >= limits.per_user:
        raise OverLimit(
            f"you have {count(len(own), 'booking')} waiting to begin, which is the limit: "
            "end one with `gpud release`, or ask an admin to raise [bookings] per_user"
        )
    if len(snapshot.backlog.bookings) >= _MAX_BOOKINGS:
        raise OverLimit(f"this box already has {_MAX_BOOKINGS} bookings, which is the limit")
    _check_size(snapshot, draft)


def _check_size(snapshot: Snapshot, booking: Job) -> None:
    """Check a booking's length and the caps, since it begins whatever else its owner then holds."""
    policy, limits = snapshot.policy, snapshot.policy.bookings
    if (booking.request.time_limit or 0) > limits.max_time:
        raise OverLimit(
            f"a booking can last {format_duration(limits.max_time)} at most: "
            "book a shorter time, or ask an admin to raise [bookings] max_time"
        )
    quota = policy.quota(booking.user)
    booked = (
        *snapshot.backlog.bookings.values(),
        *snapshot.active.values(),
        *snapshot.lasting_elsewhere,
    )
    others = [job for job in booked if job.booking is not None and job.id != booking.id]
    own = [job for job in others if job.user == booking.user]
    caps = [(cap, "you", own) for cap in (limits.max_gpus, quota.max_gpus) if cap]
    for group, cap in quota.group_caps:
        theirs = [job for job in others if (group, cap) in policy.quota(job.user).group_caps]
        caps.append((cap, f"the group {group}", theirs))
    for cap, who, jobs in caps:
        if _most_at_once(Slot.of(booking, 0), [Slot.of(job, 0) for job in jobs]) > cap:
            raise OverLimit(
                f"{who} may have only {count(cap, 'card')} booked at a time: "
                "book fewer, or ask an admin to raise max_gpus"
            )


def _most_at_once(slot: Slot, others: Sequence[Slot]) -> int:
    """Return the most cards that are booked at any moment of the slot, its own included."""
    moments = (o.start for o in (slot, *others) if slot.start <= o.start < slot.end)
    beside = max(sum(o.job.request.gpus for o in others if o.start <= t < o.end) for t in moments)
    return slot.job.request.gpus + beside
