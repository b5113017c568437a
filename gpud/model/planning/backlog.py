"""The backlog indexes the jobs that have not started, so that a pass need not look at most."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Mapping
from copy import copy
from typing import NamedTuple, TypeVar

from gpud.model.jobs.job import Job
from gpud.model.jobs.state import State
from gpud.model.options import Dependencies
from gpud.model.request import Request

K = TypeVar("K")


class QueueKey(NamedTuple):
    """Names a queue: one user's waiting jobs that the planner treats alike, oldest first."""

    user: str
    parent: int | None
    shape: Request
    priority: int
    preemptible: bool
    limited: bool
    """Whether the jobs have a time limit."""
    own: int | None
    """The id of a sweep or a service, each of which has a queue to itself."""
    offered_to: str | None
    start: float | None
    """The time given with --start. A job that waits for it holds up no other."""

    @classmethod
    def of(cls, job: Job) -> "QueueKey":
        return cls(
            job.user,
            job.parent,
            job.request.shape,
            job.options.priority,
            job.preemptible,
            job.request.time_limit is not None,
            job.id if job.options.service else job.sweep.first if job.sweep else None,
            job.options.host if job.offered else None,
            job.options.start,
        )


class Backlog:
    """Holds every job that has not started, by id and by what it waits for."""

    def __init__(self, jobs: Iterable[Job] = ()) -> None:
        self.jobs: dict[int, Job] = {}
        self.bookings: dict[int, Job] = {}
        self.blocked: dict[Dependencies, dict[int, Job]] = {}
        """The blocked jobs, by the jobs that they wait for."""
        self.counts: Counter[tuple[str, State]] = Counter()
        """By user and state. It leaves out offers, which wait on every box that could take them."""
        self.queue_sizes: defaultdict[str, Counter[QueueKey]] = defaultdict(Counter)
        """By user, how many jobs are in each of their queues or will join it."""
        self._queues: dict[QueueKey, dict[int, Job]] = {}
        self._unsorted: set[QueueKey] = set()
        self._short_limit = 0.0
        self._short: dict[QueueKey, dict[int, Job]] = {}
        """The jobs within that time limit, for each queue that has been searched for them."""
        for job in jobs:
            self.add(job)

    @property
    def queues(self) -> Mapping[QueueKey, Mapping[int, Job]]:
        """Return the jobs that could start now if they had cards, by queue, oldest first."""
        for queue in self._unsorted:
            if queue in self._queues:
                jobs = sorted(self._queues[queue].values(), key=_position)
                self._queues[queue] = {job.id: job for job in jobs}
        self._unsorted.clear()
        return self._queues

    def queues_with_limit(self, most: float) -> dict[QueueKey, Mapping[int, Job]]:
        """Return the queues with only those jobs whose time limit is at most this."""
        if most != self._short_limit:
            self._short_limit, self._short = most, {}
        for queue, jobs in self.queues.items():
            if queue.limited and queue not in self._short:
                self._short[queue] = {i: job for i, job in jobs.items() if self._is_short(job)}
        return {queue: jobs for queue, jobs in self._short.items() if jobs}

    def _is_short(self, job: Job) -> bool:
        return (job.request.time_limit or 0) <= self._short_limit

    def add(self, job: Job) -> None:
        self.jobs[job.id] = job
        if not job.offered:
            self.counts[job.user, job.state] += 1
        queue = QueueKey.of(job)
        self.queue_sizes[job.user][queue] += 1
        if job.booking is not None:
            self.bookings[job.id] = job
        elif job.blocked:
            self.blocked.setdefault(job.options.dependencies, {})[job.id] = job
        elif job.state is State.PENDING:
            waiting = self._queues.setdefault(queue, {})
            if waiting and _position(job) < _position(next(reversed(waiting.values()))):
                self._unsorted.add(queue)
                self._short.pop(queue, None)
            waiting[job.id] = job
            if self._short and queue in self._short and self._is_short(job):
                self._short[queue][job.id] = job

    def remove(self, job_id: int) -> Job:
        job = self.jobs.pop(job_id)
        if not job.offered:
            _decrement(self.counts, (job.user, job.state))
        queue = QueueKey.of(job)
        _decrement(self.queue_sizes[job.user], queue)
        if job.booking is not None:
            del self.bookings[job_id]
        elif job.blocked:
            _discard(self.blocked, job.options.dependencies, job_id)
        elif job.state is State.PENDING:
            _discard(self._queues, queue, job_id)
            if self._short and job_id in self._short.get(queue, ()):
                del self._short[queue][job_id]
            if self._short and queue not in self._queues:
                self._short.pop(queue, None)
        return job

    def withholding(self, ids: Container[int]) -> "Backlog":
        """Return a view for one plan, in which these jobs still wait but none of them can start."""

        def others(jobs: Mapping[int, Job]) -> dict[int, Job]:
            return {job_id: job for job_id, job in jobs.items() if job_id not in ids}

        queues = {queue: others(jobs) for queue, jobs in self.queues.items()}
        view = copy(self)
        view._queues = {queue: jobs for queue, jobs in queues.items() if jobs}
        view.bookings, view._short = others(self.bookings), {}
        return view

    def copy(self) -> "Backlog":
        other = Backlog()
        other.jobs, other.bookings = self.jobs.copy(), self.bookings.copy()
        other.blocked = {after: jobs.copy() for after, jobs in self.blocked.items()}
        other.counts = self.counts.copy()
        other.queue_sizes.update({user: queues.copy() for user, queues in self.queue_sizes.items()})
        other._queues = {queue: jobs.copy() for queue, jobs in self._queues.items()}
        other._unsorted = self._unsorted.copy()
        other._short_limit = self._short_limit
        other._short = {queue: jobs.copy() for queue, jobs in self._short.items()}
        return other


def _position(job: Job) -> tuple[float, int]:
    """Return a job's place in its queue.

    Only the first job of a queue can be protected, so a multi-card job that rejoins goes to the
    back.
    """
    return job.queued_at if job.multi_card else 0, job.id


def _decrement(counter: Counter[K], key: K) -> None:
    if left := counter.pop(key) - 1:
        counter[key] = left


def _discard(index: dict[K, dict[int, Job]], key: K, job_id: int) -> None:
    del index[key][job_id]
    if not index[key]:
        del index[key]
