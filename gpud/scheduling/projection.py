"""Rough start times for jobs beyond a forecast's reach, by treating card time as a liquid."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from itertools import accumulate

from gpud.model.backlog import Line
from gpud.model.job import Job
from gpud.model.quantities import from_ranges
from gpud.model.reason import Reason
from gpud.model.snapshot import Snapshot
from gpud.model.state import State
from gpud.scheduling.guesses import Guesses
from gpud.scheduling.placement import Pool


def _market(job: Job) -> Hashable:
    """Jobs compete only with those that want the same kind of device from the same place."""
    return job.parent, job.request.mig, job.request.gpus == 0 and job.user


class Projection:
    """Fair share lifts the lightest users together, so a job starts when they reach its level."""

    def __init__(
        self, snapshot: Snapshot, now: float, guesses: Guesses, end_of: Callable[[Job], float]
    ) -> None:
        self._snapshot = snapshot
        self._now = now
        self._guesses = guesses
        self._end_of = end_of
        self._pool = Pool(snapshot)
        self._work: dict[Line, float] = {}
        """Card-seconds for each of its jobs, all taken to be like the first."""
        self._lines: defaultdict[tuple[Hashable, bool], defaultdict[str, list[Line]]]
        self._lines = defaultdict(lambda: defaultdict(list))
        self._demand: defaultdict[tuple[Hashable, bool], defaultdict[str, float]]
        self._demand = defaultdict(lambda: defaultdict(float))
        for line, jobs in snapshot.backlog.lines.items():
            head = next(iter(jobs.values()))
            length = 0 if head.options.service else guesses.length(head)
            self._work[line] = max(head.request.gpus, 1) * length
            self._lines[_market(head), line.preemptible][line.user].append(line)
            self._demand[_market(head), line.preemptible][line.user] += len(jobs) * self._work[line]
        self._running: defaultdict[Hashable, float] = defaultdict(float)
        for job in (job for job in snapshot.active.values() if not job.options.service):
            self._running[_market(job)] += max(len(job.grants), 1) * (self._end(job) - now)
        self._rivals: dict[Hashable, list[tuple[float, float, float]]] = {}
        self._ahead: dict[Hashable, Mapping[int, float]] = {}
        self._chain_ends: dict[Hashable, float | None] = {}

    def start_of(self, job_id: int) -> float | None:
        job = self._snapshot.backlog.jobs.get(job_id)
        if job is None or job.state is State.HELD:
            return None
        if job.booking is not None:
            return max(job.booking.start, self._now)
        if job.blocked:
            return self._after(job)
        if (cards := self._cards(job)) is None:
            return None
        own = self._own_ahead(job)
        shared = (own + self._others_ahead(job, own) + self._running[_market(job)]) / cards
        parent = self._snapshot.backlog.bookings.get(job.parent or 0)
        opens = max(self._now, parent.booking.start) if parent and parent.booking else self._now
        return opens + max(shared, own / self._most_held(job, cards))

    def _cards(self, job: Job) -> int | None:
        if job.request.gpus == 0:
            return self._snapshot.policy.cardless_jobs
        if job.parent is not None:
            parent = self._job(job.parent)
            return parent.request.gpus if parent else None
        groups = self._pool.usable(job)
        if isinstance(groups, Reason):
            return None
        serving = {uuid for uuid, it in self._pool.holders.items() if it.options.service}
        sizes = (sum(device.uuid not in serving for device in group) for group in groups)
        return sum(size for size in sizes if size >= job.request.gpus) or None

    def _most_held(self, job: Job, cards: int) -> float:
        at_once = job.sweep.at_once if job.sweep else None
        cap = None if job.preemptible else self._snapshot.policy.quota(job.user).max_gpus
        return min(cards, cap or cards, (at_once or cards) * max(job.request.gpus, 1))

    def _own_ahead(self, job: Job) -> float:
        key = _market(job), job.preemptible
        if (key, job.user) not in self._ahead:
            lines = self._snapshot.backlog.lines
            queue = sorted(
                (-line.priority, job_id, self._work[line])
                for line in self._lines[key][job.user]
                for job_id in lines[line]
            )
            sums = accumulate((work for *_, work in queue), initial=0.0)
            self._ahead[key, job.user] = dict(zip((it[1] for it in queue), sums, strict=False))
        return self._ahead[key, job.user][job.id]

    def _others_ahead(self, job: Job, own: float) -> float:
        usage, quota = self._snapshot.usage, self._snapshot.policy.quota
        if (key := (_market(job), job.preemptible, job.user)) not in self._rivals:
            demands = self._demand[_market(job), job.preemptible].items()
            self._rivals[key] = [
                (quota(user).weight, usage.get(user, 0.0), demand)
                for user, demand in demands
                if user != job.user
            ]
        level = (usage.get(job.user, 0.0) + own) / quota(job.user).weight
        rivals = sum(
            demand if due > demand else due
            for weight, used, demand in self._rivals[key]
            if (due := level * weight - used) > 0
        )
        return rivals + (sum(self._demand[_market(job), False].values()) if job.preemptible else 0)

    def _end(self, job: Job) -> float:
        return max(self._end_of(job), self._now)

    def _after(self, job: Job) -> float | None:
        """In order of their last id, so that a long chain needs no deep recursion."""
        if not self._chain_ends:
            for after in sorted(self._snapshot.backlog.blocked, key=lambda after: after[-1][1]):
                # The newest of them stand for all, as they tend to be the last to end.
                newest = from_ranges(tuple((max(a, b - 7), b) for a, b in after))
                ends = [self._expected_end(it) for it in filter(None, map(self._job, newest))]
                known = [end for end in ends if end is not None]
                self._chain_ends[after] = max(known, default=self._now) if known == ends else None
        return self._chain_ends.get(job.options.after)

    def _expected_end(self, job: Job) -> float | None:
        if job.state.active:
            return self._end(job)
        start = self._chain_ends.get(job.options.after) if job.blocked else self.start_of(job.id)
        return None if start is None else start + self._guesses.length(job)

    def _job(self, job_id: int) -> Job | None:
        return self._snapshot.active.get(job_id) or self._snapshot.backlog.jobs.get(job_id)
