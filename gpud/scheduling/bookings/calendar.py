"""The calendar says which bookings are firm, and what may start without breaking them.

A booking is not tied to cards until it begins, so any equal card can replace one that is taken or
fails. A booking for a share, or for a slice that is cut on demand, counts here as its whole card.
"""

from bisect import bisect_left
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from math import inf

from gpud.model.cards.card import Device
from gpud.model.jobs.job import Job
from gpud.model.planning.snapshot import Snapshot
from gpud.scheduling.bookings.timetable import Slot, can_fit, clusters, selections
from gpud.scheduling.resources.run_times import RunTimes
from gpud.scheduling.resources.slices import all_devices


class Calendar:
    """Holds the bookings that have yet to start, and when each device is sure to be free."""

    def __init__(self, slots: Iterable[Slot], free_at: Mapping[str, float]) -> None:
        self.slots = sorted(slots, key=lambda slot: slot.job.id)
        self.free_at = dict(free_at)
        self._starts = sorted(slot.start for slot in self.slots)
        self._choices: dict[Hashable, list[str] | Slot] = {}
        self._emptied: dict[tuple[str, ...], Calendar] = {}

    @classmethod
    def of(cls, snapshot: Snapshot, run_times: RunTimes, now: float) -> "Calendar":
        bookings = snapshot.backlog.bookings.values()
        slots = [Slot.of(job, now) for job in bookings if snapshot.policy.bar(job) is None]
        return cls((slot for slot in slots if slot.end > now), _sure_times(snapshot, run_times))

    @cached_property
    def firm(self) -> dict[int, Slot]:
        """Return the bookings that are sure of their cards, by id.

        Where cards are short the older booking has them, so a booking that is firm stays firm.
        """
        return {slot.job.id: slot for run in clusters(self.slots) for slot in self._firm_in(run)}

    def seen_by(self, booking: Job) -> "Calendar":
        """Return a calendar of the bookings that this one must not harm as it takes its cards."""
        others = (s for s in self.slots if s.job.id != booking.id)
        ahead = (s for s in others if s.job.id < booking.id or s.job.id in self.firm)
        return Calendar(ahead, self.free_at)

    def choose(
        self, devices: Sequence[Device], wanted: int, sure_end: float, likely_end: float
    ) -> list[Device] | Slot:
        """Return the first `wanted` devices that a job may have, or else a booking in its way.

        A firm booking is safe from any job. A tentative one is kept only from jobs that are likely
        to harm it.
        """
        by_uuid: dict[str, Device] = {}
        for device in devices:
            by_uuid.setdefault(device.booked_as, device)
        # All that matters of an end is which bookings begin before it.
        key = *by_uuid, wanted, *(bisect_left(self._starts, end) for end in (sure_end, likely_end))
        if key not in self._choices:
            self._choices[key] = self._choose(list(by_uuid), wanted, sure_end, likely_end)
        found = self._choices[key]
        return found if isinstance(found, Slot) else [by_uuid[uuid] for uuid in found]

    def forbids(self, devices: Sequence[Device], wanted: int, end: float) -> Slot | None:
        """Return a booking that would be in a job's way even if all these devices were free."""
        if (uuids := tuple(device.booked_as for device in devices)) not in self._emptied:
            self._emptied[uuids] = Calendar(self.slots, self.free_at | dict.fromkeys(uuids, 0))
        found = self._emptied[uuids].choose(devices, wanted, end, end)
        return found if isinstance(found, Slot) else None

    def taken(self, devices: Iterable[Device], until: float, by: Job) -> "Calendar":
        """Return the calendar as it is once a job has taken these devices."""
        if not self.slots:
            return self
        rest = (slot for slot in self.slots if slot.job.id != by.id)
        return Calendar(rest, _later(self.free_at, (device.booked_as for device in devices), until))

    def _firm_in(self, cluster: list[Slot]) -> list[Slot]:
        if can_fit(cluster, self.free_at):
            return cluster
        firm: list[Slot] = []
        tentative: list[Slot] = []
        for slot in sorted(filter(self._is_possible, cluster), key=lambda slot: slot.job.id):
            behind = any(map(slot.overlaps, tentative))
            fits = not behind and can_fit([*firm, slot], self.free_at)
            (firm if fits else tentative).append(slot)
        return firm

    def _is_possible(self, slot: Slot) -> bool:
        """Return False for a booking whose cards are out of service, which holds nobody up."""
        return len(slot.pool & self.free_at.keys()) >= slot.job.request.gpus

    def _choose(
        self, offered: list[str], wanted: int, sure_end: float, likely_end: float
    ) -> list[str] | Slot:
        near = [slot for slot in self.slots if not slot.pool.isdisjoint(offered)]
        # For a booking that is due and still short of cards, the planner sets cards aside.
        coming = (s for s in near if not s.due and s.start < likely_end and self._is_possible(s))
        tentative = [slot for slot in coming if slot.job.id not in self.firm]
        uuids = [uuid for uuid in offered if not any(uuid in slot.pool for slot in tentative)]
        if len(uuids) < wanted:
            return min(tentative, key=lambda slot: slot.start)
        runs = (run for run in clusters(self.firm.values()) if run[0].start < sure_end)
        firm = [slot for run in runs for slot in run]
        for chosen in selections(uuids, wanted, {slot.pool for slot in firm}):
            if can_fit(firm, _later(self.free_at, chosen, sure_end)):
                return chosen
        return self._first_broken(_later(self.free_at, uuids[:wanted], sure_end))

    def _first_broken(self, free_at: Mapping[str, float]) -> Slot:
        """Return the first firm booking that lacks its cards, given these free times."""
        runs = clusters(self.firm.values())
        queue = next((run for run in runs if not can_fit(run, free_at)), runs[0])
        broken = (s for n, s in enumerate(queue, start=1) if not can_fit(queue[:n], free_at))
        return next(broken, queue[-1])


def _sure_times(snapshot: Snapshot, run_times: RunTimes) -> dict[str, float]:
    """Return when each device in service is sure to be free.

    A preemptible job does not count, as it is preempted in time. A service's device is left out, as
    a booking that needs it can never have it.
    """
    # A window's cards come back, so the bookings after it stay firm.
    down = {c.uuid for c in snapshot.cards if c.out_of_service and not c.back_after_window}
    units = {d.uuid: d.booked_as for d in all_devices(snapshot) if d.card_uuid not in down}
    free_at = dict.fromkeys(units.values(), 0.0)
    for job in snapshot.active.values():
        if job.parent is None and not job.preemptible:
            for unit in free_at.keys() & {units.get(grant.device.uuid) for grant in job.grants}:
                free_at[unit] = max(free_at[unit], run_times.latest_end(job))
                if job.options.service:
                    del free_at[unit]
    outside = {units.get(use.device.uuid) for use in snapshot.outside_uses}
    return free_at | dict.fromkeys(free_at.keys() & outside, inf)


def _later(free_at: Mapping[str, float], units: Iterable[str], until: float) -> dict[str, float]:
    return {**free_at, **{unit: max(free_at.get(unit, 0), until) for unit in units}}
