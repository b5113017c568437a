"""This changes submitted jobs. Each answer comes after the change is on disk and planned for."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from math import inf

from gpud.daemon.actors.dispatch import Dispatch
from gpud.daemon.lab.boxes import Boxes
from gpud.daemon.lab.remote_jobs import RemoteJobs
from gpud.daemon.pacing import paced, work_out
from gpud.daemon.services.queries import JobQueries
from gpud.daemon.state.database import Database
from gpud.daemon.state.local_box import LocalBox
from gpud.daemon.trigger import Trigger
from gpud.model.edits import BoxRequest, Edit
from gpud.model.errors import GpudError, Refused
from gpud.model.formats.quantities import format_jobs, from_ranges, to_ranges
from gpud.model.jobs import events
from gpud.model.jobs.job import Job, JobEvent, Kind, User
from gpud.notices.job_events import describe_edit
from gpud.runner.runner import Runner
from gpud.scheduling import edits
from gpud.scheduling.extension import with_limit

_Part = Callable[..., Awaitable[None]]
"""It changes the jobs that are in one place, or with `check_only` says whether it could."""


@dataclass(frozen=True)
class JobEdits:
    """This applies an edit to jobs on this box, to offers, and to jobs on other boxes."""

    box: LocalBox
    boxes: Boxes
    remote: RemoteJobs
    queries: JobQueries
    dispatch: Dispatch
    database: Database
    runner: Runner
    trigger: Trigger

    async def edit(self, user: User, edit: Edit) -> list[Job]:
        """Change all the jobs or none. If they are in several places, each is asked first."""
        named = await self.queries.find_own(user, list(dict.fromkeys(edit.ids)))
        await work_out(len(named), edits.check_states, edit, named)
        parts = await self._parts(user, edit, named)
        if len(parts) > 1:
            for _, change in parts:
                await change(check_only=True)
        done: list[Job] = []
        for jobs, change in parts:
            try:
                await change(check_only=False)
            except GpudError as error:
                if not done:
                    raise
                ids = format_jobs(to_ranges(job.id for job in done))[:200]
                raise type(error)(f"only {ids} changed. For the others: {error}") from None
            done += jobs
        return await self.queries.find([job.id for job in named])

    async def edit_here(self, by: str, edit: Edit, *, check_only: bool) -> None:
        """Change jobs of this box. The caller has checked who may."""
        related = await self._related(edit, (await self.database.find(edit.ids)).values())
        async with self.dispatch.transaction() as ledger:
            # No job can start or end from here on.
            unfinished = [job.id for job in related.values() if not job.state.final]
            ended = await self.database.find([i for i in unfinished if i not in ledger.jobs])
            known, now = related | ended | ledger.jobs, self.box.now()
            size = len(edit.ids) + len(edit.rest_of_sweeps)
            changed = await work_out(size, edits.apply, self.box.snapshot(now), edit, known, now)
            supervised = [known[i] for i in edit.ids if _changes_running_limit(edit, known[i])]
            for job in supervised:
                self.runner.control(job).check_time_limit()
            async for job in paced(
                _with_events(by, edit, known, () if check_only else changed, now)
            ):
                ledger.put(job)
        if not check_only:
            try:
                await _all_of([self._tell_supervisor(job) for job in supervised])
            except GpudError as error:
                if len(changed) > 1:
                    raise type(error)(f"{error}\nThe other jobs were changed") from None
                raise
            finally:
                await self.trigger.wake_and_wait()

    async def _parts(
        self, user: User, edit: Edit, named: Sequence[Job]
    ) -> list[tuple[list[Job], _Part]]:
        """Return the jobs in each place, with the function that changes them."""
        targets = {job.id: job for job in named if edit.changes_each_job}
        if edit.at_once is not None:
            unfinished = await self.queries.unfinished()
            targets |= {job.id: job for job in edits.rest_of_sweeps(named, unfinished)}
        places: defaultdict[tuple[bool, str | None], list[Job]] = defaultdict(list)
        async for job in paced(targets.values()):
            places[job.away is None, job.away.host if job.away else None].append(job)
        parts: list[tuple[list[Job], _Part]] = []
        # Offers go first, as they are the likeliest to start meanwhile.
        for jobs in sorted(places.values(), key=lambda jobs: not jobs[0].offered):
            own = edit.for_part(job.id for job in jobs)
            if jobs[0].away is None:
                parts.append((jobs, partial(self.edit_here, user.name, own)))
            elif jobs[0].offered:
                parts.append((jobs, partial(self._edit_offers, user.name, own, jobs)))
            else:
                host = self.boxes.host_to_ask(jobs, "edit")
                parts.append((jobs, partial(self._ask, host, BoxRequest.of(user, edit=own))))
        return parts

    async def _ask(self, host: str, request: BoxRequest, *, check_only: bool) -> None:
        await self.remote.ask(host, replace(request, check_only=check_only))

    async def _edit_offers(
        self, by: str, edit: Edit, offers: Sequence[Job], *, check_only: bool
    ) -> None:
        def admit(jobs: list[Job]) -> list[Job]:
            """Check the jobs and leave them as they are, since each box has its own defaults."""
            for alike in edits.by_request(jobs):
                self.boxes.first_admitting(alike)
            return jobs

        related, now = await self._related(edit, offers), self.box.now()
        snapshot = replace(self.box.snapshot(now), backlog=self.remote.mirror.offers)
        before = {job.id: job for job in offers}
        changed = edits.apply(snapshot, edit, related | before, now, admit)
        if not check_only:
            await self.remote.replace_offers(
                before, list(_with_events(by, edit, before, changed, now))
            )

    async def _related(self, edit: Edit, jobs: Iterable[Job]) -> dict[int, Job]:
        """Return the jobs, those that they are to wait for, and all that could form a circle."""
        related = {job.id: job for job in jobs}
        if edit.changes_dependencies:
            awaited = from_ranges((*(edit.after or ()), *(edit.after_any or ())))
            related |= await self.queries.unfinished()
            related |= {job.id: job for job in await self.queries.find(awaited)}
        return related

    async def _tell_supervisor(self, before: Job) -> None:
        """Send the job's new limit. If it has just reached the old one, record that one again."""
        if (job := self.database.ledger.committed(before.id)) is None or job.attempt is None:
            return
        try:
            await self.runner.control(job).send_time_limit()
        except Refused:
            limit, token = before.request.time_limit, job.attempt.token

            def undo(now: Job) -> Job:
                if now.attempt is None or now.attempt.token != token:
                    return now
                earlier = before.events if now.events == job.events else now.events
                return replace(with_limit(now, limit), events=earlier)

            await self.dispatch.change([job.id], undo)
            raise


def _with_events(
    by: str, edit: Edit, before: Mapping[int, Job], changed: Iterable[Job], now: float
) -> Iterator[Job]:
    """Yield the changed jobs, each with its event. Jobs that change alike share one event."""
    named, detail = set(edit.ids), describe_edit(edit)
    only_time = edit.request.keys() == {"time_limit"} and edit == Edit(
        edit.ids, edit.request, may_end=edit.may_end
    )

    @cache
    def event(is_named: bool, old_limit: float | None) -> JobEvent:
        if not is_named:
            return events.new("edit", now, by, f"--at-once {edit.at_once or 'none'}")
        longer = only_time and (edit.request["time_limit"] or inf) > (old_limit or inf)
        return events.new("extend" if longer else "edit", now, by, detail)

    for job in changed:
        old = before[job.id]
        yield events.recorded(event(job.id in named, old.request.time_limit), old, job)


def _changes_running_limit(edit: Edit, job: Job) -> bool:
    """Return whether a supervisor must be told. A repeated edit tells it again, to be sure."""
    return "time_limit" in edit.request and job.kind is not Kind.RESERVATION and bool(job.attempt)


async def _all_of(work: Sequence[Awaitable[None]]) -> None:
    """Await all of the work, and then raise the first error."""
    for result in await asyncio.gather(*work, return_exceptions=True):
        if result is not None:
            raise result
