"""What is left to hand out in one pass, and whether a given job may have it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from math import inf

from gpud.model import lifecycle
from gpud.model.action import Basis, Start, Stop
from gpud.model.card import Device
from gpud.model.grant import Grant
from gpud.model.job import Ending, Job
from gpud.model.quantities import format_duration, format_ids
from gpud.model.reason import Reason
from gpud.model.snapshot import Snapshot
from gpud.model.state import State
from gpud.scheduling import reservations
from gpud.scheduling.allowances import Allowances
from gpud.scheduling.calendar import Calendar
from gpud.scheduling.gaps import WORTH_KEEPING, Gap
from gpud.scheduling.guesses import Guesses
from gpud.scheduling.placement import Group, Pool
from gpud.scheduling.timetable import Slot


@dataclass(frozen=True, slots=True)
class Displacing:
    """The job has its cards as soon as these spare-time jobs have left."""

    stops: Sequence[Stop]
    reason: Reason


@dataclass(frozen=True, slots=True)
class Wait:
    reason: Reason
    for_cards: Sequence[Group] = ()
    """Set if it waits only because others hold or are kept these."""
    too_long: bool = False
    """Whether a shorter job that asked for the same could start."""


Answer = Start | Displacing | Wait


class Supply:
    def __init__(self, snapshot: Snapshot, guesses: Guesses, now: float) -> None:
        self._snapshot = snapshot
        self._now = now
        self._guesses = guesses
        self._pools: dict[int | None, Pool] = {}
        self._gaps: dict[tuple[int | None, str], Gap] = {}
        self._cleared: dict[str, Slot] = {}
        """Devices that are made ready for a booking which is about to begin."""
        self._displaced: set[int] = set()
        self.allowances = Allowances(snapshot)
        self.calendar = Calendar((), {})
        if snapshot.backlog.bookings:
            self.calendar = Calendar.of(snapshot, self._guesses, now)

    def serve(self, job: Job, basis: Basis) -> Answer:
        if obstacle := self._obstacle(job):
            return Wait(obstacle)
        if job.request.gpus == 0:
            return self._grant(job, (), basis)
        pool = self._pool(job)
        groups = pool.usable(job)
        if isinstance(groups, Reason):
            pool.note_waiting(job)
            return Wait(groups)
        if job.preemptible:
            return self._lend(job, groups)
        offers, refusal = pool.offers(groups), None
        for devices in offers:
            if len(devices) >= job.request.gpus:
                if not isinstance(choice := self._choose(job, devices), Reason):
                    return self._grant(job, choice, basis)
                refusal = refusal or choice
        pool.note_waiting(job)
        if refusal is not None:
            return Wait(
                refusal, groups if refusal.code == "behind" or job.booking else (), too_long=True
            )
        return self._shortfall(job, groups, max(offers, key=len))

    def keep_for_turn(self, job: Job, groups: Sequence[Group]) -> None:
        """Or jobs of lower rank would take each card as it came, and leave it none."""
        if groups := [group for group in groups if self._has_unkept(job, group)]:
            length, group = min(((self._gap(job, g), g) for g in groups), key=lambda it: it[0])
            if length <= WORTH_KEEPING:
                self._keep(group, Gap(job, length))

    def keep_for_wait(self, job: Job, groups: Sequence[Group], protected_at: float) -> bool:
        """Always the same group, so that no change of guess can undo what has gathered.

        False if none is kept: for an earlier job's sake, or because it would be in vain.
        """
        # A service never leaves, so cards would gather in vain where one is in the way.
        group = next((group for group in groups if self._gap(job, group) < inf), None)
        protected = protected_at <= self._now
        if group is None or any((None, device.uuid) in self._gaps for device in group):
            return False
        gap = Gap(job, self._gap(job, group), self._now - job.queued_at, protected)
        holders = filter(None, (self._pool(job).holders.get(device.uuid) for device in group))
        earlier = (it for it in holders if it.attempt and it.attempt.started_at <= protected_at)
        if protected and sum(len(it.grants) for it in earlier if not it.preemptible) <= (
            len(group) - job.request.gpus
        ):
            # It waits only for jobs that were let into the gap, so no more may follow them.
            gap = replace(gap, length=0)
        self._keep(group, gap)
        return True

    def clear_for(self, slot: Slot) -> list[Stop]:
        """Displace the spare-time jobs whose cards a booking is about to need."""
        pool = self._pool(slot.job)
        groups = pool.usable(slot.job)
        if isinstance(groups, Reason):
            return []
        lent = pool.lent(groups[0])
        ready = [
            d
            for d in groups[0]
            if d not in lent and self.calendar.free_at.get(d.uuid, inf) <= slot.start
        ]
        devices = [device for device in (*ready, *lent) if device.uuid not in self._cleared]
        if len(devices) < (wanted := slot.job.request.gpus):
            return []
        found = self.calendar.seen_by(slot.job).choose(devices, wanted, slot.end, slot.end)
        if isinstance(found, Slot):
            return []
        self._cleared |= {device.uuid: slot for device in found}
        return self._displace([pool.holders[d.uuid] for d in found if d in lent], slot.job)

    def _obstacle(self, job: Job) -> Reason | None:
        if self._snapshot.shutting_down:
            return Reason("shutdown", "the box is shutting down")
        if job.not_before is not None and job.not_before > self._now:
            left = format_duration(job.not_before - self._now)
            return Reason("backoff", f"the service has ended, and starts again in {left}")
        parent = None if job.parent is None else self._snapshot.active.get(job.parent)
        if job.parent is not None and not reservations.is_open(parent, self._now):
            return Reason("reservation_pending", f"waiting for reservation {job.parent}")
        return None if job.booking else self.allowances.shortage(job)

    def _pool(self, job: Job) -> Pool:
        if job.parent not in self._pools:
            parent = None if job.parent is None else self._snapshot.active[job.parent]
            self._pools[job.parent] = Pool(self._snapshot, parent)
        return self._pools[job.parent]

    def _choose(self, job: Job, devices: Sequence[Device]) -> Sequence[Device] | Reason:
        allowed, kept = [], []
        for device in devices:
            gap = self._gaps.get((job.parent, device.uuid))
            if gap is None or gap.admits(job, self._guesses):
                allowed.append(device)
            else:
                kept.append(gap)
        if len(allowed) < job.request.gpus:
            return kept[0].reason
        if job.parent is not None or not self.calendar.slots:
            return allowed[: job.request.gpus]
        calendar = self.calendar.seen_by(job) if job.booking else self.calendar
        sure, likely = self._ends(job)
        cleared = {d: it for d in allowed if (it := self._cleared.get(d.uuid)) and it.start < sure}
        if len(allowed := [d for d in allowed if d not in cleared]) < job.request.gpus:
            return self._booked(job, next(iter(cleared.values())))
        found = calendar.choose(allowed, job.request.gpus, sure, likely)
        return self._booked(job, found) if isinstance(found, Slot) else found

    def _ends(self, job: Job) -> tuple[float, float]:
        """If it started now: when it is sure to end, and when it is likely to at the latest."""
        sure = self._guesses.latest_end(job)
        return sure, sure if job.request.time_limit else self._now + self._guesses.long_length(job)

    def _booked(self, job: Job, slot: Slot) -> Reason:
        text = f"it could run into {slot.job.user}'s booking {slot.job.id}"
        if (left := slot.start - self._now) > 0:
            text += f", due in {format_duration(left)}"
        return Reason("booked", text + ("" if job.request.time_limit else ", as it has no --time"))

    def _shortfall(self, job: Job, groups: Sequence[Group], available: Sequence[Device]) -> Wait:
        if job.wide and self.calendar.slots:
            # Cards that gathered for it would go unused.
            ends = self._ends(job)
            slots = [self.calendar.forbids(group, job.request.gpus, ends[0]) for group in groups]
            if slots[0] is not None and all(slots):
                return Wait(self._booked(job, slots[0]))
            groups = [group for group, slot in zip(groups, slots, strict=True) if slot is None]
        if available:
            text = f"needs {job.request.gpus} cards, {len(available)} free so far"
            return Wait(Reason("cards_busy", text), groups)
        where = "" if job.parent is None else f" in reservation {job.parent}"
        return Wait(Reason("cards_busy", f"waiting for {job.request.describe()}{where}"), groups)

    def _lend(self, job: Job, groups: Sequence[Group]) -> Answer:
        for group in groups:
            spare = [d for d in self._pool(job).free(group) if d.uuid not in self._cleared]
            if len(spare) >= job.request.gpus:
                return self._grant(job, spare[: job.request.gpus], Basis.SPARE)
        return Wait(Reason("no_spare_cards", f"waiting for {job.request.describe()} nobody wants"))

    def _grant(self, job: Job, devices: Sequence[Device], basis: Basis) -> Start | Displacing:
        pool = self._pool(job)
        in_the_way = {held.id: held for d in devices if (held := pool.holders.get(d.uuid))}
        in_the_way |= {i: self._snapshot.active[i] for i in self.allowances.crowding(job)}
        stops = self._displace(in_the_way.values(), job)
        pool.take(devices, job)
        self.allowances.take(job)
        if job.parent is None and not job.preemptible:
            self.calendar = self.calendar.taken(devices, self._guesses.latest_end(job), job)
        if in_the_way:
            text = f"spare-time job {format_ids(in_the_way)} must first make way for it"
            return Displacing(stops, Reason("displacing", text))
        if any((job.parent, device.uuid) in self._gaps for device in devices):
            basis = Basis.SPARE if job.preemptible else Basis.GAP
        rate = self._snapshot.policy.preemptible.charge if job.preemptible else 1.0
        return Start(job.id, tuple(Grant(d, d.memory, job.parent, rate) for d in devices), basis)

    def _displace(self, jobs: Iterable[Job], by: Job) -> list[Stop]:
        ending = Ending(State.PENDING, Reason("displaced", f"displaced by {by.kind} {by.id}"))
        pool, stops = self._pool(replace(by, parent=None)), []
        for job in jobs:
            if job.state is State.RUNNING and job.id not in self._displaced:
                self._displaced.add(job.id)
                stops.append(Stop(job.id, ending))
                own = [g.device for g in job.grants if pool.holders[g.device.uuid].id == job.id]
                pool.take(own, lifecycle.stop(job, ending, self._now))
        return stops

    def _has_unkept(self, job: Job, group: Group) -> bool:
        available = self._pool(job).offers([group])[-1]
        return any((job.parent, device.uuid) not in self._gaps for device in available)

    def _keep(self, group: Group, gap: Gap) -> None:
        for device in group:
            self._gaps.setdefault((gap.job.parent, device.uuid), gap)

    def _gap(self, job: Job, group: Group) -> float:
        """The time until enough of the group is expected to be free for it."""

        def wait_for(holder: Job | None) -> float:
            if holder is None or holder.preemptible:
                return 0
            if holder.attempt is None:
                return self._guesses.length(holder)
            return self._guesses.end(holder).at - self._now

        holders = self._pool(job).holders
        return sorted(wait_for(holders.get(device.uuid)) for device in group)[job.request.gpus - 1]
