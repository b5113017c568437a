"""The allocator knows what is left to hand out in one pass, and whether a job may have it."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import NamedTuple

from gpud.model.cards.card import Device
from gpud.model.formats.quantities import format_duration, format_jobs, format_size, to_ranges
from gpud.model.jobs import lifecycle
from gpud.model.jobs.grant import Grant
from gpud.model.jobs.job import REQUEUED, Job, Kind
from gpud.model.jobs.loan import Phase
from gpud.model.jobs.state import State
from gpud.model.planning.action import PAUSING, Basis, Cut, Lend, Rebind, Resume, Start, Stop
from gpud.model.planning.snapshot import Snapshot
from gpud.model.planning.wait import FOR_TURN, Group, Shortage, Wait
from gpud.model.reason import Reason
from gpud.model.request import Request
from gpud.scheduling import preemption
from gpud.scheduling.bookings.guard import BookingGuard
from gpud.scheduling.bookings.timetable import Slot
from gpud.scheduling.fairness.ranking import Ranking
from gpud.scheduling.quick_cards import QuickCards, promised_to
from gpud.scheduling.resources import lab, slices
from gpud.scheduling.resources.gaps import Gaps
from gpud.scheduling.resources.limits import Limits
from gpud.scheduling.resources.loans import Loans
from gpud.scheduling.resources.maintenance import WindowGuard
from gpud.scheduling.resources.placement import Placement
from gpud.scheduling.resources.pool import Pool
from gpud.scheduling.resources.power import Power
from gpud.scheduling.resources.run_times import RunTimes
from gpud.scheduling.set_aside import Cause, SetAside
from gpud.scheduling.upkeep import reservations


@dataclass(frozen=True, slots=True)
class Preparing:
    """The job gets these grants as soon as preempted jobs have left, or its slice is cut."""

    grants: tuple[Grant, ...]
    actions: Sequence[Stop | Cut]
    reason: Reason


class _Scope(NamedTuple):
    """Holds the devices of the whole box, or those of one reservation."""

    pool: Pool
    placement: Placement
    gaps: Gaps


class Allocator:
    """Hands out devices, power and limited amounts during one pass, and remembers what is left."""

    def __init__(self, snapshot: Snapshot, ranking: Ranking, now: float) -> None:
        self._snapshot = snapshot
        self._ranking = ranking
        self._run_times = run_times = RunTimes(snapshot, now)
        self._now = now
        self._scopes: dict[int | None, _Scope] = {}
        self._preempted: set[int] = set()
        self._limits = limits = Limits(snapshot)
        self._power = power = Power(snapshot, run_times)
        self._guard = guard = BookingGuard(snapshot, run_times, power, now)
        has_shares = any(queue.shape.shared for queue in snapshot.backlog.queues)
        cuts_slices = any(map(snapshot.policy.mig.cuts_on_demand, snapshot.cards))
        self.divides_cards = has_shares or cuts_slices
        """Whether a job may take less of a card than another job needs."""
        self._set_aside = SetAside(snapshot, power, limits, guard, ranking, self.divides_cards, now)
        self._window = WindowGuard(snapshot, run_times, now)
        self._loans = Loans(snapshot, run_times, now)
        self.favours_quick_jobs = self._loans.has_lenders or snapshot.policy.quick.cards > 0

    def try_start(self, job: Job, basis: Basis) -> Start | Preparing | Wait:
        """Give the job what it asks for, or return what it must wait for."""
        if wait := self._refusal(job):
            return wait
        if job.request.gpus == 0:
            return self._grant(job, (), basis)
        found = self._find(job)
        if isinstance(found, Wait):
            return found
        return self._grant(job, found, Basis.PREEMPTIBLE if job.preemptible else basis)

    def try_quick(self, job: Job) -> tuple[Start | Preparing | Wait, list[Lend]]:
        """Give a quick job free, kept and lent cards, and return its lenders' actions too."""
        scope = self._scope(None)
        refusal = self._refusal(job, own_cards=job.request.gpus)
        if isinstance(groups := refusal or self._window.usable(job, scope.pool, quick=True), Wait):
            return groups, []
        guards = self._guard, self._window
        cards = QuickCards(*scope, self._loans, *guards, self._limits, self._run_times)
        if isinstance(found := cards.find(job, groups, partial(self._quick_refusal, job)), Wait):
            return found, []
        devices, offers = found
        answer = self._grant(job, devices, Basis.LOAN if offers else Basis.KEPT)
        if isinstance(answer, Preparing):
            # No job is paused until the preempted ones have left, which can take minutes.
            offers = [offer for offer in offers if offer.lender.loan is not None]
        elif pausing := [offer.lender.id for offer in offers if offer.loan.phase is Phase.PAUSING]:
            text = f"waiting for {format_jobs(to_ranges(pausing))} to pause"
            answer = Preparing(answer.grants, (), Reason(PAUSING, text))
        return answer, cards.take(offers, starting=isinstance(answer, Start))

    def returned_cards(self) -> Iterator[Resume | Lend]:
        """Yield the actions for the paused jobs whose cards no quick job has taken in this pass."""
        return self._loans.returns()

    def why_promised(self, lender: Job) -> str | None:
        """Return the promise that rules out a loan of the job's card, if there is one."""
        device = lender.grants[0].device
        if waiting := promised_to(self._scope(None).gaps.over(lender, device)):
            return f"its card is promised to {waiting.kind} {waiting.id}"
        if self.bookings() and not self._guard.survives([(self._loans.trial(lender), [device])]):
            return "a pause would make it end too late for a booking"
        return None

    def _quick_refusal(self, job: Job, devices: Sequence[Device], own_cards: int) -> Wait | None:
        grants = self._grants(job, devices)
        return (
            self._guard.refusal(job, devices)
            or self._limits.refusal(job, grants, own_cards)
            or self._power.refusal(job, grants)
        )

    def needs(self, job: Job) -> Wait:
        """Return the devices and power that a one-card job needs, without starting the job."""
        found = self._refusal(job) or self._find(job, only_asking=True)
        if isinstance(found, Wait):
            return found
        return FOR_TURN._replace(groups=[found], grants=self._grants(job, found))

    def set_aside(self, job: Job, wait: Wait, cause: Cause) -> None:
        """Keep what the job waits for from later jobs, as far as the rule for that cause allows."""
        # A job that waits for its reservation to begin has no scope of its own yet.
        gaps = self._scope(job.parent if wait.groups else None).gaps
        self._set_aside.apply(job, wait, cause, gaps)

    def promised_time(self, holder: Job) -> Iterator[tuple[float, Job]]:
        """Yield each job that the holder's cards are set aside for, and how long they may stay."""
        return self._scope(holder.parent).gaps.longest_stays(holder)

    def bookings(self) -> Sequence[Slot]:
        """Return the bookings that have yet to start, oldest first."""
        return self._guard.calendar.slots

    def firm_bookings(self) -> tuple[Collection[int], Collection[int]]:
        """Return the bookings that are sure of their cards, and those also sure of their power."""
        return self._guard.calendar.firm, self._guard.firm()

    def prepare_booking(self, slot: Slot) -> list[Stop]:
        """Preempt the jobs whose cards or power a booking is about to need."""
        victims = self._set_aside.for_coming_booking(slot, self._scope(None).pool)
        return self._preempt(victims, slot.job)

    def blockers(self, job: Job, wait: Wait, releasable: Collection[int]) -> Iterator[int]:
        """Yield the holders in the job's way that would free a device or its power by ending.

        It is no use to end one holder while another on the same device or card stays.
        """

        def stays(holder: Job) -> bool:
            return holder.id not in releasable and not holder.preemptible

        pool = self._scope(job.parent).pool
        together = list(self._power.holders_by_card()) if wait.grants else []
        for device in chain(*wait.groups):
            holders = pool.in_the_way(job, device, stays)
            together.append([holder.job for holder in holders])
        for jobs in together:
            if not any(map(stays, jobs)):
                yield from (holder.id for holder in jobs)

    def replace_slice(self, reservation: Job) -> Sequence[Rebind | Cut]:
        """Give a reservation an equal slice of the same card, in place of the one that it lost."""
        (grant,) = reservation.grants
        pool, placement, _ = self._scope(None)
        request = Request(mig=grant.device.profile, cards=(grant.device.index,))
        job = replace(reservation, request=request, booking=None, kind=Kind.JOB)
        groups = pool.usable(job)
        if isinstance(groups, Wait) or not (free := pool.free(job, groups[0])):
            return ()
        device = placement.best_first(job, free)[0]
        grants = (replace(grant, device=device, memory=device.memory),)
        pool.take(reservation, grants)
        cuts = self._cuts(device, pool)
        return [Rebind(reservation.id, grants)] if cuts is None else cuts

    def _scope(self, parent: int | None) -> _Scope:
        if parent not in self._scopes:
            pool = Pool(self._snapshot, None if parent is None else self._snapshot.active[parent])
            gaps = Gaps(pool, self._run_times, self._now)
            self._scopes[parent] = _Scope(pool, Placement(pool), gaps)
        return self._scopes[parent]

    def _refusal(self, job: Job, own_cards: int = 0) -> Wait | None:
        """Return what keeps the job from starting, whichever devices are free."""
        if self._snapshot.shutting_down:
            return Wait(Reason("shutdown", "the box is shutting down"))
        if bar := self._snapshot.policy.bar(job):
            return Wait(bar)
        if job.options.start is not None and job.options.start > self._now:
            left = format_duration(job.options.start - self._now)
            return Wait(Reason("start_time", f"waiting for its --start time, in {left}"))
        if job.not_before is not None and job.not_before > self._now:
            left = format_duration(job.not_before - self._now)
            if job.setback and job.setback.code == REQUEUED:
                return Wait(Reason("backoff", f"it was requeued again, and may start in {left}"))
            if not job.setback or job.setback.code != "displaced":
                return Wait(Reason("backoff", f"the service has ended, and starts again in {left}"))
            if preemption.is_possible(self._snapshot.backlog):
                text = f"it was preempted twice by the same job, so it waits for up to {left}"
                return Wait(Reason("backoff", text))
        parent = None if job.parent is None else self._snapshot.active.get(job.parent)
        if job.parent is not None and not reservations.is_open(parent, self._now):
            return Wait(Reason("reservation_pending", f"waiting for reservation {job.parent}"))
        if wait := self._window.refusal(job):
            return wait
        elsewhere = self._snapshot.elsewhere
        if elsewhere and not elsewhere.known and lab.needs_claim(self._snapshot, job):
            return Wait(lab.CANNOT_CLAIM)
        return None if job.booking else self._limits.refusal(job, (), own_cards)

    def _find(self, job: Job, *, only_asking: bool = False) -> Sequence[Device] | Wait:
        """Return the devices that the job should have now, or what it waits for."""
        pool = self._scope(job.parent).pool
        groups = self._window.usable(job, pool)
        if job.preemptible and not isinstance(groups, Wait):
            return self._find_unwanted(job, groups)
        found = groups if isinstance(groups, Wait) else self._find_best(job, groups)
        if isinstance(found, Wait) and not only_asking:
            pool.note_waiting(job)
        return self._window.explain(job, pool, found) if isinstance(found, Wait) else found

    def _find_best(self, job: Job, groups: Sequence[Group]) -> Sequence[Device] | Wait:
        """Return the best free devices, or failing that the best that preemption would free."""
        pool, placement, _ = self._scope(job.parent)
        options = [(pool.free(job, group), pool.preemptible(job, group)) for group in groups]
        without_preemption = [(free, taken[:0]) for free, taken in options]
        with_preemption = [(free, taken) for free, taken in options if taken]
        refusal = None
        for tier in (without_preemption, with_preemption):
            enough = (pair for pair in tier if len(pair[0]) + len(pair[1]) >= job.request.gpus)
            answers = [self._choose(job, free, taken) for free, taken in enough]
            if choices := [answer for answer in answers if not isinstance(answer, Wait)]:
                return min(choices, key=lambda devices: placement.cost(job, devices))
            refusal = refusal or next((wait for wait in answers if isinstance(wait, Wait)), None)
        if refusal is None:
            available = max(len(free) + len(taken) for free, taken in options)
            return self._too_few_cards(job, groups, available)
        if refusal.shortage is Shortage.GAP or (job.booking and refusal.too_long):
            return refusal._replace(groups=groups)
        return refusal

    def _choose(
        self, job: Job, free: Sequence[Device], preemptible: Sequence[Device]
    ) -> Sequence[Device] | Wait:
        """Choose among equal devices, leaving out those that are set aside for another job."""
        _, placement, gaps = self._scope(job.parent)
        closed = {
            device.uuid: gap
            for device in (*free, *preemptible)
            for gap in gaps.over(job, device)
            if not gap.admits(job, self._run_times)
        }
        if len(free) + len(preemptible) - len(closed) < job.request.gpus:
            return next(iter(closed.values())).refusal
        ranked = placement.best_first(job, [device for device in free if device.uuid not in closed])
        ranked += (device for device in preemptible if device.uuid not in closed)
        found = self._first_allowed(job, ranked)
        if isinstance(found, Wait) and self._snapshot.policy.budget_watts is not None:
            found = self._first_allowed(job, self._power.least_first(job, ranked))
        return found

    def _first_allowed(self, job: Job, devices: Sequence[Device]) -> Sequence[Device] | Wait:
        """Return the first of these devices that bookings, caps and the power budget allow.

        They are asked in that order, and the first refusal becomes the job's reason.
        """
        found = self._guard.choose(job, devices)
        if isinstance(found, Wait):
            return found
        return (
            self._guard.refusal(job, found)
            or self._share_over_cap(job, [found])
            or self._power.refusal(job, self._grants(job, found))
            or found
        )

    def _share_over_cap(self, job: Job, groups: Sequence[Group]) -> Wait | None:
        """Check a share against the caps, which needs the card: that decides what part it is."""
        if not job.request.shared or job.booking is not None:
            return None
        options = (self._grants(job, group[: job.request.gpus]) for group in groups)
        return self._limits.refusal(job, min(options, key=lambda grants: grants[0].fraction))

    def _too_few_cards(self, job: Job, groups: Sequence[Group], available: int) -> Wait:
        if wait := self._share_over_cap(job, groups):
            return wait
        open_groups = self._guard.open_to(job, groups) if job.multi_card else groups
        if isinstance(open_groups, Wait):
            return open_groups
        text = f"waiting for {job.request.describe()}"
        text += "" if job.parent is None else f" in reservation {job.parent}"
        if available:
            text = f"it needs {job.request.gpus} cards, and can get only {available} so far"
        elif job.request.shared:
            pool = self._scope(job.parent).pool
            shared = (device for device in chain(*open_groups) if pool.time_slices(job, device))
            left = max(map(pool.memory_left, shared), default=0)
            text += f", and only {format_size(left)} is free" if left > 0 else ""
        return Wait(self._kept_from(job) or Reason("cards_busy", text), Shortage.CARDS, open_groups)

    def _kept_from(self, job: Job) -> Reason | None:
        """Return the reason for a job that could start if no card were kept for quick jobs."""
        pool, terms = self._scope(job.parent).pool, self._snapshot.policy.quick
        if not pool.kept or terms.is_quick(job) or job.booking is not None:
            return None
        if not pool.has_room(job, quick=True):
            return None
        limit = format_duration(terms.max_time)
        return Reason(
            "kept_for_quick", f"what is free is kept for jobs with --time {limit} or less"
        )

    def _find_unwanted(self, job: Job, groups: Sequence[Group]) -> Sequence[Device] | Wait:
        """Return the best devices for a preemptible job, which may use any that are free."""
        pool, placement, _ = self._scope(job.parent)
        text = f"waiting for {job.request.describe()} that no other job needs"
        wait = Wait(Reason("no_spare_cards", text))
        choices = []
        for group in groups:
            free = [device for device in pool.free(job, group) if self._stays_free(device, pool)]
            if len(free) < job.request.gpus:
                continue
            ranked = placement.best_first(job, free)
            for devices in (ranked, self._power.least_first(job, ranked)):
                chosen = devices[: job.request.gpus]
                refusal = self._share_over_cap(job, [chosen])
                if refusal := refusal or self._power.refusal(job, self._grants(job, chosen)):
                    wait = refusal._replace(grants=())
                else:
                    choices.append(chosen)
        return min(choices, key=lambda devices: placement.cost(job, devices)) if choices else wait

    def _stays_free(self, device: Device, pool: Pool) -> bool:
        """Return False if a booking, or each new try of a failed cut, would soon preempt a job."""
        return not self._guard.is_set_aside(device) and not any(
            Cut(near.card_uuid, (near.place,)) in self._snapshot.failed_cuts
            for near in pool.overlapping(device)
            if near.place is not None
        )

    def _grants(self, job: Job, devices: Sequence[Device]) -> tuple[Grant, ...]:
        policy, pool = self._snapshot.policy, self._scope(job.parent).pool
        rate = policy.preemptible.charge if job.preemptible else 1.0
        return tuple(
            Grant(d, pool.memory_for(job, d), job.parent, rate * policy.weight_of(d.model))
            for d in sorted(devices, key=lambda device: device.index)
        )

    def _grant(self, job: Job, devices: Sequence[Device], basis: Basis) -> Start | Preparing:
        """Take the devices, power and limited amounts, and preempt the jobs that have them."""
        pool, _, gaps = self._scope(job.parent)
        grants, host_charge = self._grants(job, devices), self._limits.host_charge(job)
        victims = pool.victims(job, devices) + self._limits.victims(job)
        victims += self._power.victims(job, devices)
        stops = self._preempt(victims, job)
        for resource in (pool, self._limits, self._power, self._guard):
            resource.take(job, grants)
        self._ranking.charge(job.user, grants, host_charge)
        if victims:
            names = format_jobs(to_ranges({victim.id for victim in victims}))
            text = f"waiting for preemptible {names} to stop"
            return Preparing(grants, stops, Reason("displacing", text))
        if job.parent is None and devices and (cuts := self._cuts(devices[0], pool)) is not None:
            text = f"{devices[0].describe()} is being created for it"
            return Preparing(grants, cuts, Reason("cutting", text))
        if any(gaps.over(job, device) for device in devices):
            basis = Basis.PREEMPTIBLE if job.preemptible else Basis.GAP
        return Start(job.id, grants, basis, host_charge)

    def _cuts(self, device: Device, pool: Pool) -> list[Cut] | None:
        """Return the cuts that the device still needs, or None if it is ready.

        No device is ready while its card is being cut, because it may be about to be removed.
        """
        if device.card_uuid in self._snapshot.cutting:
            return []
        return [slices.cut_for(device, pool.cards[device.card_uuid])] if device.uncut else None

    def _preempt(self, victims: Iterable[Job], by: Job) -> list[Stop]:
        stops = []
        for job in victims:
            if job.state is State.RUNNING and job.id not in self._preempted:
                self._preempted.add(job.id)
                stop = preemption.preempt(job, by)
                self._scope(job.parent).pool.update(lifecycle.stop(job, stop.ending, self._now))
                stops.append(stop)
        return stops
