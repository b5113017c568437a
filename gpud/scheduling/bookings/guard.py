"""The booking guard keeps other jobs from the cards and power that bookings will need."""

from collections.abc import Iterable, Sequence
from math import inf

from gpud.model.cards.card import Device
from gpud.model.formats.quantities import format_duration
from gpud.model.jobs.grant import Grant
from gpud.model.jobs.job import Job
from gpud.model.planning.snapshot import Snapshot
from gpud.model.planning.wait import Group, Shortage, Wait
from gpud.model.reason import Reason
from gpud.scheduling.bookings.calendar import Calendar
from gpud.scheduling.bookings.power import BookedPower
from gpud.scheduling.bookings.timetable import Slot
from gpud.scheduling.resources.maintenance import bookings_in_window
from gpud.scheduling.resources.pool import Pool
from gpud.scheduling.resources.power import Power
from gpud.scheduling.resources.run_times import RunTimes


class BookingGuard:
    """Says what the bookings leave to other jobs, and is kept current during one pass."""

    def __init__(self, snapshot: Snapshot, run_times: RunTimes, power: Power, now: float) -> None:
        self._run_times = run_times
        self._now = now
        self._power = BookedPower(snapshot, power)
        self._set_aside: dict[str, Slot] = {}
        """The devices that are set aside for a booking which is about to begin."""
        self._in_window = bookings_in_window(snapshot, now)
        self.calendar = Calendar((), {})
        if snapshot.backlog.bookings:
            self.calendar = Calendar.of(snapshot, run_times, now)

    def firm(self) -> set[int]:
        """Return the bookings that are sure to have both their cards and the power for them."""
        firm = self.calendar.firm.keys() - self._in_window
        return firm - set(self._power.short_of_power(self.calendar.slots))

    def take(self, job: Job, grants: Iterable[Grant]) -> None:
        if job.parent is None and not job.preemptible:
            devices = (grant.device for grant in grants)
            self.calendar = self.calendar.taken(devices, self._run_times.latest_end(job), job)

    def is_set_aside(self, device: Device) -> bool:
        return device.booked_as in self._set_aside

    def set_aside(self, slot: Slot, pool: Pool) -> Sequence[Device]:
        """Set aside and return the devices that a booking will soon need, if there are enough."""
        job, free_at = slot.job, self.calendar.free_at
        if isinstance(groups := pool.usable(job), Wait):
            return ()
        free, preemptible = pool.free(job, groups[0]), pool.preemptible(job, groups[0])
        rest = (device for device in groups[0] if device not in free and device not in preemptible)
        leaving = [device for device in rest if free_at.get(device.booked_as, inf) <= slot.start]
        devices = [
            device for device in (*free, *leaving, *preemptible) if not self.is_set_aside(device)
        ]
        if len(devices) < job.request.gpus:
            return ()
        found = self.calendar.seen_by(job).choose(devices, job.request.gpus, slot.end, slot.end)
        if isinstance(found, Slot):
            return ()
        self._set_aside |= {device.booked_as: slot for device in found}
        return found

    def choose(self, job: Job, devices: Sequence[Device]) -> Sequence[Device] | Wait:
        """Return the first of these devices that the job can have and leave bookings theirs."""
        if job.parent is not None or not self.calendar.slots:
            return devices[: job.request.gpus]
        calendar = self.calendar.seen_by(job) if job.booking else self.calendar
        sure, likely = self._ends(job)
        slots = ((device, self._set_aside.get(device.booked_as)) for device in devices)
        closed = {device.uuid: slot for device, slot in slots if slot and slot.start < sure}
        devices = [device for device in devices if device.uuid not in closed]
        if len(devices) < job.request.gpus:
            return self._wait_for(job, next(iter(closed.values())))
        found = calendar.choose(devices, job.request.gpus, sure, likely)
        return self._wait_for(job, found) if isinstance(found, Slot) else found

    def refusal(self, job: Job, devices: Sequence[Device]) -> Wait | None:
        """Return a refusal if the job, on these devices, could take the power of a booking."""
        if job.parent is not None or not self.calendar.slots:
            return None
        ahead = [s for s in self.calendar.slots if job.booking is None or s.job.id < job.id]
        slot = self._power.endangered(ahead, devices, *self._ends(job))
        return None if slot is None else self._wait_for(job, slot)

    def survives(self, holders: Sequence[tuple[Job, Sequence[Device]]]) -> bool:
        """Return whether the firm bookings stay firm if these jobs keep these devices."""
        after = self.calendar
        for job, devices in holders if after.slots else ():
            end = self._run_times.latest_end(job)
            after = after.taken(devices, end, job)
            if end < inf and self._power.endangered(after.slots, devices, end, 0):
                return False
        return self.calendar.firm.keys() <= after.firm.keys()

    def open_to(self, job: Job, groups: Sequence[Group]) -> Sequence[Group] | Wait:
        """Return the groups that the bookings would let the job have if they were free.

        It would be useless to set aside any other group for the job.
        """
        if not self.calendar.slots or job.parent is not None or job.booking is not None:
            return groups
        sure, _ = self._ends(job)
        slots = [self.calendar.forbids(group, job.request.gpus, sure) for group in groups]
        if slots and slots[0] is not None and all(slots):
            return self._wait_for(job, slots[0], too_long=False)
        return [group for group, slot in zip(groups, slots, strict=True) if slot is None]

    def _ends(self, job: Job) -> tuple[float, float]:
        """Return when the job would be sure to end, and likely to end, if it started now."""
        sure = self._run_times.latest_end(job)
        if job.request.time_limit or job.options.service:
            return sure, sure
        return sure, self._now + self._run_times.longest_similar(job)

    def _wait_for(self, job: Job, slot: Slot, *, too_long: bool = True) -> Wait:
        text = f"it might not end before {slot.job.user}'s booking {slot.job.id}"
        left = slot.start - self._now
        text += f", due in {format_duration(left)}" if left > 0 else ", which is due now"
        text += "" if job.request.time_limit else ", because it has no time limit (--time)"
        return Wait(Reason("booked", text), Shortage.BOOKING, too_long=too_long)


def firm_bookings(snapshot: Snapshot, now: float) -> set[int]:
    if not snapshot.backlog.bookings:
        return set()
    run_times = RunTimes(snapshot, now)
    return BookingGuard(snapshot, run_times, Power(snapshot, run_times), now).firm()
