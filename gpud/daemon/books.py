"""The ledger and the database, kept in step: a change is made in both or in neither."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from gpud.accounting.meter import Meter
from gpud.daemon import apply
from gpud.daemon.ledger import Ledger
from gpud.daemon.pulse import Pulse
from gpud.model.books import Entry
from gpud.model.card import CardRecord
from gpud.model.errors import NotFound
from gpud.model.job import Change, Job
from gpud.model.notice import Notice
from gpud.model.quantities import format_ids
from gpud.model.state import State
from gpud.runner.processes import current_boot
from gpud.store.store import Store

log = logging.getLogger(__name__)

T = TypeVar("T")


class Books:
    def __init__(self, path: Path, host: str) -> None:
        self.folder, self.host = path.parent, host
        self._store = Store(path, host)
        saved = self._store.load(current_boot())
        self.install_id = saved.install_id
        self.card_records = saved.cards
        self.unread_notices = saved.notices
        self.ledger = Ledger(saved)
        self.meter = Meter(saved.spans)
        self.archive = self._store.archive
        self.on_commit: Callable[[Sequence[Change]], None] = lambda changes: None
        self._committed = Pulse()
        self._lock = asyncio.Lock()
        # Writes have a thread to themselves, so that no listing or slow lookup delays a hand-over.
        self._writer = ThreadPoolExecutor(1, "store")
        self._stepped = 0.0

    def close(self) -> None:
        self._writer.shutdown()
        self._store.close()

    def now(self) -> float:
        """Wall-clock time as the ledger counts it: a step shows only once it is allowed for."""
        return self.ledger.boot.at + time.clock_gettime(time.CLOCK_BOOTTIME)

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Ledger]:
        async with self._lock:
            step = self.ledger.follow_clock(current_boot())
            self.meter.shift_clock(step)
            try:
                yield self.ledger
                apply.consequences(self.ledger, self.now())
                if entry := self.ledger.entry():
                    entry = replace(entry, spans=self.meter.closing(entry.changes, self.now()))
                    await self._write(lambda: self._store.commit(entry))
            except BaseException:
                self.ledger.roll_back()
                self.meter.shift_clock(-step)
                raise
            self.ledger.settle()
            self.ledger.learn(entry.changes)
            self.meter.forget(entry.spans)
            if step:
                log.warning("the clock was stepped by %+.0f s", step)
                self._stepped += step
            if entry.changes:
                self.on_commit(entry.changes)
                self._committed.fire()

    async def add(
        self,
        admit: Callable[[], Awaitable[list[Job]]],
        number: Callable[[list[Job], int], list[Job]],
    ) -> list[Job]:
        """Store the drafts that `admit` gives, all or none, with nothing changing in between."""
        async with self._lock:
            drafts = await admit()
            jobs = await self._write(lambda: self._store.add(len(drafts), partial(number, drafts)))
            for job in jobs:
                self.ledger.add(job)
            return jobs

    async def save_spans(self) -> None:
        # Under the lock, or the open span of a job that is just ending could undo its last.
        async with self._lock:
            spans = self.meter.unsaved
            await self._write(lambda: self._store.commit(Entry(spans=spans)))
            self.meter.mark_saved(spans)

    async def save_notices(self, user: str, unread: Sequence[Notice]) -> None:
        await self._write(lambda: self._store.save_notices(user, unread))

    async def save_cards(self, records: Sequence[CardRecord]) -> None:
        await self._write(lambda: self._store.save_cards(records))

    async def prune(self, age: float) -> None:
        # A clock that jumped ahead has not made anything older.
        before = self.now() - max(self._stepped, 0) - age
        while await self._write(lambda: self._store.prune(before)):
            pass

    async def find(self, ids: Sequence[int]) -> list[Job]:
        found = {i: job for i in ids if (job := self.ledger.committed(i))}
        if past := [i for i in ids if i not in found]:
            found |= {job.id: job for job in await asyncio.to_thread(self._store.get, past)}
        if missing := [i for i in ids if i not in found]:
            raise NotFound(f"there is no job {format_ids(missing[:20])}: see `gpud queue --all`")
        return [found[i] for i in ids]

    async def by_key(self, user: str, key: str) -> Job | None:
        return await asyncio.to_thread(self._store.by_key, user, key)

    async def listing(self, user: str | None, states: Collection[State], limit: int) -> list[Job]:
        """Every live job in those states, and the newest `limit` finished ones, by id."""
        live = self.ledger.all_committed()
        found = {job.id: job for job in live if job.state in states and user in (None, job.user)}
        if final := [state for state in states if state.final]:
            past = await asyncio.to_thread(self._store.finished, user, final, limit)
            found |= {job.id: job for job in past}
        return [found[i] for i in sorted(found)]

    async def wait(self, job_id: int, until: Callable[[State], bool], timeout: float) -> Job:
        def reached() -> bool:
            job = self.ledger.committed(job_id)
            return job is None or until(job.state)

        await self._committed.until(reached, timeout)
        return (await self.find([job_id]))[0]

    async def _write(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._writer, work)
