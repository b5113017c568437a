"""A device that is free now may be free only until a firm booking needs it."""

from bisect import bisect_left
from collections.abc import Collection, Sequence
from math import inf

from gpud.model.cards.card import Device
from gpud.model.planning.snapshot import Snapshot
from gpud.scheduling.bookings.calendar import Calendar
from gpud.scheduling.bookings.guard import firm_bookings
from gpud.scheduling.bookings.timetable import Slot
from gpud.scheduling.resources.run_times import RunTimes


def free_until(snapshot: Snapshot, free: Collection[str], now: float) -> dict[str, Slot]:
    """Return, by UUID, the booking by whose start a job on each free device would have to end.

    A booking is not tied to cards. So the first devices are taken for as long as they can be, and
    the bookings limit the last ones.
    """
    if not (firm := firm_bookings(snapshot, now)):
        return {}
    calendar = Calendar.of(snapshot, RunTimes(snapshot, now), now)
    slots = sorted((s for s in calendar.slots if s.job.id in firm), key=lambda slot: slot.start)
    free_at, found = calendar.free_at, {}
    for device in (d for card in snapshot.cards for d in card.devices if d.uuid in free):
        if slot := _first_harmed(Calendar(slots, free_at), slots, device):
            found[device.uuid] = slot
        free_at = free_at | {device.booked_as: slot.start if slot else inf}
    return found


def _first_harmed(calendar: Calendar, slots: Sequence[Slot], device: Device) -> Slot | None:
    def is_harmed(slot: Slot) -> bool:
        return isinstance(calendar.choose([device], 1, slot.start + 1, 0), Slot)

    place = bisect_left(slots, True, key=is_harmed)
    if place == len(slots):
        return None
    # Of the bookings that begin together, name one that could use this device.
    together = [slot for slot in slots if slot.start == slots[place].start]
    return next((slot for slot in together if device.booked_as in slot.pool), together[0])
