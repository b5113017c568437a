"""These metrics count events as they happen, from the daemon's start."""

from collections.abc import Callable, Iterable, Iterator

from prometheus_client import Counter, Histogram
from prometheus_client.core import Metric

from gpud.model.formats.quantities import DAY, HOUR, MINUTE
from gpud.model.jobs.job import Change, Job, Kind
from gpud.model.jobs.state import State

_BUCKETS = (
    1,
    10,
    MINUTE,
    5 * MINUTE,
    15 * MINUTE,
    HOUR,
    4 * HOUR,
    12 * HOUR,
    DAY,
    3 * DAY,
    7 * DAY,
)
# Prometheus sees no increase when a series first appears, so the usual ones start at 0.
_SETBACKS = (
    "exit_code",
    "signal",
    "time_limit",
    "out_of_memory",
    "pause_failed",
    "reboot",
    "supervisor_died",
    "terminated",
)
_FAILURES = (*_SETBACKS, "cannot_execute", "cannot_start", "over_gpu_mem", "records_restored")
_REQUEUES = (*_SETBACKS, "displaced", "maintenance", "requeued")


class Events:
    """The daemon reports job changes, notices and passes here, and each scrape reads the counts."""

    def __init__(self, is_quick: Callable[[Job], bool]) -> None:
        self._is_quick = is_quick
        self._waits = Histogram(
            "gpud_job_wait_seconds",
            "Time from joining the queue to starting.",
            buckets=_BUCKETS,
            registry=None,
        )
        self._quick_waits = Histogram(
            "gpud_quick_job_wait_seconds",
            "Time from joining the queue to starting, for quick jobs.",
            buckets=_BUCKETS,
            registry=None,
        )
        self._failures = _counter(
            "gpud_job_failures_total",
            "Jobs that failed, timed out or were lost.",
            "reason",
            _FAILURES,
        )
        self._requeues = _counter(
            "gpud_requeues_total", "Times that a job was queued again.", "reason", _REQUEUES
        )
        self._finished = Counter(
            "gpud_jobs_finished_total", "Jobs that ended.", ["user", "state"], registry=None
        )
        self._pauses = _counter(
            "gpud_pauses_total",
            "Times that a user's jobs were paused, to lend their cards.",
            "user",
        )
        self._notices = _counter(
            "gpud_notices_total",
            "Notices that gpud sent, or failed to send.",
            "outcome",
            ("sent", "failed"),
        )
        self.passes = Histogram(
            "gpud_turn_duration_seconds",
            "Time that one scheduling pass took, including its write to the database.",
            buckets=(0.001, 0.005, 0.025, 0.1, 0.5, 2.5),
            registry=None,
        )
        self._relaunching: set[int] = set()

    def count_notice(self, outcome: str) -> None:
        self._notices.labels(outcome).inc()

    def count_end(self, job: Job) -> None:
        self._finished.labels(job.user, job.state.value).inc()
        reason = job.ending.reason if job.ending else None
        # It is no failure that a reservation's time runs out.
        if reason and job.state.bad and job.kind is not Kind.RESERVATION:
            self._failures.labels(reason.code).inc()

    def observe(self, change: Change) -> None:
        """Count a job's end, its pause, its requeue, or the wait before its first start."""
        before, job = change.before, change.after
        # A job can be queued and started again in one change, so its state does not tell.
        if job.setback and job.restarts > before.restarts:
            self._requeues.labels(job.setback.code).inc()
        if job.state.final:
            self._relaunching.discard(job.id)
            self.count_end(job)
        elif job.lending.pauses > before.lending.pauses:
            self._pauses.labels(job.user).inc()
        elif job.state is State.PENDING and before.state.in_progress:
            self._relaunching.add(job.id)
        elif job.attempt and before.state is State.PENDING and job.id not in self._relaunching:
            waited = max(job.attempt.started_at - _waiting_since(job), 0)
            self._waits.observe(waited)
            if self._is_quick(job):
                self._quick_waits.observe(waited)

    def collect(self, users: Iterable[str] = ()) -> Iterator[Metric]:
        """Yield the counts. Each of `users` has a count of pauses, even if that is 0."""
        for user in users:
            self._pauses.labels(user)
        counters = self._finished, self._failures, self._requeues, self._pauses, self._notices
        for metric in (self._waits, self._quick_waits, *counters, self.passes):
            for family in metric.collect():
                family.samples = [s for s in family.samples if not s.name.endswith("_created")]
                yield family


def _counter(name: str, meaning: str, label: str, values: Iterable[str] = ()) -> Counter:
    """Return a counter with one label, and a series at 0 for each of these values."""
    counter = Counter(name, meaning, [label], registry=None)
    for value in values:
        counter.labels(value)
    return counter


def _waiting_since(job: Job) -> float:
    return job.booking.start if job.booking else job.queued_at
