"""This keeps the ledger and the SQLite file in step: a change is made in both or in neither."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Protocol, TypeVar

from gpud.accounting.meter import Meter
from gpud.daemon.broadcast import Broadcast
from gpud.daemon.pacing import paced
from gpud.daemon.state import apply
from gpud.daemon.state.ledger import Ledger
from gpud.daemon.state.pruning_clock import PruningClock
from gpud.daemon.state.records_warning import RecordsWarning
from gpud.model.cards.card import CardRecord
from gpud.model.jobs.job import Change, Job
from gpud.model.jobs.notice import Notice
from gpud.model.usage.host import HostUse
from gpud.model.usage.records import Repair, WriteSet
from gpud.runner.processes import current_boot
from gpud.store.archive import Archive as Archive
from gpud.store.last_write import LastWrite, LastWriteFile
from gpud.store.store import Store

log = logging.getLogger(__name__)

T = TypeVar("T")


class Reader(Protocol):
    """A reader puts a question to one archive of finished jobs, in another thread."""

    def __call__(self, question: Callable[[Archive], T], /) -> Awaitable[T]: ...


def _uptime() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)


class Database:
    """This holds the box's own records. To change a job, use `Dispatch.transaction()`."""

    def __init__(self, path: Path, host: str, uptime: Callable[[], float] = _uptime) -> None:
        self._uptime = uptime
        self.folder, self.host = path.parent, host
        self.found_empty = not path.exists() or path.stat().st_size == 0
        # A box that joins or leaves a lab starts a new database too, but its other one is there.
        others = [other for other in self.folder.glob("*.db") if other.stat().st_size]
        self.was_used_before = (self.folder / "heartbeat").exists() and not others
        self.store = Store(path, host)
        saved = self.store.load(current_boot())
        self.install_id = saved.install_id
        self.card_records = saved.cards
        self.unread_notices = saved.notices
        self.ledger = Ledger(saved)
        self.meter = Meter(saved.spans, saved.histories)
        self.clock_listeners: list[Callable[[float], None]] = []
        """Each is told by how much the wall clock was stepped."""
        self.changed = Broadcast()
        """This is notified when a job has changed, here or elsewhere in the lab."""
        self.warning = RecordsWarning(self.folder)
        self._last_write = LastWriteFile(path)
        self.expected = self._last_write.read()
        """What the database held when an earlier daemon last wrote to it."""
        self._trusted = False
        self._pruning_clock = PruningClock(self.folder / "pruning-clock")
        self._lock = asyncio.Lock()
        # Writes have a thread to themselves, so that no listing or slow lookup delays a handover.
        self._writer = ThreadPoolExecutor(1, "store")

    def close(self) -> None:
        self._writer.shutdown()
        self.store.close()
        self._last_write.close()

    async def mark_trusted(self) -> None:
        """Record that the database agrees with the box. From now on each write is noted."""
        self._trusted = True
        await self._write(lambda: None)

    def now(self) -> float:
        """Return the wall-clock time. A step of the clock shows only once the ledger follows it."""
        return self.ledger.boot.at + self._uptime()

    @asynccontextmanager
    async def transaction(
        self,
        after_commit: Callable[[Sequence[Change]], None],
        repair: Repair | None = None,
    ) -> AsyncIterator[Ledger]:
        """Commit what the block changes in the ledger, or undo all of it."""
        async with self._lock:
            step = self.ledger.follow_clock(current_boot())
            self.meter.shift_clock(step)
            try:
                self.store.check_file()
                yield self.ledger
                await apply.consequences(self.ledger, self.now())
                if writes := replace(self.ledger.write_set(), repair=repair):
                    writes = replace(writes, spans=self.meter.closing(writes.changes, self.now()))
                    await self._write(lambda: self.store.commit(writes))
            except BaseException:
                self.ledger.roll_back()
                self.meter.shift_clock(-step)
                raise
            self.ledger.settle()
            if step:
                self.ledger.history.shift_clock(step)
            self.ledger.add_to_history(writes.changes)
            self.meter.forget(writes.spans)
            self.meter.histories.follow(writes.changes, self.now())
            if step:
                log.warning("the clock was stepped by %+.0f s", step)
                for listener in self.clock_listeners:
                    listener(step)
            if writes.changes:
                after_commit(writes.changes)
                self.changed.notify()

    async def add(
        self,
        admit: Callable[[], Awaitable[list[Job]]],
        number: Callable[[list[Job], int], list[Job]],
        first_id: int | None = None,
    ) -> list[Job]:
        """Store the drafts that `admit` gives, all or none, with nothing changing in between."""

        def store(drafts: list[Job]) -> list[Job]:
            if first_id is None:
                return self.store.add(len(drafts), partial(number, drafts))
            self.store.insert(jobs := number(drafts, first_id))
            return jobs

        async with self._lock:
            jobs = await self._write(partial(store, await admit()))
            async for job in paced(jobs):
                self.ledger.add(job)
            return jobs

    def add_stored(self, jobs: Iterable[Job]) -> None:
        """Put jobs that are already on disk into the ledger."""
        for job in jobs:
            self.ledger.add(job)

    def add_offer(self, offer: Job) -> None:
        """Let the planner consider a job from another box. It is stored only if it is claimed."""
        self.ledger.backlog.add(offer)

    def withdraw_offer(self, job_id: int) -> bool:
        """Take an offer out of the backlog, and return whether it was there."""
        offered = job_id in self.ledger.backlog.jobs and job_id not in self.ledger.jobs
        if offered:
            self.ledger.backlog.remove(job_id)
        return offered

    async def adopt(self, offers: Sequence[Job]) -> None:
        """Store claimed offers. This is called inside a transaction, which cannot undo it."""
        await self._write(lambda: self.store.insert(offers))
        for job in offers:
            self.withdraw_offer(job.id)
            self.ledger.add(replace(job, away=None))

    async def save_spans(self) -> None:
        # Without the lock, the open span of a job that is ending could overwrite its closed one.
        async with self._lock:
            spans = self.meter.unsaved
            await self._write(lambda: self.store.commit(WriteSet(spans=spans)))
            self.meter.mark_saved(spans)

    def note_host_use(self, job: Job, use: HostUse) -> None:
        """Add a reading to the job's history, unless its attempt has ended meanwhile."""
        now = self.ledger.committed(job.id)
        if now and now.state.in_progress and now.attempt and now.restarts == job.restarts:
            self.meter.histories.note_host(job.id, now.attempt, use)

    async def save_histories(self) -> None:
        """Save the jobs' histories. No transaction does, so that they delay no handover."""
        self.meter.histories.first_unsaved_end = None
        if unsaved := dict(self.meter.histories.unsaved):
            await self._write(lambda: self.store.commit(WriteSet(histories=unsaved)))
            self.meter.histories.mark_saved(unsaved)

    async def save_notices(self, user: str, unread: Sequence[Notice]) -> None:
        await self._write(lambda: self.store.save_notices(user, unread))

    async def save_cards(self, records: Sequence[CardRecord]) -> None:
        await self._write(lambda: self.store.save_cards(records))

    async def skip_ids(self, through: int) -> None:
        if through > self.store.last_id:
            await self._write(lambda: self.store.skip_ids(through))

    async def pruning_cutoff(self, age: float) -> float:
        """Return the time before which all is surely that old, even if the clock jumped ahead."""
        return await asyncio.to_thread(self._pruning_clock.cutoff, self.now(), age)

    async def prune(self, before: float, through: int | None = None) -> None:
        while await self._write(lambda: self.store.prune(before, through)):
            pass

    async def find(self, ids: Sequence[int]) -> dict[int, Job]:
        """Return those of the jobs that this box has, finished or not, as they are on disk."""
        found = {job.id: job async for job in paced(map(self.ledger.committed, ids)) if job}
        if past := [job_id for job_id in ids if job_id not in found]:
            found |= {job.id: job for job in await self.read(lambda archive: archive.get(past))}
        return found

    async def find_by_key(self, user: str, key: str) -> Job | None:
        return await asyncio.to_thread(self.store.by_key, user, key)

    async def read(self, question: Callable[[Archive], T]) -> T:
        return await asyncio.to_thread(question, self.store.archive)

    async def _write(self, work: Callable[[], T]) -> T:
        def write_and_note() -> T:
            result, store = work(), self.store
            if self._trusted:
                self._last_write.write(LastWrite(store.install_id, store.revision, store.last_id))
            return result

        return await asyncio.get_running_loop().run_in_executor(self._writer, write_and_note)
