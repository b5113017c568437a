"""The power budget: the limits of the busy cards, added up, stay within it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from math import inf

from gpud.model.card import Card, Device
from gpud.model.job import Job
from gpud.model.reason import Reason
from gpud.model.snapshot import Role, Snapshot
from gpud.scheduling.gaps import WORTH_KEEPING, Gap
from gpud.scheduling.guesses import Guesses
from gpud.scheduling.timetable import Slot


class Power:
    """A card is busy while any of it is granted or in outside use, and then counts in full."""

    def __init__(self, snapshot: Snapshot, guesses: Guesses) -> None:
        self._budget = snapshot.policy.budget_watts or inf
        self._guesses = guesses
        self._watts = defaultdict(float, {card.uuid: card.watts for card in snapshot.cards})
        self._card_of = {d.uuid: card.uuid for card in snapshot.cards for d in card.devices}
        self._outside = {u.device.card_uuid for u in snapshot.uses if u.role is Role.OUTSIDE}
        self._holders: defaultdict[str, list[Job]] = defaultdict(list)
        self._kept: list[tuple[float, Gap]] = []
        for job in snapshot.active.values() if self._budget < inf else ():
            self.take(job, (grant.device for grant in job.grants))

    def take(self, job: Job, devices: Iterable[Device]) -> None:
        for device in devices if job.parent is None else ():
            self._holders[device.card_uuid].append(job)

    def need(self, job: Job, devices: Iterable[Device]) -> float:
        """What it would add."""
        return self._sum({device.card_uuid for device in devices} - self._busy(job))

    def refusal(self, job: Job, devices: Sequence[Device]) -> Reason | None:
        if self._budget == inf or job.parent is not None:
            return None
        busy, need = self._sum(self._busy(job)), self.need(job, devices)
        if busy + need > self._budget:
            text = (
                f"the power budget is {self._budget:,.0f} W: "
                f"the busy cards may draw {busy:,.0f} W, and it would add {need:,.0f} W"
            )
            return Reason("power_budget", text)
        for watts, gap in () if job.preemptible else self._kept:
            crowds = need < watts and busy + need + watts > self._budget
            if crowds and gap.job.id != job.id and not gap.admits(job, self._guesses):
                return gap.reason
        return None

    def keep(self, gap: Gap, devices: Sequence[Device]) -> None:
        """From jobs that need less, which would otherwise take each watt as it came."""
        if self._budget == inf or gap.job.parent is not None:
            return
        need, length = self.need(gap.job, devices), self._wait_for(gap.job, devices)
        if length < inf and (length <= WORTH_KEEPING or gap.waited is not None):
            length = 0 if gap.protected else length
            self._kept.append((need, replace(gap, length=length, kept="power is")))

    def crowding(self, job: Job, devices: Sequence[Device]) -> list[Job]:
        """The spare-time jobs, newest first, whose cards must fall idle to feed this one's."""
        if self._budget == inf or job.parent is not None:
            return []
        staying = self._busy(job) | {device.card_uuid for device in devices}
        lent = sorted(self._holders.keys() - staying, key=self._lending_order)
        found: list[Job] = []
        while lent and self._sum({*staying, *lent}) > self._budget:
            found += self._holders[lent.pop()]
        return found

    def unfed(self, slots: Sequence[Slot]) -> list[Slot]:
        """The bookings for which the power is not sure to be there."""
        if self._budget == inf:
            return []
        return [slot for slot in slots if self._at_start(slot, slots, ()) > self._budget]

    def starved(
        self, slots: Sequence[Slot], devices: Sequence[Device], sure_end: float, likely_end: float
    ) -> Slot | None:
        """A booking whose power a job on those could take, or is likely to if that is not sure."""
        cards = {device.card_uuid for device in devices}
        for slot in slots if self._budget < inf else ():
            before, after = self._at_start(slot, slots, ()), self._at_start(slot, slots, cards)
            end = sure_end if before <= self._budget else likely_end
            if slot.start < end and after > max(before, self._budget):
                return slot
        return None

    def can_feed(self, slot: Slot, others: Sequence[Slot]) -> bool:
        """Whether a booking fits the budget beside the others, on a box that is otherwise idle."""
        return self._budget == inf or self._most_booked(slot, [*others, slot]) <= self._budget

    def _at_start(self, slot: Slot, slots: Sequence[Slot], also_busy: Collection[str]) -> float:
        lasting = {
            uuid
            for uuid, jobs in self._holders.items()
            if any(not j.preemptible and self._guesses.latest_end(j) > slot.start for j in jobs)
        }
        earlier = [other for other in slots if other.job.id <= slot.job.id]
        return self._sum({*lasting, *self._outside, *also_busy}) + self._most_booked(slot, earlier)

    def _most_booked(self, during: Slot, slots: Sequence[Slot]) -> float:
        starts = {slot.start for slot in slots if during.start <= slot.start < during.end}
        return max((self._booked(start, slots) for start in starts), default=0)

    def _booked(self, moment: float, slots: Iterable[Slot]) -> float:
        cards: set[str] = set()
        for slot in (slot for slot in slots if slot.start <= moment < slot.end):
            own = {self._card_of.get(unit) or unit.partition("/")[0] for unit in slot.pool}
            cards.update(sorted(own - cards, key=self._watts.__getitem__)[-slot.job.request.gpus :])
        return self._sum(cards)

    def _busy(self, asker: Job) -> set[str]:
        """To all but spare-time jobs, the power of spare-time jobs is there to be taken."""
        held = self._holders.items()
        return self._outside | {
            uuid for uuid, jobs in held if asker.preemptible or not all(j.preemptible for j in jobs)
        }

    def _sum(self, cards: Iterable[str]) -> float:
        return sum(self._watts[uuid] for uuid in cards)

    def _lending_order(self, uuid: str) -> tuple[bool, float]:
        jobs = self._holders[uuid]
        started = min(job.attempt.started_at if job.attempt else inf for job in jobs)
        return all(job.ending is not None for job in jobs), started

    def _wait_for(self, job: Job, devices: Sequence[Device]) -> float:
        own, busy = {device.card_uuid for device in devices}, self._busy(job)
        ends = {
            uuid: max(map(self._guesses.time_left, self._holders[uuid]))
            for uuid in busy - own - self._outside
        }
        waited = 0.0
        for uuid in sorted(ends, key=ends.__getitem__):
            if self._sum(busy | own) > self._budget:
                busy, waited = busy - {uuid}, ends[uuid]
        return waited if self._sum(busy | own) <= self._budget else inf


def committed(snapshot: Snapshot) -> float:
    busy = {grant.device.card_uuid for job in snapshot.active.values() for grant in job.grants}
    busy |= {use.device.card_uuid for use in snapshot.uses if use.role is Role.OUTSIDE}
    return sum(card.watts for card in snapshot.cards if card.uuid in busy)


def least_watts(cards: Iterable[Card], group: Iterable[Device], wanted: int) -> float:
    own = {device.card_uuid for device in group}
    return sum(sorted(card.watts for card in cards if card.uuid in own)[:wanted])
