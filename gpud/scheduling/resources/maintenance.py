"""These rules keep jobs from running into a maintenance window, or starting on a drained box."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from math import inf

from gpud.model.errors import Refused
from gpud.model.formats.quantities import format_duration
from gpud.model.formats.times import format_when
from gpud.model.jobs.job import REQUEUED, Ending, Job, Kind
from gpud.model.jobs.state import State
from gpud.model.planning.action import Stop
from gpud.model.planning.snapshot import Snapshot
from gpud.model.planning.wait import Group, Shortage, Wait
from gpud.model.planning.window import Window
from gpud.model.reason import Reason
from gpud.scheduling.resources.pool import Pool
from gpud.scheduling.resources.run_times import RunTimes

# A job is expected to end well before a window if this many of the longest similar job would fit.
_MARGIN = 2


class WindowGuard:
    """Says what the box's window, if it has one, leaves to the jobs of one pass."""

    def __init__(self, snapshot: Snapshot, run_times: RunTimes, now: float) -> None:
        self._snapshot = snapshot
        self._run_times = run_times
        self._now = now
        self._window = _current(snapshot, now)

    def refusal(self, job: Job) -> Wait | None:
        """Return what keeps the job off the whole box."""
        window = self._window
        if window is not None and window.cards is None and not self.admits(job):
            return self._wait(window, job)
        # A job that needs cards is told of the drain by the cards themselves.
        if job.request.gpus == 0 and all(card.out_of_service for card in self._snapshot.cards):
            for card in self._snapshot.cards:
                if card.drain and card.drain.whole_box:
                    return Wait(_reason(f"the box is drained by {card.drain.by}", card.drain.note))
        return None

    def admits(self, job: Job) -> bool:
        """Return whether the job may start now on what the window covers."""
        if (window := self._window) is None:
            return True
        if window.has_begun(self._now):
            return False
        # A booking was promised, so it gets the part of its time that comes before the window.
        if job.booking is not None or job.survives_window or not self.may_overrun(job):
            return True
        if job.kind is Kind.RESERVATION:
            return False
        return self._now + _MARGIN * self._run_times.longest_similar(job) <= window.start

    def may_overrun(self, job: Job) -> bool:
        """Return whether a job that runs, or starts now, could still be there at the window."""
        if self._window is None:
            return False
        end = self._run_times.latest_end(job)
        if (parent := self._snapshot.active.get(job.parent or 0)) is not None:
            end = min(end, (parent.deadline or inf) + self._snapshot.policy.kill_grace)
        return end > self._window.start

    def usable(self, job: Job, pool: Pool, *, quick: bool = False) -> list[Group] | Wait:
        """Return what `Pool.usable` does, less the cards that a coming window closes to the job."""
        window, groups = self._window, pool.usable(job, quick=quick)
        if window is None or isinstance(groups, Wait) or self.admits(job):
            return groups
        rest = ([d for d in group if not window.covers([d.card_uuid])] for group in groups)
        enough: list[Group] = [group for group in rest if len(group) >= job.request.gpus]
        return enough or self._wait(window, job)

    def explain(self, job: Job, pool: Pool, wait: Wait) -> Wait:
        """Name the window as the cause of a wait for cards, if its own cards would have done."""
        window = self._window
        if window is None or wait.shortage is not Shortage.CARDS or self.admits(job):
            return wait
        return self._wait(window, job)._replace(groups=wait.groups) if pool.has_room(job) else wait

    def allows_loan(self, lender: Job, paused: Job) -> bool:
        """Return whether the lender would be back before the window, and no less sure to end."""
        if self._window is None or paused.loan is None or not self._window.covers_job(lender):
            return True
        is_back = paused.loan.resumes_by(self._now) <= self._window.start
        is_harmed = self.may_overrun(paused) and not self.may_overrun(lender)
        return is_back and (lender.survives_window or not is_harmed)

    def _wait(self, window: Window, job: Job) -> Wait:
        if window.has_begun(self._now):
            return Wait(_reason(f"the box is drained by {window.by}", window.note))
        left = format_duration(window.start - self._now)
        text = "it" if job.request.time_limit else "it has no time limit (--time), and"
        text += f" might not end before the maintenance in {left}"
        return Wait(_reason(text, window.note), Shortage.BOOKING, too_long=True)


def with_drains(snapshot: Snapshot, now: float) -> Snapshot:
    """Return the snapshot in which the window's cards are drained, if it has begun."""
    if snapshot.window is None:
        return snapshot
    return replace(snapshot, cards=snapshot.window.drained(snapshot.cards, now))


def overrunning(snapshot: Snapshot, now: float) -> list[int]:
    """Return the jobs, reservations and bookings that may still have its cards at the window."""
    if (window := _current(snapshot, now)) is None:
        return []
    guard = WindowGuard(snapshot, RunTimes(snapshot, now), now)
    holders = filter(window.covers_job, snapshot.active.values())
    late = [job.id for job in holders if guard.may_overrun(job)]
    return sorted([*late, *bookings_in_window(snapshot, now)])


def bookings_in_window(snapshot: Snapshot, now: float) -> set[int]:
    """Return the bookings from which the window could take cards, and which so are not firm."""
    if (window := _current(snapshot, now)) is None:
        return set()
    return {
        job.id
        for job in snapshot.backlog.bookings.values()
        if job.booking
        and _overlaps(window, job, now)
        and _covered(snapshot, window, job.booking.pool)
    }


def check_booking(snapshot: Snapshot, job: Job, now: float) -> None:
    """Refuse a booking that cannot do without the cards of a window that comes during it."""
    window = _current(snapshot, now)
    if window is None or job.booking is None or not _overlaps(window, job, now):
        return
    if len(job.booking.pool) - _covered(snapshot, window, job.booking.pool) < job.request.gpus:
        later = format_when(window.likely_end(now))
        raise Refused(
            f"{_overlap_text(window, 'the booking')}\n"
            f'Book a time that ends before then, or use --start "{later}"'
        )


def check_extension(snapshot: Snapshot, job: Job, longer: Job, now: float) -> None:
    """Refuse more time for a job that would have ended before the window, and then might not."""
    if (window := _current(snapshot, now)) is None:
        return
    guard = WindowGuard(snapshot, RunTimes(snapshot, now), now)
    if job.attempt is None:
        if not _overlaps(window, job, now):
            check_booking(snapshot, longer, now)
        return
    is_new_risk = guard.may_overrun(longer) and not guard.may_overrun(job)
    if is_new_risk and window.covers_job(job) and not job.survives_window:
        raise Refused(_overlap_text(window, "the extra time"))


def check_longer_loan(snapshot: Snapshot, lender: Job, longer: Job, now: float) -> None:
    """Refuse more time for a borrower, if a loan of that length could not have begun."""
    guard = WindowGuard(snapshot, RunTimes(snapshot, now), now)
    if (window := _current(snapshot, now)) and not guard.allows_loan(lender, longer):
        raise Refused(_overlap_text(window, f"a longer pause of job {lender.id}"))


def stops(snapshot: Snapshot, now: float) -> Iterator[Stop]:
    """Stop the jobs that are in a window, if its admin has asked for that."""
    window = snapshot.window
    if window is None or not (window.stop and window.has_begun(now)):
        return
    reason = _reason(f"stopped by {window.by} for maintenance", window.note)
    for job in filter(window.covers_job, snapshot.active.values()):
        if job.ending is not None or job.kind is Kind.RESERVATION:
            continue
        if job.preemptible:
            yield Stop(job.id, Ending(State.PENDING, reason))
        elif job.survives_window:
            yield Stop(job.id, Ending(State.PENDING, Reason(REQUEUED, reason.text)))
        else:
            yield Stop(job.id, Ending(State.CANCELLED, reason))


def next_change(snapshot: Snapshot, now: float) -> float | None:
    """Return when the window begins or, if it has, when it ends."""
    if (window := _current(snapshot, now)) is None:
        return None
    return window.end if window.has_begun(now) else window.start


def _current(snapshot: Snapshot, now: float) -> Window | None:
    return None if snapshot.window is None or snapshot.window.is_over(now) else snapshot.window


def _overlaps(window: Window, job: Job, now: float) -> bool:
    begins = job.booking.start if job.booking else inf
    return begins < window.likely_end(now) and (job.deadline or 0) > window.start


def _covered(snapshot: Snapshot, window: Window, pool: Sequence[str]) -> int:
    """Count the devices of a booking's pool that are on the window's cards."""
    card_of = {piece.uuid: card.uuid for card in snapshot.cards for piece in card.slices}
    cards: Iterable[str] = (card_of.get(name) or name.partition("/")[0] for name in pool)
    return sum(window.covers([uuid]) for uuid in cards)


def _overlap_text(window: Window, what: str) -> str:
    text = f"{what} would overlap the maintenance that begins at {format_when(window.start)}"
    return _reason(text, window.note).text


def _reason(text: str, note: str | None) -> Reason:
    return Reason("maintenance", f"{text} ({note})" if note else text)
