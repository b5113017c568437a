"""A forecast runs the planner forward on the jobs' expected lengths, to see when each starts."""

import weakref
from collections.abc import Generator, Iterator
from dataclasses import replace
from functools import partial
from math import inf

from gpud.model.formats.quantities import DAY
from gpud.model.jobs.job import Job
from gpud.model.jobs.state import State
from gpud.model.planning.estimates import Estimate
from gpud.model.planning.snapshot import Role, Snapshot
from gpud.scheduling.bookings.guard import firm_bookings
from gpud.scheduling.forecast.rough_estimate import RoughEstimates
from gpud.scheduling.forecast.simulation import SimulatedStart, Simulation
from gpud.scheduling.preemption import stopping_time
from gpud.scheduling.resources.maintenance import WindowGuard
from gpud.scheduling.resources.run_times import USUAL_LENGTH, RunTimes
from gpud.scheduling.upkeep import idle

# The work that one forecast may do, in queues visited. A pass costs as much as ten of them.
_EFFORT, _PASS = 1200, 10
_MIN_PASSES = 3
_HORIZON = 100 * 365 * DAY


class Forecast:
    """Estimates start times, assuming that nothing more is submitted and every job succeeds."""

    def __init__(self, snapshot: Snapshot, now: float) -> None:
        self._now, self._horizon = now, now + _HORIZON
        self._run_times = RunTimes(snapshot, now)
        # A cycle would keep each copy of the backlog in memory until Python's next full collection.
        self._end_of = partial(Forecast._expected_end, weakref.proxy(self))
        self._simulation = Simulation(snapshot, now, self._end_of)
        self._firm = firm_bookings(snapshot, now)
        self._outside_ends = now + USUAL_LENGTH if snapshot.outside_uses else inf
        self._reboot = inf
        """When a coming window's reboot is taken to end. Once it has begun, nobody can say."""
        if (window := snapshot.window) and window.until_reboot and now < window.start:
            self._reboot = window.likely_end(now)
        self._effort, self._passes = _EFFORT, 0
        self._guessed = self._over = False
        self._rough: RoughEstimates | None = None
        self._estimates: dict[int, Estimate] = {}
        self._following: Iterator[bool] = iter(())
        """The rest of the last advance, which can have thousands of jobs to unblock."""
        self.order: list[SimulatedStart] = []

    def work(self, job: Job) -> Generator[None, None, None]:
        """Look ahead until the job starts, or as far as is affordable, yielding after each step."""
        while not self.knows(job):
            self._step()
            yield

    def knows(self, job: Job) -> bool:
        """Return whether `start_of` can answer for the job without another pass."""
        return self._over or self._rough is not None or job.id in self._estimates

    def start_of(self, job: Job) -> Estimate | None:
        """Return the job's estimated start, or None if a person must unhold it or fix a card."""
        while not self.knows(job):
            self._step()
        if job.booking is not None and job.id in self._firm:
            return Estimate(job.booking.start, uncertain=False)
        if job.id in self._estimates or self._rough is None:
            found = self._estimates.get(job.id)
            found = replace(found, uncertain=True) if found and job.booking else found
        else:
            at = self._around_window(job, self._rough.start_of(job.id))
            found = None if at is None else Estimate(at, uncertain=True)
        return found if found and found.at < self._horizon else None

    def reached(self, job: Job) -> bool:
        """Return whether `order` holds all the jobs that start before this one."""
        return job.id in self._estimates

    def _around_window(self, job: Job, at: float | None) -> float | None:
        """Put off a rough start until the end of a window that would not let the job start then."""
        snapshot = self._simulation.snapshot
        if at is None or (window := snapshot.window) is None or window.cards is not None:
            return at
        if WindowGuard(snapshot, self._run_times, at).admits(job):
            return at
        return max(at, window.end or self._reboot)

    def _step(self) -> None:
        if next(self._following, False):
            return
        simulation = self._simulation
        for started in simulation.plan():
            self.order.append(started)
            self._estimates.setdefault(started.job.id, Estimate(simulation.now, self._guessed))
        backlog = simulation.snapshot.backlog
        self._effort -= (
            _PASS
            + len(backlog.queues)
            + len(backlog.blocked) // _PASS
            + _PASS * len(backlog.bookings)
        )
        self._passes += 1
        then = min(simulation.next_event, self._outside_ends, self._reboot)
        if not backlog.jobs or then == inf:
            self._over = True
        elif self._effort <= 0 and self._passes >= _MIN_PASSES:
            self._rough = RoughEstimates(
                simulation.snapshot, simulation.now, self._run_times, self._end_of
            )
        else:
            self._advance(then)

    def _advance(self, then: float) -> None:
        simulation = self._simulation
        self._now = max(then, self._now)
        ended = simulation.end_jobs(then)
        self._following = simulation.follow(ended)
        for job in ended:
            unlimited = job.request.time_limit is None and job.state is State.SUCCEEDED
            self._guessed |= unlimited or idle.was_ended(job)
        if then >= self._outside_ends:
            uses = [use for use in simulation.snapshot.uses if use.role is not Role.OUTSIDE]
            simulation.snapshot = replace(simulation.snapshot, uses=uses)
            self._outside_ends, self._guessed = inf, True
        if then >= self._reboot:
            simulation.snapshot = replace(simulation.snapshot, window=None)
            self._reboot, self._guessed = inf, True

    def _expected_end(self, job: Job) -> float:
        """Return when a job is expected to end. Only a real attempt has a token."""
        assert job.attempt is not None
        if job.state is State.STOPPING:
            return self._now + stopping_time(job)
        if job.attempt.token:
            return self._run_times.end(job).at
        return job.attempt.started_at + self._run_times.length(job)
