"""This module adds polls up into a history for each job, which `gpud show` plots."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from gpud.model.jobs.job import Attempt, Change, Job
from gpud.model.usage.history import UsageHistory
from gpud.model.usage.host import HostUse
from gpud.model.usage.span import Load


class Histories:
    """This class keeps the history of each unfinished job, and of others until theirs is saved."""

    def __init__(self, stored: Mapping[int, UsageHistory]) -> None:
        self._unfinished = dict(stored)
        self.unsaved: dict[int, UsageHistory] = {}
        self.first_unsaved_end: float | None = None
        """When the first attempt ended whose history has not been given to a save."""
        self._longest_gap = 0.0

    def note(
        self,
        loads: Iterable[Load],
        active: Mapping[int, Job],
        now: float,
        passed: float,
        longest_gap: float,
    ) -> None:
        """Record a poll that stands for the `passed` seconds before it."""
        self._longest_gap = longest_gap
        by_job = defaultdict(list)
        for load in loads:
            if load.job_id is not None:
                by_job[load.job_id].append(load)
        for job_id, own in by_job.items():
            attempt = active[job_id].attempt
            assert attempt is not None
            age, before = active[job_id].running_time(now), self._of(job_id, attempt)
            after = before.with_reading(age, passed, _utilization(own), _memory(own))
            idle_for = _idle_for(own, before.idle_for, min(passed, max(age, 0)))
            self._put(job_id, replace(after, polled_at=now, idle_for=idle_for))

    def note_host(self, job_id: int, attempt: Attempt, use: HostUse) -> None:
        """Record a reading of the processes of an attempt that has not ended."""
        self._put(job_id, self._of(job_id, attempt).with_host(use))

    def follow(self, changes: Iterable[Change], now: float) -> None:
        """End the history of each attempt that these committed changes end."""
        for change in changes:
            job, after = change.before, change.after
            restarted = after.restarts > job.restarts
            if job.attempt and job.state.in_progress and (restarted or after.state.final):
                if job.grants:
                    end = after.finished_at or after.queued_at
                    self._end(job.id, job.attempt, job.running_time(end))
                if job.id in self.unsaved and self.first_unsaved_end is None:
                    self.first_unsaved_end = now
            if after.state.final:
                self._unfinished.pop(job.id, None)

    def mark_saved(self, saved: Mapping[int, UsageHistory]) -> None:
        for job_id, history in saved.items():
            if self.unsaved.get(job_id) is history:
                del self.unsaved[job_id]

    def _end(self, job_id: int, attempt: Attempt, age: float) -> None:
        """Add a gap if the attempt ran on for a long time after its last poll."""
        history = self._of(job_id, attempt)
        if history.earlier + age - history.length > self._longest_gap:
            self._put(job_id, history.extended(age))

    def _of(self, job_id: int, attempt: Attempt) -> UsageHistory:
        known = self._unfinished.get(job_id)
        return known.continued_by(attempt.token) if known else UsageHistory(attempt.token)

    def _put(self, job_id: int, history: UsageHistory) -> None:
        self._unfinished[job_id] = self.unsaved[job_id] = history


def _utilization(loads: Sequence[Load]) -> float | None:
    """Return the mean over a job's cards, or None if one, perhaps the busy one, was not read."""
    rates = [load.utilization for load in loads if load.utilization is not None]
    return sum(rates) / len(rates) if len(rates) == len(loads) else None


def _memory(loads: Sequence[Load]) -> int | None:
    return max((load.memory for load in loads if load.memory is not None), default=None)


def _idle_for(loads: Sequence[Load], before: float | None, passed: float) -> float | None:
    """Return how long all of a job's cards have been idle. Time that nobody watched ends that."""
    if all(load.idle for load in loads):
        return (before or 0) + passed if passed else 0.0
    unread = any(load.memory is None and load.utilization is None for load in loads)
    return None if unread else 0.0
