"""This sends jobs to other boxes, and changes jobs that are not on this box."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from gpud.daemon.broadcast import Broadcast
from gpud.daemon.lab.box_requests import OutgoingRequests
from gpud.daemon.lab.boxes import Boxes
from gpud.daemon.lab.sync import Sync
from gpud.daemon.state.database import Reader
from gpud.model.edits import BoxRequest
from gpud.model.errors import StorageError
from gpud.model.jobs.job import Job, JobEvent, User
from gpud.model.submission import Context
from gpud.scheduling import admission
from gpud.store.lab import members, offers

# This is long enough for another box to act, so that the answer can say what it did.
_REACTION_TIMEOUT = 1.0


class OutgoingJobs:
    """These are the `RemoteJobs` of a box that is in a lab. That protocol describes the methods."""

    in_lab = True

    def __init__(self, sync: Sync, boxes: Boxes, jobs_changed: Broadcast) -> None:
        self.mirror = sync.mirror
        self.read: Reader = sync.read
        self._sync = sync
        self._boxes = boxes
        self._local = boxes.local
        self._jobs_changed = jobs_changed
        self._requests = OutgoingRequests(sync, jobs_changed)

    async def catch_up(self, *, statuses: bool = False) -> None:
        await self._sync.catch_up(statuses=statuses)

    def destination(self, host: str | None) -> str | None:
        return None if host == self._local.host else host

    async def take_ids(self, count: int) -> int:
        async with self._sync.connection() as link:
            return await link.query(offers.take_ids, count)

    async def earlier_offer(self, user: User, key: str) -> Job | None:
        async with self._sync.connection() as link:
            return next(iter(await link.query(offers.by_key, self._sync.me, user.name, key)), None)

    def admit(self, drafts: Sequence[Job]) -> None:
        user, now = drafts[0].user, self._local.now()
        size = self.mirror.command_bytes[user] + sum(job.text_size for job in drafts)
        admission.check_commands(size)
        admission.check_services(self._local.snapshot(now), drafts)
        snapshot = self._boxes.first_admitting(drafts).snapshot(now)
        admission.admit(replace(snapshot, backlog=self.mirror.offers), drafts, {}, now)

    async def offer(self, jobs: Sequence[Job], context: Context) -> Job:
        try:
            async with self._sync.connection() as link:
                stored = await link.call(offers.offer, self._sync.me, jobs, context)
                # They are known from the start, so that even a very short job's end is a change.
                self._sync.add_to_mirror(stored)
        except StorageError as error:
            raise StorageError(
                f"{error}\nIt may have been queued all the same. "
                "When the database works again, check with `gpud queue --mine`"
            ) from None
        await self.catch_up()
        latest = self.mirror.jobs.get(stored[0].id)
        if latest and (not latest.offered or await self._boxes.first_with_room(latest)):
            await self._wait_for([latest], lambda job: job.state.in_progress)
        return stored[0]

    async def cancel(self, event: JobEvent, jobs: Sequence[Job]) -> None:
        # The last job goes first, so that none starts because one ahead of it has gone.
        ids = sorted((job.id for job in jobs), reverse=True)
        await self._sync.write_in_batches(ids, partial(offers.cancel, event=event))
        await self._wait_for(jobs, lambda job: job.ending is not None)

    async def amend(self, jobs: Sequence[Job], change: Callable[[Job], Job]) -> None:
        ids = [job.id for job in jobs]
        await self._sync.write_in_batches(ids, partial(offers.amend, change=change))

    async def replace_offers(self, before: Mapping[int, Job], after: Sequence[Job]) -> None:
        async with self._sync.connection() as link:
            await link.call(offers.replace_all, before, after)

    async def ask(self, host: str, request: BoxRequest) -> None:
        await self._requests.ask(host, request)

    async def forget(self, user: User, host: str) -> int:
        async with self._sync.connection() as link:
            return await link.call(members.forget, host, user.name, self._local.now())

    async def _wait_for(self, jobs: Sequence[Job], done: Callable[[Job], bool]) -> None:
        """Wait a moment for the mirror to show each job as `done`, or as finished."""

        def all_done() -> bool:
            latest = (self.mirror.jobs.get(job.id) for job in jobs)
            return all(job is None or done(job) for job in latest)

        await self._jobs_changed.until(all_done, _REACTION_TIMEOUT)
