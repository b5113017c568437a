"""Run times are estimated here. An estimate only orders and places jobs, and never stops one."""

from collections import defaultdict
from collections.abc import Hashable
from math import inf
from statistics import fmean, median_high

from gpud.model.formats.quantities import DAY, HOUR
from gpud.model.jobs.job import Job, Kind
from gpud.model.jobs.state import State
from gpud.model.planning.estimates import Estimate
from gpud.model.planning.history import similarity_keys
from gpud.model.planning.snapshot import Snapshot
from gpud.scheduling.preemption import stopping_time

# These are assumed for a user of whom nothing is known.
USUAL_LENGTH = HOUR
_LONG_LENGTH = DAY


class RunTimes:
    """Estimates how long jobs will run, from their time limits or else from similar jobs."""

    def __init__(self, snapshot: Snapshot, now: float) -> None:
        self._snapshot = snapshot
        self._now = now
        self._running: defaultdict[str, list[Job]] = defaultdict(list)
        for job in snapshot.active.values():
            if job.kind is not Kind.RESERVATION and not job.options.service:
                self._running[job.user].append(job)
        self._ends: dict[int, Estimate] = {}
        self._samples: dict[Hashable, list[float]] = {}

    def length(self, job: Job) -> float:
        """Return a waiting job's expected length: its time limit, or the median of similar jobs."""
        if job.options.service:
            return inf
        return job.request.time_limit or median_high(self._similar_lengths(job) or [USUAL_LENGTH])

    def longest_similar(self, job: Job) -> float:
        """Return the length of the longest similar job, whatever this job's time limit is."""
        return max(self._similar_lengths(job), default=_LONG_LENGTH)

    def end(self, job: Job) -> Estimate:
        """Return when a job that holds its cards is expected to end."""
        if job.id not in self._ends:
            self._ends[job.id] = self._end(job)
        return self._ends[job.id]

    def time_left(self, holder: Job) -> float:
        """Return the time until the holder's cards can be had, whether it runs or starts now."""
        if holder.preemptible:
            return 0
        return self.length(holder) if holder.attempt is None else self.end(holder).at - self._now

    def latest_end(self, job: Job) -> float:
        """Return when the job's cards are sure to be free, whether it runs or starts now."""
        # Processes that outlive the job's own get the box's usual time, whatever its --grace.
        grace = max(self._snapshot.policy.kill_grace, job.options.grace or 0)
        if job.kind is Kind.RESERVATION:
            grace = 0  # This lets one booking follow another on the hour.
        if job.loan is not None:
            left = (job.request.time_limit or inf) - job.running_time(self._now)
            return job.loan.resumes_by(self._now) + (0 if job.ending else max(left, 0)) + grace
        end = job.deadline or self._now + (job.request.time_limit or inf)
        return (min(end, self._now) if job.state is State.STOPPING else end) + grace

    def _end(self, job: Job) -> Estimate:
        assert job.attempt is not None
        runs_from = job.loan.resumes_by(self._now) if job.loan else self._now
        paused = job.paused_time(runs_from)
        if job.ending is not None:
            return Estimate(runs_from + stopping_time(job), uncertain=False)
        if job.options.service:
            return Estimate(inf, uncertain=False)
        if job.deadline is not None:
            # A deadline counts the pause only up to the borrower's end.
            resuming = runs_from - job.loan.until if job.loan else 0
            return Estimate(max(job.deadline + resuming, runs_from), uncertain=False)
        age = max(job.running_time(self._now), 0)
        _, known = self._snapshot.history.most_similar(job)
        # Only jobs that lasted longer say anything. Past them all, this one is taken to be halfway.
        length = fmean([sample for sample in known or [USUAL_LENGTH] if sample > age] or [2 * age])
        return Estimate(job.attempt.started_at + paused + length, uncertain=True)

    def _similar_lengths(self, job: Job) -> list[float]:
        """Return the lengths of similar jobs.

        Short jobs end first, so those that are still running past the usual length are counted too.
        """
        key, ended = similar = self._snapshot.history.most_similar(job)
        if similar not in self._samples:
            usual = median_high(ended or [USUAL_LENGTH])
            self._samples[similar] = list(ended) + [
                self.end(other).at - other.attempt.started_at - other.paused_time(self._now)
                for other in self._running[job.user]
                if other.attempt is not None
                and other.running_time(self._now) > usual
                and key in similarity_keys(other)
            ]
        return self._samples[similar]
