"""This changes jobs and cards. Each answer comes after the change is on disk and planned for."""

import logging
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import filterfalse

from gpud.daemon.actors.attempts import Attempts
from gpud.daemon.actors.dispatch import Dispatch
from gpud.daemon.lab.boxes import Boxes, refusal_to_change
from gpud.daemon.lab.remote_jobs import RemoteJobs
from gpud.daemon.pacing import paced, work_out
from gpud.daemon.services.batches import change_in_batches, withholding
from gpud.daemon.services.queries import JobQueries, state_its_kind
from gpud.daemon.state.local_box import LocalBox
from gpud.daemon.state.telemetry import Telemetry
from gpud.daemon.trigger import Trigger
from gpud.model.cards.card import Drain
from gpud.model.edits import BoxRequest
from gpud.model.errors import Forbidden, Refused, StorageError
from gpud.model.formats.quantities import format_ids
from gpud.model.jobs import events, lifecycle
from gpud.model.jobs.job import Ending, Job, JobEvent, Kind, User
from gpud.model.jobs.naming import matches_name, ssh_line
from gpud.model.jobs.state import HELD_BY_RESTORE, State
from gpud.model.reason import Reason
from gpud.model.sweep import FAIL_FAST
from gpud.notices.job_events import describe_ids
from gpud.scheduling.upkeep import dependencies

log = logging.getLogger(__name__)

_HELD_BY_GPUD = (FAIL_FAST, HELD_BY_RESTORE)


@dataclass(frozen=True)
class JobControl:
    """This checks who may change a job. Where `ids` may be None, that means all of the user's."""

    box: LocalBox
    boxes: Boxes
    remote: RemoteJobs
    queries: JobQueries
    dispatch: Dispatch
    attempts: Attempts
    telemetry: Telemetry
    trigger: Trigger

    async def select(
        self,
        user: User,
        ids: Sequence[int] | None,
        name: str | None,
        *,
        waiting: bool,
        owner: str | None = None,
    ) -> list[Job]:
        """Return those of the jobs that match the name, and with `waiting` have not started.

        An `owner` is matched by the name in each job, so their account need not exist any more.
        """
        if owner not in (None, user.name) and not user.admin:
            raise Forbidden("only an admin can cancel another user's jobs: use sudo")
        if ids is None:
            jobs = await self._all_of(owner or user.name)
        else:
            jobs = await self.queries.find_own(user, ids)
            jobs = [job for job in jobs if owner in (None, job.user)]
        if name is not None:
            jobs = [job async for job in paced(jobs) if matches_name(name, job.name)]
        if waiting:
            # A booking waits too, but someone who clears their queue does not mean to lose it.
            jobs = [job for job in jobs if job.state.waiting and (ids or not job.booking)]
        return jobs

    async def cancel(
        self,
        user: User,
        ids: Sequence[int] | None,
        name: str | None = None,
        *,
        owner: str | None = None,
        note: str | None = None,
    ) -> list[Job]:
        jobs = await self.select(user, ids, name, waiting=False, owner=owner)
        event = self._event("cancel", user, note)
        remote = [job for job in jobs if job.away is not None and not job.state.final]
        reachable = [job for job in remote if self.boxes.can_cancel(job)]
        if ids is not None and len(reachable) < len(remote):
            raise refusal_to_change(next(job for job in remote if job not in reachable), "cancel")
        with withholding(self.dispatch, jobs):
            # Offers go first, or they would get the cards of the jobs that are stopped.
            try:
                await self._cancel_remote(event, [job for job in reachable if job.offered])
            finally:
                changed = await self._cancel_local(event, [job for job in jobs if job.away is None])
        await self._cancel_remote(event, [job for job in reachable if not job.offered])
        return await self._after_planning(jobs, changed)

    async def cancel_waiting(
        self, user: User, jobs: Sequence[Job], note: str | None = None
    ) -> list[Job]:
        """Cancel the jobs, but leave alone any that starts before its own box hears of this."""
        event = self._event("cancel", user, note)
        elsewhere: defaultdict[str | None, list[Job]] = defaultdict(list)
        for job in jobs:
            if job.away and not job.offered and self.boxes.can_cancel(job):
                elsewhere[job.away.host].append(job)
        hosts = {self.boxes.host_to_ask(there, "cancel"): there for there in elsewhere.values()}
        changed = await self.cancel_waiting_here(event, jobs)
        for host, there in hosts.items():
            ids = tuple(job.id for job in there)
            await self.remote.ask(host, BoxRequest.of(user, cancel_if_waiting=ids, note=note))
        after = await self._latest(jobs, changed)
        return [job for job in after if job.state.waiting or job.state is State.CANCELLED]

    async def cancel_waiting_here(self, event: JobEvent, jobs: Sequence[Job]) -> dict[int, Job]:
        """Cancel those of the jobs that are waiting on this box, or as offers."""

        def cancel(job: Job) -> Job:
            return lifecycle.cancel(job, event, event.at) if job.state.waiting else job

        with withholding(self.dispatch, jobs):
            if offers := [job for job in jobs if job.offered]:
                await self.remote.amend(offers[::-1], cancel)
            changed = await change_in_batches(self.dispatch, event, jobs, cancel)
        await self.trigger.wake_and_wait()
        return changed

    async def dependents(self, jobs: Sequence[Job]) -> dict[int, list[int]]:
        """Return, for each of these jobs, the --after jobs that would be cancelled with it."""
        unfinished = await self.queries.unfinished()
        blocked = [job for job in unfinished.values() if job.blocked]
        named = {job.id for job in jobs if job.id in unfinished}
        return await work_out(len(blocked), dependencies.dependents, blocked, named)

    async def hold(self, user: User, ids: Sequence[int] | None) -> list[Job]:
        """Hold the jobs that are waiting, and leave the others as they are."""
        jobs = await self._submitted_jobs(user, ids)
        hold = partial(lifecycle.hold, by=user.name)
        with withholding(self.dispatch, jobs):
            return await self._amend(user, jobs, hold, "hold", named=bool(ids))

    async def unhold(self, user: User, ids: Sequence[int] | None) -> list[Job]:
        def is_allowed(job: Job) -> bool:
            return user.admin or job.held_by in (None, user.name, *_HELD_BY_GPUD)

        def unhold_if_allowed(job: Job) -> Job:
            return lifecycle.unhold(job, self.box.now()) if is_allowed(job) else job

        jobs = await self._submitted_jobs(user, ids)
        if ids and (job := next(filterfalse(is_allowed, jobs), None)):
            raise Forbidden(f"job {job.id} was held by {job.held_by}: only an admin may unhold it")
        return await self._amend(user, jobs, unhold_if_allowed, "unhold", named=bool(ids))

    async def requeue(self, user: User, job_id: int, restarts: int) -> Job:
        """Stop the attempt that followed so many `restarts`, and queue the same job again."""
        (job,) = await self.queries.find_own(user, [job_id])
        if job.kind is not Kind.JOB:
            raise Refused(f"{state_its_kind(job)}, and only a submitted job can be requeued")
        if job.away is not None and job.state.in_progress:
            raise Refused(f"job {job_id} is on {job.away.host}: run this command there")

        def stop_attempt(job: Job) -> Job:
            if job.restarts != restarts or job.attempt is None or job.ending is not None:
                return job
            return lifecycle.stop(job, lifecycle.requeued_by(user.name), self.box.now())

        await self.dispatch.change(
            [job_id], events.recording(self._event("requeue", user), stop_attempt)
        )
        (job,) = await self._after_planning([job], {})
        if job.being_preempted or job.restarts > restarts:
            return job
        if job.state.final:
            raise Refused(f"job {job_id} has ended: to run it again, use `gpud rerun {job_id}`")
        raise Refused(f"job {job_id} {'is being stopped' if job.ending else 'has not started'}")

    async def release(self, user: User, job_id: int) -> Job:
        job = await self._reservation(user, job_id, "to end it, use `gpud cancel`")
        state = State.SUCCEEDED if job.state.in_progress else State.CANCELLED
        ending = Ending(state, Reason("released", f"released by {user.name}"))
        release = events.recording(
            self._event("release", user), lambda job: lifecycle.stop(job, ending, self.box.now())
        )
        await self.dispatch.change([job.id], release)
        await self.trigger.wake_and_wait()
        await self.queries.wait(job_id, lambda state: state.final, timeout=1)
        return await self.queries.find_one(job_id)

    async def environment(self, user: User, job_id: int, pid: int) -> dict[str, str]:
        """Return the variables that make the shell of process `pid` use a reservation's cards."""
        job = await self._reservation(user, job_id, "gpud sets its variables when it starts")
        if job.state is State.PENDING:
            raise Refused(f"reservation {job_id} has no cards yet: add --wait to wait for them")
        if job.state is not State.RUNNING:
            raise Refused(f"reservation {job_id} has ended: make another with `gpud reserve`")
        return self.dispatch.logins.variables(job, user.uid, pid)

    async def drain(
        self, user: User, indices: Sequence[int] | None, drain: Drain | None
    ) -> list[int]:
        """Drain these cards, or all for None. If `drain` is None, undrain them instead."""
        if not user.admin:
            raise Forbidden("only an admin can drain or undrain cards: use sudo")
        changed = await self.telemetry.set_drain(indices, drain)
        cards = "every card" if indices is None else f"card {format_ids(indices)}"
        note = f": {drain.note}" if drain and drain.note else ""
        log.info("%s %s %s%s", user.name, "drained" if drain else "undrained", cards, note)
        await self.trigger.wake_and_wait()
        return changed

    async def forget(self, user: User, host: str) -> int:
        if not user.admin:
            raise Forbidden("only an admin can take a box out of the lab: use sudo")
        return await self.remote.forget(user, host)

    def _event(self, kind: str, user: User, note: str | None = None) -> JobEvent:
        return events.new(kind, self.box.now(), user.name, note)

    async def _cancel_local(self, event: JobEvent, jobs: Sequence[Job]) -> dict[int, Job]:
        try:
            return await change_in_batches(
                self.dispatch, event, jobs, lambda job: lifecycle.cancel(job, event, self.box.now())
            )
        except StorageError as error:
            # The job that filled the disk must be stoppable. Its exit record will say why it ended.
            ids = [job.id for job in jobs]
            stopping = self.attempts.stop(ids)
            log.warning("a cancel by %s was not recorded: %.500s", event.by, format_ids(ids))
            if not any(_cancel_needs_the_database(job) for job in jobs):
                return {}
            if stopping:
                raise StorageError(
                    f"{error}\nEven so, gpud is stopping {describe_ids(stopping)}"
                ) from None
            raise

    async def _cancel_remote(self, event: JobEvent, jobs: Sequence[Job]) -> None:
        if not jobs:
            return
        try:
            await self.remote.cancel(event, jobs)
        except StorageError as error:
            host = jobs[0].away and jobs[0].away.host
            advice = f"\nUse: {ssh_line(host, 'cancel', jobs[0].id)}" if host else ""
            raise StorageError(
                f"the jobs on this box are cancelled, but the others may not be: {error}{advice}"
            ) from None

    async def _amend(
        self, user: User, jobs: list[Job], change: Callable[[Job], Job], verb: str, *, named: bool
    ) -> list[Job]:
        """Change submitted jobs. An offer that a box is just claiming is left as it is."""
        elsewhere = (job for job in jobs if job.away and (named or job.offered))
        remote = [job async for job in paced(elsewhere) if change(job) != job]
        for job in remote:
            if job.away and not job.away.environment:
                raise refusal_to_change(job, verb)
        event = self._event(verb, user)
        change = events.recording(event, change)
        changed = await change_in_batches(self.dispatch, event, jobs, change)
        if remote:
            await self.remote.amend(remote, change)
        return await self._after_planning(jobs, changed)

    async def _all_of(self, user: str) -> list[Job]:
        return [job for job in (await self.queries.unfinished()).values() if job.user == user]

    async def _submitted_jobs(self, user: User, ids: Sequence[int] | None) -> list[Job]:
        if ids is None:
            jobs = await self._all_of(user.name)
            return [job async for job in paced(jobs) if job.kind is Kind.JOB and job.state.waiting]
        jobs = await self.queries.find_own(user, ids)
        for job in jobs:
            if job.kind is not Kind.JOB:
                raise Refused(f"{state_its_kind(job)}, and only a submitted job can be held")
        return jobs

    async def _reservation(self, user: User, job_id: int, otherwise: str) -> Job:
        (job,) = await self.queries.find_own(user, [job_id])
        if job.kind is not Kind.RESERVATION:
            raise Refused(f"{state_its_kind(job)}, not a reservation: {otherwise}")
        if job.away is not None:
            raise Refused(f"reservation {job_id} is on {job.away.host}: run this command there")
        return job

    async def _after_planning(self, jobs: Sequence[Job], changed: Mapping[int, Job]) -> list[Job]:
        await self.trigger.wake_and_wait()
        return await self._latest(jobs, changed)

    async def _latest(self, jobs: Sequence[Job], changed: Mapping[int, Job]) -> list[Job]:
        """Return the jobs as they are now. Those that have ended are not read from disk again."""
        found = [changed.get(job.id, job) for job in jobs]
        unfinished = [job.id async for job in paced(found) if not job.state.final]
        latest = {job.id: job for job in await self.queries.find(unfinished)}
        return [latest.get(job.id, job) for job in found]


def _cancel_needs_the_database(job: Job) -> bool:
    """Return whether stopping the job's processes would not be enough to end it."""
    # Any of these may have exited already, in a way that queues it again.
    options = job.options
    may_be_queued_again = (
        job.preemptible or options.requeue or options.service or options.retries > 0
    )
    waits = job.state.waiting or job.requeue_asked
    return waits or may_be_queued_again or job.kind is Kind.RESERVATION
