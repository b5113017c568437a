"""This finds jobs: in this box's database, in the lab's, or in the one from before it joined."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TypeVar

from gpud.daemon.lab.remote_jobs import RemoteJobs
from gpud.daemon.pacing import paced
from gpud.daemon.state.database import Database, Reader
from gpud.model.errors import Forbidden, NotFound, Refused, StorageError
from gpud.model.formats.quantities import format_ids
from gpud.model.jobs.job import Job, Kind, User
from gpud.model.jobs.reruns import Repeat
from gpud.model.jobs.selection import Selection
from gpud.model.jobs.state import State
from gpud.store.archive import Archive

T = TypeVar("T")


class JobQueries:
    """This prefers the box's own record of a job to the lab's, which other boxes can write to."""

    def __init__(
        self,
        database: Database,
        remote: RemoteJobs,
        before_join: Archive | None,
        log_closed: Callable[[int], Awaitable[None]],
    ) -> None:
        self._database = database
        self._remote = remote
        self._mirror = remote.mirror
        self._before_join = before_join
        self._log_closed = log_closed

    @property
    def has_records_before_join(self) -> bool:
        return self._before_join is not None

    def archive(self, *, before_join: bool = False) -> Reader:
        """Return a reader for finished jobs: the lab's database if there is one, else the box's."""
        return self._read_before_join if before_join else self._remote.read

    async def archive_of(self, job: Job) -> Reader:
        """Return a reader for the database in which this job was found."""
        if job.away is not None:
            return self._remote.read
        if self._before_join is not None:
            stored = (await self._database.find([job.id])).get(job.id)
            if stored is None or stored.key != job.key:
                return self._read_before_join
        return self._database.read

    async def find(self, ids: Sequence[int], *, before_join: bool = False) -> list[Job]:
        """Return the jobs with these ids, in that order, or raise NotFound."""
        found = {} if before_join else await self._database.find(ids)

        def missing() -> list[int]:
            return [job_id for job_id in ids if job_id not in found]

        if self._remote.in_lab and not before_join and missing():
            found |= await self._find_in_lab(missing())
        if (before_join or self._before_join is not None) and missing():
            older = await self._read_before_join(partial(Archive.get, ids=missing()))
            found |= {job.id: job for job in older}
        if missing():
            raise NotFound(
                f"there is no job {format_ids(missing()[:20])}: `gpud queue --all` lists the jobs"
            )
        return [found[job_id] for job_id in ids]

    async def find_one(self, job_id: int, *, before_join: bool = False) -> Job:
        return (await self.find([job_id], before_join=before_join))[0]

    async def find_own(self, user: User, ids: Sequence[int]) -> list[Job]:
        """Return the jobs, if the user may change all of them."""
        jobs = await self.find(ids)
        async for job in paced(jobs):
            if not job.is_open_to(user):
                raise Forbidden(
                    f"{job.kind} {job.id} belongs to {job.user}: only they or an admin may do that"
                )
        return jobs

    async def last(self, user: User) -> Job:
        """Return the first job of the user's latest submit, on any box."""
        # This box's records alone could give an older job, which the user may be about to cancel.
        self._mirror.require_contact()
        question = partial(Archive.latest_of, user=user.name)
        newest = [await read(question) for read in self._archives(before_join=False)]
        if not any(newest):
            raise NotFound("`last` stands for your latest submit, and there is none on record")
        job = await self.find_one(max(filter(None, newest)))
        if job.sweep is not None:
            # The jobs of a sweep that ended long ago may no longer be on record.
            with contextlib.suppress(NotFound):
                return await self.find_one(job.sweep.first)
        return job

    async def reruns(self, ids: Sequence[int], *, before_join: bool = False) -> list[Repeat]:
        """Return the jobs that repeat any of these, and those of these that repeat another."""
        found: dict[int, Repeat] = {}
        for read in self._archives(before_join=before_join):
            found |= {each.id: each for each in await read(partial(Archive.reruns, ids=ids))}
        return sorted(found.values())

    async def unfinished(self) -> dict[int, Job]:
        await self._remote.catch_up(statuses=True)
        remote = {
            job.id: job
            for job in self._mirror.jobs.values()
            if job.id not in self._mirror.here or _is_being_claimed(job)
        }
        return remote | {job.id: job for job in self._database.ledger.all_committed()}

    async def listing(
        self, wanted: Selection, limit: int, *, before_join: bool = False
    ) -> list[Job]:
        """Return every selected job that is unfinished, and the newest `limit` finished ones."""
        # Anyone can ask for the web page's ended jobs, so those must not cost a look at the queue.
        only_finished = before_join or all(state.final for state in wanted.states)
        if only_finished and not before_join:
            await self._remote.catch_up()
        unfinished = () if only_finished else (await self.unfinished()).values()
        found = {job.id: job async for job in paced(unfinished) if wanted.has_unfinished(job)}
        if any(state.final for state in wanted.states):
            question = partial(Archive.finished, wanted=wanted, limit=limit)
            finished: dict[int, Job] = {}
            going_on = self._database.ledger.committed
            for read in self._archives(before_join=before_join):
                ended = await read(question)
                # Another box may have ended the lab's copy of a job that goes on here.
                finished |= {job.id: job for job in ended if before_join or not going_on(job.id)}
            found |= {job_id: finished[job_id] for job_id in sorted(finished)[-limit:]}
        return [found[job_id] for job_id in sorted(found)]

    async def wait(self, job_id: int, until: Callable[[State], bool], timeout: float) -> None:
        """Return when the job's state meets the condition, the job ends, or the time is up."""
        is_remote = self._remote.in_lab and job_id not in await self._database.find([job_id])
        if is_remote:
            await self._remote.catch_up()

        def reached() -> bool:
            job = self._database.ledger.committed(job_id)
            if job is None and is_remote:
                job = self._mirror.jobs.get(job_id)
                # Only the lab's database can say how it ended.
                return self._mirror.error is None if job is None else until(job.state)
            return job is None or until(job.state)

        await self._database.changed.until(reached, timeout)
        # Whoever follows the log stops reading once this returns.
        await self._log_closed(job_id)

    def _archives(self, *, before_join: bool) -> list[Reader]:
        """Return readers for each database that can be asked now, with the most trusted last."""
        if before_join:
            return [self._read_before_join]
        if self._remote.in_lab and self._mirror.error is None:
            return [self._remote.read, self._database.read]
        return [self._database.read]

    async def _find_in_lab(self, ids: Sequence[int]) -> dict[int, Job]:
        """Look for jobs in the lab. This box may claim one meanwhile, so look here again too."""
        await self._remote.catch_up(statuses=True)
        unfinished = self._mirror.jobs
        found = await self._database.find([each for each in ids if each in self._mirror.here])
        found = {job_id: unfinished[job_id] for job_id in ids if job_id in unfinished} | found
        if rest := [job_id for job_id in ids if job_id not in found]:
            found |= {job.id: job for job in await self._finished_in_lab(rest)}
            found |= await self._database.find(rest)
        return found

    async def _finished_in_lab(self, ids: Sequence[int]) -> list[Job]:
        question = partial(Archive.get, ids=ids)
        try:
            return await self._remote.read(question)
        except StorageError as error:
            if self.has_records_before_join and len(await self._read_before_join(question)) > 0:
                hint = "For the job with that id from before this box joined, add --before-join"
                raise StorageError(f"{error}\n{hint}") from None
            raise

    async def _read_before_join(self, question: Callable[[Archive], T], /) -> T:
        if self._before_join is None:
            raise Refused(
                "this box has no records from before it joined a lab: leave out --before-join"
            )
        return await asyncio.to_thread(question, self._before_join)


def _is_being_claimed(job: Job) -> bool:
    """Return whether this box has claimed the job, and may not have stored it yet."""
    return job.away is not None and job.away.environment is not None


def state_its_kind(job: Job) -> str:
    """Return the start of a refusal that is about the job's kind."""
    kinds = {Kind.JOB: "a submitted job", Kind.RUN: "an interactive job"}
    return f"{job.id} is {kinds.get(job.kind, 'a reservation')}"
