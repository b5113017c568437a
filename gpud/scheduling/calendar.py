"""Bookings: which are firm, and what may start without breaking them.

A booking is not tied to cards until it begins, so any equal card can stand in for one that is
taken or falls sick.
"""

from bisect import bisect_left
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from math import inf

from gpud.model.card import Device
from gpud.model.job import Job
from gpud.model.snapshot import Role, Snapshot
from gpud.scheduling.guesses import Guesses
from gpud.scheduling.timetable import Slot, can_seat, selections


class Calendar:
    def __init__(self, slots: Iterable[Slot], free_at: Mapping[str, float]) -> None:
        self.slots = sorted(slots, key=lambda slot: slot.job.id)
        self.free_at = dict(free_at)
        self._starts = sorted(slot.start for slot in self.slots)
        self._choices: dict[Hashable, list[str] | Slot] = {}
        self._emptied: dict[tuple[str, ...], Calendar] = {}

    @classmethod
    def of(cls, snapshot: Snapshot, guesses: Guesses, now: float) -> "Calendar":
        slots = [Slot.of(job, now) for job in snapshot.backlog.bookings.values()]
        return cls((slot for slot in slots if slot.end > now), _sure_times(snapshot, guesses))

    @cached_property
    def firm(self) -> dict[int, Slot]:
        """Where cards are short the earlier booking has them, so one that is firm stays so."""
        if can_seat(self.slots, self.free_at):
            return {slot.job.id: slot for slot in self.slots}
        firm: dict[int, Slot] = {}
        tentative: list[Slot] = []
        for slot in self.slots:
            behind = any(map(slot.overlaps, tentative))
            if not behind and can_seat([*firm.values(), slot], self.free_at):
                firm[slot.job.id] = slot
            else:
                tentative.append(slot)
        return firm

    def seen_by(self, booking: Job) -> "Calendar":
        """The bookings that this one must not harm as it takes its cards."""
        others = (s for s in self.slots if s.job.id != booking.id)
        ahead = (s for s in others if s.job.id < booking.id or s.job.id in self.firm)
        return Calendar(ahead, self.free_at)

    def choose(
        self, devices: Sequence[Device], wanted: int, sure_end: float, likely_end: float
    ) -> list[Device] | Slot:
        """The first `wanted` that a job may have, or else a booking that is in its way.

        A firm booking is safe from any job. A tentative one is kept from those likely to harm it.
        """
        by_uuid = {device.uuid: device for device in devices}
        # All that matters of an end is which bookings begin before it.
        key = *by_uuid, wanted, *(bisect_left(self._starts, end) for end in (sure_end, likely_end))
        if key not in self._choices:
            self._choices[key] = self._choose(list(by_uuid), wanted, sure_end, likely_end)
        found = self._choices[key]
        return found if isinstance(found, Slot) else [by_uuid[uuid] for uuid in found]

    def forbids(self, devices: Sequence[Device], wanted: int, end: float) -> Slot | None:
        """A booking that would be in a job's way even if all these devices were free."""
        if (uuids := tuple(device.uuid for device in devices)) not in self._emptied:
            self._emptied[uuids] = Calendar(self.slots, self.free_at | dict.fromkeys(uuids, 0))
        found = self._emptied[uuids].choose(devices, wanted, end, end)
        return found if isinstance(found, Slot) else None

    def taken(self, devices: Iterable[Device], until: float, by: Job) -> "Calendar":
        if not self.slots:
            return self
        rest = (slot for slot in self.slots if slot.job.id != by.id)
        return Calendar(rest, self.free_at | {device.uuid: until for device in devices})

    def _choose(
        self, offered: list[str], wanted: int, sure_end: float, likely_end: float
    ) -> list[str] | Slot:
        near = [slot for slot in self.slots if not slot.pool.isdisjoint(offered)]
        tentative = [s for s in near if s.job.id not in self.firm and s.start < likely_end]
        uuids = [uuid for uuid in offered if not any(uuid in slot.pool for slot in tentative)]
        if len(uuids) < wanted:
            return min(tentative, key=lambda slot: slot.start)
        firm = self.firm.values()
        for chosen in selections(uuids, wanted, {slot.pool for slot in firm}):
            if can_seat(firm, self.free_at | dict.fromkeys(chosen, sure_end)):
                return chosen
        return self._first_broken(self.free_at | dict.fromkeys(uuids[:wanted], sure_end))

    def _first_broken(self, free_at: Mapping[str, float]) -> Slot:
        queue = sorted(self.firm.values(), key=lambda slot: slot.start)
        broken = (s for n, s in enumerate(queue, start=1) if not can_seat(queue[:n], free_at))
        return next(broken, queue[-1])


def _sure_times(snapshot: Snapshot, guesses: Guesses) -> dict[str, float]:
    """When each device is sure to be free. A spare-time job is displaced in time, so is ignored."""
    free_at = {
        device.uuid: inf if card.out_of_service else 0.0
        for card in snapshot.cards
        for device in card.devices
    }
    for job in snapshot.active.values():
        if job.parent is None and not job.preemptible:
            for uuid in (grant.device.uuid for grant in job.grants):
                free_at[uuid] = max(free_at.get(uuid, inf), guesses.latest_end(job))
    return free_at | {use.device.uuid: inf for use in snapshot.uses if use.role is Role.OUTSIDE}
