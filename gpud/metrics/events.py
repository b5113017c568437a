"""These metrics count events as they happen, from the daemon's start."""

from collections.abc import Iterator

from prometheus_client import Counter, Histogram
from prometheus_client.core import Metric

from gpud.model.formats.quantities import DAY, HOUR, MINUTE
from gpud.model.jobs.job import Change, Job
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


class Events:
    """The daemon reports job changes, notices and passes here, and each scrape reads the counts."""

    def __init__(self) -> None:
        self._waits = Histogram(
            "gpud_job_wait_seconds",
            "Time from joining the queue to starting.",
            buckets=_BUCKETS,
            registry=None,
        )
        self._finished = Counter(
            "gpud_jobs_finished_total", "Jobs that ended.", ["user", "state"], registry=None
        )
        self._pauses = Counter(
            "gpud_pauses_total",
            "Times that a user's jobs were paused, to lend their cards.",
            ["user"],
            registry=None,
        )
        self._notices = Counter(
            "gpud_notices_total",
            "Notices that gpud sent, or failed to send.",
            ["outcome"],
            registry=None,
        )
        for outcome in ("sent", "failed"):
            self._notices.labels(outcome)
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

    def observe(self, change: Change) -> None:
        """Count a job's end, its pause, or the wait before its first start."""
        before, job = change.before, change.after
        if job.state.final:
            self._relaunching.discard(job.id)
            self.count_end(job)
        elif job.lending.pauses > before.lending.pauses:
            self._pauses.labels(job.user).inc()
        elif job.state is State.PENDING and before.state.in_progress:
            self._relaunching.add(job.id)
        elif job.attempt and before.state is State.PENDING and job.id not in self._relaunching:
            self._waits.observe(max(job.attempt.started_at - _waiting_since(job), 0))

    def collect(self) -> Iterator[Metric]:
        for metric in (self._waits, self._finished, self._pauses, self._notices, self.passes):
            for family in metric.collect():
                family.samples = [s for s in family.samples if not s.name.endswith("_created")]
                yield family


def _waiting_since(job: Job) -> float:
    return job.booking.start if job.booking else job.queued_at
