"""The ledger holds the unfinished jobs and the usage totals in memory."""

from collections import Counter
from collections.abc import Sequence

from gpud.accounting.usage import Usage, interval_of
from gpud.model.jobs import lifecycle
from gpud.model.jobs.grant import overcommitted_devices
from gpud.model.jobs.job import Change, Job
from gpud.model.planning.backlog import Backlog
from gpud.model.planning.history import History
from gpud.model.usage.records import SavedState, WriteSet
from gpud.model.usage.usage import Boot, Interval

# Smaller differences between the wall clock and the uptime are noise from reading the two.
_MIN_STEP = 1.0


class Ledger:
    """The ledger decides which cards are taken. It can undo a transaction that fails to commit."""

    def __init__(self, saved: SavedState) -> None:
        self.boot = saved.boot
        self.usage = Usage(saved.accounts)
        self.jobs: dict[int, Job] = {}
        self.active: dict[int, Job] = {}
        self.command_bytes: Counter[str] = Counter()
        self.spools: Counter[str | None] = Counter()
        """This counts how many unfinished jobs need each file of the spool."""
        self.pausable: set[int] = set()
        """These are the unfinished jobs that have --pausable."""
        self.backlog = Backlog()
        self.withheld: list[set[int]] = []
        """These jobs must not start, as a change to them is only partly done."""
        self.failures = Counter(saved.failures)
        """This counts the failures in each sweep with --fail-fast, by the sweep's first id."""
        self._ended: list[Job] = []
        self.history = History([*saved.recent, *saved.live])
        for job in saved.live:
            self.add(job)
        self.settle()

    def committed(self, job_id: int) -> Job | None:
        """Return an unfinished job as it is on disk, even while a change is being written."""
        change = self._changes.get(job_id)
        return change.before if change else self.jobs.get(job_id)

    def all_committed(self) -> list[Job]:
        return list((self.jobs | self._before_changes()).values())

    @property
    def changed(self) -> list[Job]:
        """These are the jobs that the open transaction has changed."""
        return [change.after for change in self._changes.values()]

    def committed_active(self) -> dict[int, Job]:
        on_disk = self.active | self._before_changes()
        return {job_id: job for job_id, job in on_disk.items() if job.state.in_progress}

    def add(self, job: Job) -> None:
        """Take in a job that is already on disk."""
        if job.state.final:
            return
        self.jobs[job.id] = job
        self.command_bytes[job.user] += job.text_size
        self.spools[job.spool] += 1
        if job.options.pausable:
            self.pausable.add(job.id)
        if job.state.in_progress:
            self.active[job.id] = job
        else:
            self.backlog.add(job)

    def put(self, job: Job) -> None:
        """Replace an unfinished job, as part of the open transaction."""
        before = self.committed(job.id)
        assert before is not None
        if job is self.jobs.get(job.id):
            return
        self._changes[job.id] = Change(before, job)
        if job == before:
            del self._changes[job.id]
        self._remove(job.id)
        self.add(job)
        if job.state.final:
            self._ended.append(job)

    def take_ended(self) -> list[Job]:
        """Return the jobs that the open transaction has ended since this was last called."""
        ended, self._ended = self._ended, []
        return ended

    def release(self, job: Job, after: Job, until: float, half_life: float) -> None:
        """Put in a job that has given up its grants, and charge for them."""
        self.put(after)
        if interval := interval_of(job, until):
            self.charge(interval, half_life)

    def charge(self, interval: Interval, half_life: float) -> None:
        self._intervals.append(interval)
        self.usage.charge(interval, half_life)

    def follow_clock(self, boot: Boot) -> float:
        """If the wall clock was stepped, keep ages and time left as they were. Return the step."""
        step = boot.at - self.boot.at if boot.id == self.boot.id else 0.0
        if boot.id == self.boot.id and abs(step) < _MIN_STEP:
            return 0.0
        self.boot = boot
        if step:
            self.usage.shift_clock(step)
            for job in list(self.jobs.values()):
                self.put(lifecycle.shift_clock(job, step))
        return step

    def write_set(self) -> WriteSet:
        """Return what the open transaction has changed, after checking that all grants fit."""
        if self._changes and (
            over := overcommitted_devices({j.id: j.grants_in_use for j in self.active.values()})
        ):
            raise AssertionError(f"refusing to commit a plan that over-grants {', '.join(over)}")
        before = self._settled_usage.accounts
        return WriteSet(
            changes=list(self._changes.values()),
            intervals=self._intervals,
            accounts={user: a for user, a in self.usage.accounts.items() if a != before.get(user)},
            boot=None if self.boot == self._settled_boot else self.boot,
        )

    def add_to_history(self, changes: Sequence[Change]) -> None:
        """Add changes that are on disk to the history, which cannot undo them."""
        for change in changes:
            if change.before.state.waiting:
                self.history.note_start(change.after)
            self.history.note_end(change.after)

    def settle(self) -> None:
        """End the open transaction, and keep its changes."""
        self._ended = []
        self._changes: dict[int, Change] = {}
        self._intervals: list[Interval] = []
        self._settled_usage = self.usage.copy()
        self._settled_boot = self.boot
        self._settled_failures = self.failures.copy()

    def roll_back(self) -> None:
        for job_id, change in self._changes.items():
            self._remove(job_id)
            self.add(change.before)
        self.usage, self.boot = self._settled_usage, self._settled_boot
        self.failures = self._settled_failures
        self.settle()

    def _before_changes(self) -> dict[int, Job]:
        return {job_id: change.before for job_id, change in self._changes.items()}

    def _remove(self, job_id: int) -> None:
        if (job := self.jobs.pop(job_id, None)) is None:
            return
        self.command_bytes[job.user] -= job.text_size
        self.pausable.discard(job_id)
        self.spools[job.spool] -= 1
        if not self.spools[job.spool]:
            del self.spools[job.spool]
        if self.active.pop(job_id, None) is None:
            self.backlog.remove(job_id)
