"""This acts on other boxes' changes: cancels that they ask for, and --after between boxes."""

import logging
import time
from collections.abc import Iterator
from functools import partial

from gpud.daemon.actors.dispatch import Dispatch
from gpud.daemon.lab.preflight import is_system_account
from gpud.daemon.lab.sync import Sync
from gpud.daemon.state.ledger import Ledger
from gpud.daemon.state.local_box import LocalBox
from gpud.daemon.trigger import Trigger
from gpud.model.errors import StorageError
from gpud.model.jobs import events, lifecycle
from gpud.model.jobs.job import Job
from gpud.model.options import Dependencies
from gpud.scheduling.upkeep.dependencies import any_in, resolve
from gpud.store.archive import Archive
from gpud.store.lab import offers
from gpud.store.lab.link import unusable_data_error

log = logging.getLogger(__name__)


class Followups:
    """This changes the box's own jobs, and waiting offers, when the mirror shows that it must."""

    def __init__(
        self, sync: Sync, box: LocalBox, ledger: Ledger, dispatch: Dispatch, plan_trigger: Trigger
    ) -> None:
        self.trigger = Trigger()
        self._sync = sync
        self._box = box
        self._ledger = ledger
        self._dispatch = dispatch
        self._plan_trigger = plan_trigger
        self._checked_at: dict[Dependencies, float] = {}

    async def run(self) -> None:
        while True:
            await self.trigger.changed.until(self.trigger.is_pending)
            self.trigger.mark_served(self.trigger.requested)
            try:
                await self._cancel()
                await self._check_dependencies()
            except StorageError:
                pass  # The next change of the mirror brings another try.
            except (ValueError, TypeError, LookupError) as error:
                log.warning("%s", unusable_data_error(error))

    async def _cancel(self) -> None:
        if not any(self._cancelled_jobs()):
            return
        async with self._dispatch.transaction() as ledger:
            for job in list(self._cancelled_jobs()):
                ledger.put(job)
        self._plan_trigger.wake()

    def _cancelled_jobs(self) -> Iterator[Job]:
        """Yield the jobs that someone on another box wants cancelled, as they should become."""
        if not self._box.accepts_remote_jobs():
            return
        now = self._box.now()
        for mirrored in self._sync.mirror.here.values():
            job, asked = self._ledger.jobs.get(mirrored.id), mirrored.away
            if asked and asked.cancelled_by and job and not is_system_account(job.uid):
                event = events.new("cancel", now, asked.cancelled_by, asked.cancel_note)
                if (stopped := lifecycle.cancel(job, event, now)) is not job:
                    yield stopped

    async def _check_dependencies(self) -> None:
        """Check each --after. While one of its jobs is unfinished, check it only now and then."""
        mirror, now = self._sync.mirror, time.monotonic()
        waiting = {after for after in mirror.offers.blocked if after.all}
        for after, jobs in self._ledger.backlog.blocked.items():
            if after.all and any(job.follows_away for job in jobs.values()):
                waiting.add(after)
        self._checked_at = {after: self._checked_at.get(after, now) for after in waiting}
        for after in sorted(waiting, key=lambda after: after.newest):
            unfinished = any_in(mirror.jobs, after.all) or any_in(self._ledger.jobs, after.all)
            if not unfinished or now - self._checked_at[after] > self._sync.contact_timeout:
                self._checked_at[after] = now
                await self._resolve(after, unfinished=unfinished)

    async def _resolve(self, after: Dependencies, *, unfinished: bool) -> None:
        before = await self._sync.read(partial(Archive.predecessors, after=after))
        # A job that is gone was pruned after it succeeded: a failure would have ended the wait.
        accounted_for = before.complete or (not unfinished and self._sync.is_complete)
        if before.culprit is None and not (before.met and accounted_for):
            return
        change = partial(resolve, before=before, now=self._box.now())
        ids = list(self._sync.mirror.offers.blocked.get(after, ()))
        await self._sync.write_in_batches(ids, partial(offers.amend, change=change))
        async with self._dispatch.transaction() as ledger:
            for job in list(ledger.backlog.blocked.get(after, {}).values()):
                if job.follows_away:
                    ledger.put(change(job))
        self._plan_trigger.wake()
