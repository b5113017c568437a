"""One planning pass turns a snapshot into actions, and into reasons for waiting."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import replace

from gpud.model.formats.quantities import format_duration
from gpud.model.jobs.job import Job
from gpud.model.jobs.state import State
from gpud.model.planning.action import Action, Basis, Cut, Plan, Start
from gpud.model.planning.backlog import QueueKey
from gpud.model.planning.snapshot import Snapshot
from gpud.model.planning.wait import Wait
from gpud.model.reason import Reason
from gpud.scheduling.allocator import Allocator, Preparing
from gpud.scheduling.fairness import protection
from gpud.scheduling.fairness.ranking import Ranking
from gpud.scheduling.quick import lenders
from gpud.scheduling.resources import lab, maintenance, slices
from gpud.scheduling.set_aside import Cause
from gpud.scheduling.turn_order import TurnOrder
from gpud.scheduling.upkeep import idle, memory_overuse, mig_layouts, reservations

# How far down a queue to look for a job that fits a gap, or that can be launched.
_MAX_SKIPPED = 8
_BEHIND_STALLED = Wait(Reason("launch_failed", "the jobs ahead of it could not be launched"))


def plan(snapshot: Snapshot, now: float) -> Plan:
    """Decide which jobs start or stop now, and why each of the others waits.

    Only the front of each queue is tried, so the cost does not grow with the waiting jobs.
    """
    snapshot = maintenance.with_drains(snapshot, now)
    if cuts := list(mig_layouts.layout_cuts(snapshot)):
        snapshot = replace(snapshot, cutting={*snapshot.cutting, *(cut.card_uuid for cut in cuts)})
    builder = _hand_out(snapshot, now)
    return _with_upkeep(snapshot, builder, cuts, now)


def promised_time(snapshot: Snapshot, holder: Job, now: float) -> list[tuple[float, Job]]:
    """Return each job that the holder's cards are set aside for, and how long they may stay."""
    return list(_hand_out(snapshot, now).allocator.promised_time(holder))


def why_not_lending(snapshot: Snapshot, job: Job, now: float) -> str | None:
    """Return why a running pausable job could not lend its card, as the end of "because ..."."""
    snapshot = maintenance.with_drains(snapshot, now)
    return lenders.why_not_lending(snapshot, job, _hand_out(snapshot, now).allocator.why_promised)


def _hand_out(snapshot: Snapshot, now: float) -> "PlanBuilder":
    ranking, queues = Ranking(snapshot), snapshot.backlog.queues
    allocator = Allocator(snapshot, ranking, now)
    order = TurnOrder({key: jobs.values() for key, jobs in queues.items()}, ranking)
    builder = PlanBuilder(snapshot, allocator, now)

    _replace_lost_slices(snapshot, allocator, builder)
    _start_due_bookings(snapshot, allocator, builder, now)
    _serve_long_waits(snapshot, allocator, builder, order, now)
    _serve_by_fair_share(snapshot, allocator, builder, order, preemptible=False)
    if allocator.favours_quick_jobs:
        _serve_quick_jobs(snapshot, builder, ranking)
    _serve_by_fair_share(snapshot, allocator, builder, order, preemptible=True)
    builder.actions += allocator.returned_cards()
    return builder


class PlanBuilder:
    """Collects the actions of one pass, and the reasons why jobs wait."""

    def __init__(self, snapshot: Snapshot, allocator: Allocator, now: float) -> None:
        self._snapshot = snapshot
        self.allocator = allocator
        self._now = now
        self._releasable = idle.releasable(snapshot, now)
        self.actions: list[Action] = []
        self.waits: dict[QueueKey, Wait] = {}
        self.passed_over: dict[int, Wait] = {}
        self.claims: dict[int, float] = {}
        self.decided: set[int] = set()
        """The jobs that no later step may try again."""
        self.served: set[int] = set()
        """The jobs that start, or that have their cards as soon as those are ready."""
        self.wanted: set[int] = set()
        """The idle holders whose end would help a waiting job."""
        self.start_times: list[float] = []
        """When the jobs may start that have a --start, or must pause before a restart."""

    def try_start(self, job: Job, basis: Basis) -> Wait | None:
        """Record what the allocator gives the job, or return what the job must wait for."""
        answer = self.allocator.try_start(job, basis)
        if isinstance(answer, Wait):
            if (allowed_at := max(job.not_before or 0, job.options.start or 0)) > self._now:
                self.start_times.append(allowed_at)
            if self._releasable and job.parent is None:
                self.wanted.update(self.allocator.blockers(job, answer, self._releasable))
            return answer
        self.serve(job, answer)
        return None

    def serve(self, job: Job, answer: Start | Preparing) -> None:
        self.decided.add(job.id)
        self.served.add(job.id)
        # An offer is claimed before any job is preempted for it, or every box would preempt one.
        if lab.needs_claim(self._snapshot, job) and (job.offered or isinstance(answer, Start)):
            self.claims[job.id] = sum(grant.fraction for grant in answer.grants)
        if isinstance(answer, Preparing):
            self.actions += answer.actions
            self.passed_over[job.id] = Wait(answer.reason)
        else:
            self.actions.append(answer)
            self.passed_over.pop(job.id, None)


def _replace_lost_slices(snapshot: Snapshot, allocator: Allocator, builder: PlanBuilder) -> None:
    """Give a new slice to each reservation whose own slice a reboot has destroyed."""
    for reservation in slices.lost_slice(snapshot):
        if reservation.state is State.RUNNING:
            builder.actions += allocator.replace_slice(reservation)


def _start_due_bookings(
    snapshot: Snapshot, allocator: Allocator, builder: PlanBuilder, now: float
) -> None:
    """Start the bookings that are due, and make room for those that are about to be."""
    for booking in snapshot.backlog.bookings.values():
        if bar := snapshot.policy.bar(booking):
            builder.passed_over[booking.id] = Wait(bar)
    slots = allocator.bookings()
    with_cards, firm = allocator.firm_bookings()
    in_window = maintenance.bookings_in_window(snapshot, now)
    for slot in slots:
        job = slot.job
        if not slot.due:
            kind = "firm" if job.id in firm else "tentative"
            text = f"a {kind} booking, due in {format_duration(slot.start - now)}"
            if job.id in in_window:
                text += ": maintenance is planned during its time"
            elif job.id in with_cards and job.id not in firm:
                text += ": the power budget may be too small for it"
            builder.passed_over[job.id] = Wait(Reason(f"booking_{kind}", text))
        elif wait := builder.try_start(job, Basis.BOOKED):
            builder.passed_over[job.id] = wait
            allocator.set_aside(job, wait, Cause.BOOKING_DUE)
    lead_time = snapshot.policy.preemptible.max_grace
    for slot in slots:
        if slot.start - now <= lead_time and slot.job.id not in builder.decided:
            builder.actions += allocator.prepare_booking(slot)


def _serve_long_waits(
    snapshot: Snapshot, allocator: Allocator, builder: PlanBuilder, order: TurnOrder, now: float
) -> None:
    """Start the jobs that have waited long, out of turn, or set aside what they need."""
    heads = [job for job in order.ordinary_heads() if job.id not in snapshot.stalled]
    heads = [job for job in heads if snapshot.policy.bar(job) is None]
    for job in protection.long_waiting(snapshot, heads, now):
        if wait := builder.try_start(job, Basis.LONG_WAIT):
            builder.decided.add(job.id)
            if wait.too_long:
                builder.passed_over[job.id] = wait
            else:
                builder.waits[QueueKey.of(job)] = wait
            allocator.set_aside(job, wait, Cause.LONG_WAIT)
    ranked = order.by_rank(job for job in heads if job.id not in builder.decided)
    for job in protection.overdue(snapshot, ranked, now):
        builder.try_start(job, Basis.LONG_WAIT)
    if allocator.divides_cards or snapshot.policy.budget_watts is not None:
        for job in protection.often_passed(snapshot, heads, now):
            allocator.set_aside(job, allocator.needs(job), Cause.OFTEN_PASSED)


def _serve_by_fair_share(
    snapshot: Snapshot,
    allocator: Allocator,
    builder: PlanBuilder,
    order: TurnOrder,
    *,
    preemptible: bool,
) -> None:
    """Try the jobs in turn, going down each queue until one of its jobs holds up the rest."""
    skipped: Counter[QueueKey] = Counter()
    too_long: dict[Hashable, Wait] = {}
    # These use the same folders as a job whose launch has just hung, so they are tried last.
    likely_to_hang: list[Job] = []

    def skip(queue: QueueKey, wait_of_the_rest: Wait) -> bool:
        count = skipped[queue] = skipped[queue] + 1
        if count == _MAX_SKIPPED:
            builder.waits[queue] = wait_of_the_rest
        return count < _MAX_SKIPPED

    def take_turn(job: Job, queue: QueueKey) -> bool:
        if job.id in builder.decided:
            return queue not in builder.waits
        if error := snapshot.stalled.get(job.id):
            text = f"its launch failed and will be tried again: {error}"
            builder.passed_over[job.id] = Wait(Reason("launch_failed", text))
            return skip(queue, _BEHIND_STALLED)
        if snapshot.hung and job.folders in snapshot.hung:
            likely_to_hang.append(job)
            return skip(queue, _BEHIND_STALLED)
        survives = snapshot.window and job.survives_window
        similar = queue, job.request.time_limit, job.options.grace, job.name, job.command, survives
        wait = too_long.get(similar) or builder.try_start(job, Basis.TURN)
        if wait is None:
            return True
        if wait.too_long:
            too_long[similar] = builder.passed_over[job.id] = wait
            return skip(queue, wait)
        allocator.set_aside(job, wait, Cause.TURN)
        builder.waits[queue] = wait
        return False

    order.give_turns(take_turn, preemptible=preemptible)
    for job in likely_to_hang:
        if wait := builder.try_start(job, Basis.TURN):
            builder.passed_over[job.id] = wait


def _serve_quick_jobs(snapshot: Snapshot, builder: PlanBuilder, ranking: Ranking) -> None:
    """Give kept and lent cards to the quick jobs that found no free card, in turn."""
    terms = snapshot.policy.quick
    skipped: Counter[QueueKey] = Counter()

    def take_turn(job: Job, queue: QueueKey) -> bool:
        if job.id in builder.served:
            return True
        if job.id not in snapshot.stalled and job.folders not in snapshot.hung:
            answer, loans = builder.allocator.try_quick(job)
            if not isinstance(answer, Wait):
                builder.actions += loans
                builder.serve(job, answer)
                return True
            if not answer.too_long:
                return False
        skipped[queue] += 1
        return skipped[queue] < _MAX_SKIPPED

    queues = snapshot.backlog.queues_with_limit(terms.max_time)
    quick = {key: filter(terms.is_quick, jobs.values()) for key, jobs in queues.items()}
    TurnOrder(quick, ranking).give_turns(take_turn, preemptible=False)


def _with_upkeep(snapshot: Snapshot, builder: PlanBuilder, cuts: list[Cut], now: float) -> Plan:
    """Return the plan, adding the actions for reservations, memory, idle cards and rates."""
    review = idle.review(snapshot, builder.wanted, now)
    ends = (*reservations.end_expired(snapshot, now), *memory_overuse.review(snapshot))
    times = [reservations.next_deadline(snapshot, now), *review.deadlines, *builder.start_times]
    times += [*lenders.ends_of_rests(snapshot, now), maintenance.next_change(snapshot, now)]
    return Plan(
        actions=(
            *cuts,
            *lenders.rate_changes(snapshot, now, builder.allocator.why_promised),
            *maintenance.stops(snapshot, now),
            *ends,
            *builder.actions,
            *review.actions,
        ),
        waits=builder.waits,
        passed_over=builder.passed_over,
        idlers=review.idlers,
        next_deadline=min(filter(None, times), default=None),
        claims=builder.claims,
    )
