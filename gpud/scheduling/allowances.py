"""What a job may have to wait for besides cards: its user's caps, CPUs and host memory."""

from collections import Counter, defaultdict

from gpud.model.job import Job
from gpud.model.quantities import count
from gpud.model.reason import Reason
from gpud.model.snapshot import Snapshot

_FLAGS = {"cpus": "CPUs", "mem": "memory"}


class Allowances:
    """Only declared amounts count: a job without --cpus or --mem neither waits nor is limited."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._taken: Counter[tuple[str, int | None]] = Counter()
        self._cardless: Counter[str] = Counter()
        self._held: defaultdict[str, float] = defaultdict(float)
        self._fractions = {d.profile: d.fraction for card in snapshot.cards for d in card.devices}
        for job in snapshot.active.values():
            self.take(job)

    def take(self, job: Job) -> None:
        self._cardless[job.user] += job.request.gpus == 0
        self._held[job.user] += self._cards(job)
        for name in _FLAGS:
            if amount := getattr(job.request, name):
                self._taken[name, self._source(job, name)[0]] += amount

    def shortage(self, job: Job) -> Reason | None:
        most = self._snapshot.policy.cardless_jobs
        if job.request.gpus == 0 and self._cardless[job.user] >= most:
            return Reason("cardless_limit", f"one user may run {most} jobs with no card at a time")
        cap, cards = self._snapshot.policy.cap(job.user), self._cards(job)
        # Rounded, so that seven sevenths are one card.
        if cap is not None and cards and round(self._held[job.user] + cards, 6) > cap:
            return Reason("user_cap", f"{job.user} may hold {count(cap, 'card')} at a time")
        for name, noun in _FLAGS.items():
            if amount := getattr(job.request, name):
                source, size = self._source(job, name)
                if self._taken[name, source] + amount > size:
                    return Reason(name, f"waiting for {noun} that other jobs asked for")
        return None

    def _cards(self, job: Job) -> float:
        """What counts against the cap. A job inside a reservation adds nothing to it."""
        if job.parent is not None:
            return 0
        return job.request.gpus * self._fractions.get(job.request.mig, 1)

    def _source(self, job: Job, name: str) -> tuple[int | None, int]:
        """A job draws on its reservation's amount if that has one, and otherwise on the box's."""
        parent = None if job.parent is None else self._snapshot.active.get(job.parent)
        if parent is not None and (reserved := getattr(parent.request, name)):
            return parent.id, reserved
        return None, self._snapshot.box.cpus if name == "cpus" else self._snapshot.box.memory
