"""This module counts each user's card-seconds, for fair share and for the metrics."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from gpud.model.formats.quantities import MINUTE
from gpud.model.jobs.job import Job
from gpud.model.usage.usage import Account, Interval, decay, decayed_length

# Outside use has no row until its interval closes, so this is the most that a crash forgets.
OUTSIDE_INTERVAL = 5 * MINUTE


class Usage:
    """Usage keeps closed intervals as running totals, and works out open ones on demand."""

    def __init__(self, accounts: Mapping[str, Account]) -> None:
        self.accounts = dict(accounts)
        self._outside: dict[str, Interval] = {}

    def copy(self) -> "Usage":
        other = Usage(self.accounts)
        other._outside = dict(self._outside)
        return other

    def charge(self, interval: Interval, half_life: float) -> None:
        """Add a closed interval to its user's account."""
        account = self.accounts.get(interval.user, Account())
        as_of = max(account.as_of, interval.end)
        self.accounts[interval.user] = Account(
            total=account.total + interval.cards * (interval.end - interval.start),
            decayed=account.decayed * decay(as_of - account.as_of, half_life)
            + _decayed(interval, as_of, half_life),
            as_of=as_of,
        )

    def meter_outside(self, cards: Mapping[str, float], now: float) -> list[Interval]:
        """Note who is on cards outside the queue now, and return the intervals that this closes."""
        closed = []
        for user, interval in list(self._outside.items()):
            if cards.get(user) != interval.cards or now - interval.start >= OUTSIDE_INTERVAL:
                closed.append(replace(self._outside.pop(user), end=max(now, interval.start)))
        for user, amount in cards.items():
            self._outside.setdefault(user, Interval(user, amount, now, now))
        return closed

    def shift_clock(self, step: float) -> None:
        """Follow a jump of the wall clock, which must neither add to usage nor let it decay."""
        self.accounts = {u: replace(a, as_of=a.as_of + step) for u, a in self.accounts.items()}
        self._outside = {u: replace(i, start=i.start + step) for u, i in self._outside.items()}

    def decayed(self, active: Iterable[Job], now: float, half_life: float) -> dict[str, float]:
        """Return each user's usage as fair share counts it now."""
        usage: defaultdict[str, float] = defaultdict(float)
        for user, account in self.accounts.items():
            usage[user] = account.decayed * decay(now - account.as_of, half_life)
        outside = (replace(i, end=max(now, i.start)) for i in self._outside.values())
        for interval in (*_open_intervals(active, now), *outside):
            usage[interval.user] += _decayed(interval, now, half_life)
        return dict(usage)

    def totals(self, active: Iterable[Job], now: float) -> dict[str, float]:
        """Return each user's card-seconds without decay.

        Only what would survive a crash is counted, so that a counter built on this never goes back.
        """
        totals = defaultdict(float, {user: a.total for user, a in self.accounts.items()})
        for interval in _open_intervals(active, now):
            totals[interval.user] += interval.cards * (interval.end - interval.start)
        return dict(totals)


def interval_of(job: Job, end: float) -> Interval | None:
    """Return what the job's attempt is charged up to `end`, or None if it costs nothing."""
    if job.attempt is None or not job.charge:
        return None
    start = job.lending.charged_until or job.attempt.started_at
    return Interval(job.user, job.charge, start, max(start, end), job.id)


def _open_intervals(active: Iterable[Job], now: float) -> Iterator[Interval]:
    return filter(None, (interval_of(job, now) for job in active))


def _decayed(interval: Interval, now: float, half_life: float) -> float:
    at_end = decayed_length(interval.end - interval.start, half_life)
    return interval.cards * at_end * decay(now - interval.end, half_life)
