"""The mirror holds the rest of the lab in memory, as the lab's database last showed it."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from gpud.accounting.loads import held_load
from gpud.accounting.meter import begin_span, running_since
from gpud.accounting.usage import Usage
from gpud.model.errors import StorageError
from gpud.model.jobs.job import Change, Job
from gpud.model.planning.backlog import Backlog
from gpud.model.planning.history import History
from gpud.model.planning.lab import BoxStatus, Contact, LabChanges
from gpud.model.planning.view import Offered
from gpud.model.usage.span import Span
from gpud.model.usage.usage import decay


@dataclass
class BoxJobs:
    """These are the unfinished jobs of one other box, and the history of its finished ones."""

    active: dict[int, Job] = field(default_factory=dict)
    claimed: dict[int, Job] = field(default_factory=dict)
    backlog: Backlog = field(default_factory=Backlog)
    history: History = field(default_factory=History)


class Mirror:
    """This is a copy of the lab's unfinished jobs, usage and boxes. `Sync` keeps it current."""

    def __init__(self, host: str, error: str | None) -> None:
        self._host = host
        self.error = error
        """Why the lab's database cannot be used at present, if it cannot."""
        self.revision: int | None = None
        self.contacts: dict[str, Contact] = {}
        self.statuses: dict[str, BoxStatus] = {}
        self.last_id = 0
        self.has_requests = False
        """Whether another box has sent this one a request that it has not begun to take."""
        self._updated_at = 0.0
        self.clear()

    def require_contact(self) -> None:
        if self.error is not None:
            raise StorageError(self.error)

    def apply(self, update: LabChanges) -> list[Change]:
        """Take in an update, and return what became of the jobs that were already known."""
        known = self.jobs
        if update.whole:
            self.clear()
        self.revision, self.contacts = update.revision, dict(update.contacts)
        self._updated_at = time.monotonic()
        self.has_requests |= update.has_requests
        for (install, user), account in update.accounts.items():
            self._usage[install].accounts[user] = account
        latest = {job.id: job for job in update.jobs}.values()
        changes = [Change(known[job.id], job) for job in latest if known.get(job.id, job) != job]
        for job in latest:
            self.put(job)
        return changes

    def put(self, job: Job) -> None:
        before = self._remove(job.id)
        assert job.away is not None
        self.last_id = max(self.last_id, job.id)
        if job.away.host not in (None, self._host):
            self._add_to_history(self.boxes[job.away.host or ""].history, before, job)
        if job.state.final:
            return
        self.jobs[job.id] = job
        if (job.booking is not None or job.options.service) and job.away.host != self._host:
            self.lasting[job.id] = job
        if job.away.host is None:
            self.offers.add(job)
            self.offered[Offered.of(job)] += 1
            self.command_bytes[job.user] += job.text_size
        elif job.away.host == self._host:
            self.here[job.id] = job
        elif job.state.in_progress:
            self.boxes[job.away.host].active[job.id] = job
        else:
            self.boxes[job.away.host].backlog.add(job)
            if job.away.claim is not None:
                self.boxes[job.away.host].claimed[job.id] = job

    def silence(self, host: str) -> float:
        """Return the seconds since the box's last heartbeat."""
        contact = self.contacts.get(host)
        return float("inf") if contact is None else contact.silence + self._age

    def in_contact(self, host: str) -> bool:
        contact = self.contacts.get(host)
        return contact is not None and contact.left > self._age

    def holders(self, *, but: str | None = None) -> Iterator[Job]:
        for host, box in self.boxes.items():
            if host != but:
                yield from (*box.active.values(), *box.claimed.values())

    def running_spans(self, now: float) -> Iterator[Span]:
        """Yield spans for jobs that run on other boxes, whose own arrive only once a minute."""
        for host, box in self.boxes.items():
            end = self._confirmed_until(host, now)
            for job in (job for job in box.active.values() if job.loan is None):
                start = running_since(job) if job.attempt else end
                loads = (held_load(job, grant) for grant in job.grants)
                yield from (replace(begin_span(load, start), end=end, host=host) for load in loads)

    def usage(self, now: float, half_life: float) -> Counter[str]:
        """Return each user's decayed usage on the other boxes, with 0 for those who only wait."""
        found: Counter[str] = Counter()
        for usage in self._usage.values():
            found.update(usage.decayed((), now, half_life))
        for host, box in self.boxes.items():
            until = self._confirmed_until(host, now)
            running = Usage({}).decayed(box.active.values(), until, half_life)
            factor = decay(now - until, half_life)
            found.update({user: seconds * factor for user, seconds in running.items()})
        for backlog in (self.offers, *(box.backlog for box in self.boxes.values())):
            found.update({user: 0 for user, lines in backlog.queue_sizes.items() if lines})
        return found

    def totals(self, now: float) -> Counter[str]:
        found: Counter[str] = Counter()
        for usage in self._usage.values():
            found.update(usage.totals((), now))
        for host, box in self.boxes.items():
            found.update(Usage({}).totals(box.active.values(), self._confirmed_until(host, now)))
        return found

    @property
    def _age(self) -> float:
        return time.monotonic() - self._updated_at

    def _confirmed_until(self, host: str, now: float) -> float:
        """Return the time up to which a box's jobs are known to have run, and can be charged."""
        return now if self.in_contact(host) else max(now - self.silence(host), 0)

    def clear(self) -> None:
        self.jobs: dict[int, Job] = {}
        """These are the lab's unfinished jobs. Of this box's own, it has only those in `here`."""
        self.here: dict[int, Job] = {}
        """These are this box's jobs that were sent with --host, or that someone wants cancelled."""
        self.offers = Backlog()
        self.offered: Counter[Offered] = Counter()
        self.lasting: dict[int, Job] = {}
        """These are the bookings and services that are not this box's."""
        self.command_bytes: Counter[str] = Counter()
        self.boxes: defaultdict[str, BoxJobs] = defaultdict(BoxJobs)
        self._usage: defaultdict[str, Usage] = defaultdict(lambda: Usage({}))

    @staticmethod
    def _add_to_history(history: History, before: Job | None, job: Job) -> None:
        if before is None or before.state.waiting:
            history.note_start(job)
        history.note_end(job)

    def _remove(self, job_id: int) -> Job | None:
        if (job := self.jobs.pop(job_id, None)) is None:
            return None
        assert job.away is not None
        self.lasting.pop(job_id, None)
        if job.away.host is None:
            self.offers.remove(job_id)
            self.offered[Offered.of(job)] -= 1
            self.command_bytes[job.user] -= job.text_size
        elif job.away.host == self._host:
            del self.here[job_id]
        elif (box := self.boxes[job.away.host]).active.pop(job_id, None) is None:
            box.backlog.remove(job_id)
            box.claimed.pop(job_id, None)
        return job
