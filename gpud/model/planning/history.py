"""The history remembers how long recent jobs ran, and when they got their cards."""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

from gpud.model.formats.quantities import HOUR, MINUTE
from gpud.model.jobs.job import Job, Kind
from gpud.model.jobs.state import State

_MAX_SAMPLES = 10
_MAX_STARTS = 32
_MAX_KEYS = 20_000
# A job that ends sooner is often a check like nvidia-smi, and says nothing of other programs.
_BRIEF = MINUTE


class MultiCardStart(NamedTuple):
    """Records when a multi-card job was queued and when it started."""

    job_id: int
    queued_at: float
    started_at: float

    def shifted(self, step: float) -> "MultiCardStart":
        return MultiCardStart(self.job_id, self.queued_at + step, self.started_at + step)


class _Run(NamedTuple):
    """Records how long a job ran, with its name and the first id of its sweep."""

    length: float
    name: str
    sweep: int | None

    def counts_for(self, job: Job) -> bool:
        in_its_sweep = job.sweep is not None and job.sweep.first == self.sweep
        return self.length >= _BRIEF or self.name == job.name or in_its_sweep


def similarity_keys(job: Job) -> tuple[Hashable, ...]:
    """Return the keys under which its owner's similar jobs are kept, the most similar first."""
    size = (job.user, job.request.gpus, job.request.mig, job.request.shared)
    return (*size, hash(job.command)), (*size, job.name), size, job.user


class History:
    """Holds the recent starts and run times from which the planner makes its estimates."""

    def __init__(self, jobs: Iterable[Job] = ()) -> None:
        self._lengths: dict[Hashable, tuple[_Run, ...]] = {}
        self._multi_card: dict[str, tuple[MultiCardStart, ...]] = {}
        self._served: dict[Hashable, float] = {}
        for job in sorted(jobs, key=lambda job: (job.finished_at is None, job.finished_at)):
            self.note_start(job)
            self.note_end(job)

    def copy(self) -> "History":
        other = History()
        other._lengths, other._multi_card = self._lengths.copy(), self._multi_card.copy()
        other._served = self._served.copy()
        return other

    def shift_clock(self, step: float) -> None:
        self._served = {kind: at + step for kind, at in self._served.items()}
        self._multi_card = {
            user: tuple(start.shifted(step) for start in own)
            for user, own in self._multi_card.items()
        }

    def most_similar(self, job: Job) -> tuple[Hashable, tuple[float, ...]]:
        """Return the key of the most similar jobs whose lengths are known, and those lengths."""
        same_command, _, same_size, _ = keys = similarity_keys(job)
        for key in keys:
            runs = self._lengths.get(key, ())
            if lengths := [r.length for r in runs if key is same_command or r.counts_for(job)]:
                return key, tuple(lengths)
        return same_size, ()

    def multi_card_starts(self, user: str) -> tuple[MultiCardStart, ...]:
        return self._multi_card.get(user, ())

    def unserved_since(self, job: Job) -> float:
        """Return when the job was queued or, if later, when its owner last got the same request."""
        return max(job.queued_at, self._served.get((job.user, job.request.shape), 0.0))

    def note_start(self, job: Job) -> None:
        if job.attempt is not None and job.parent is None and not job.preemptible:
            kind = job.user, job.request.shape
            self._served[kind] = max(self._served.pop(kind, 0.0), job.attempt.started_at)
            if len(self._served) > _MAX_KEYS:
                del self._served[next(iter(self._served))]
        if job.attempt is not None and job.multi_card:
            start = MultiCardStart(job.id, job.queued_at, job.attempt.started_at)
            starts = (*self.multi_card_starts(job.user), start)
            self._multi_card[job.user] = starts[-_MAX_STARTS:]

    def note_end(self, job: Job) -> None:
        """Record how long a job ran. A failed job counts too, because it also held its cards."""
        if job.attempt is None or job.finished_at is None or job.kind is Kind.RESERVATION:
            return
        # After a restart, its last attempt was only part of its work.
        if job.state is State.LOST or job.restarts or job.options.service:
            return
        length = job.running_time(job.finished_at)
        # A cancel soon after the start says nothing of how long similar jobs will run.
        if job.state is State.CANCELLED and length < HOUR:
            return
        self.note_length(job, length)

    def note_length(self, job: Job, length: float) -> None:
        run = _Run(length, job.name, job.sweep.first if job.sweep else None)
        for key in similarity_keys(job):
            self._lengths[key] = (*self._lengths.pop(key, ()), run)[-_MAX_SAMPLES:]
        while len(self._lengths) > _MAX_KEYS:
            del self._lengths[next(iter(self._lengths))]
