"""What people ask of the daemon. Each answer comes after the change is on disk and planned for."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gpud.daemon.loop import Daemon
from gpud.model import lifecycle, locations
from gpud.model.card import Drain
from gpud.model.errors import BadInput, Forbidden, GpudError, Refused, StorageError
from gpud.model.job import Ending, Job, Kind, User
from gpud.model.process import ProcessId
from gpud.model.reason import Reason
from gpud.model.state import State
from gpud.model.submission import Submission, default_name
from gpud.model.text import printable
from gpud.runner.environment import card_variables
from gpud.scheduling.admission import admit, admit_command


class Desk:
    def __init__(self, daemon: Daemon, log_folder: Path | None = None) -> None:
        self._daemon = daemon
        self._books = daemon.books
        self._log_folder = log_folder

    async def submit(self, user: User, ask: Submission, caller: ProcessId | None = None) -> Job:
        if earlier := await self._books.by_key(user.name, ask.key):
            return earlier
        if ask.kind is Kind.RUN and caller is None:
            raise Refused("the daemon cannot see this process, so it cannot run a job beside it")
        parent = None if ask.parent is None else (await self._books.find([ask.parent]))[0]
        self._admit(user, ask, parent)
        spool = self._daemon.runner.spool
        spooled = await asyncio.to_thread(spool.write, ask.context)
        try:
            job = await self._books.add(
                lambda job_id: self._job(job_id, user, ask, spooled, caller),
                check=lambda: self._admit(user, ask, parent),
            )
        except GpudError as error:
            spool.remove(*filter(None, [spooled]))
            raise type(error)(f"nothing was queued: {error}") from None
        self._daemon.actors.callers.follow(job)
        return (await self._after_planning([job.id]))[0]

    async def cancel(self, user: User, ids: Sequence[int] | None) -> list[Job]:
        """None means all of one's own."""
        if ids is None:
            ids = [job.id for job in self._books.ledger.all_committed() if job.user == user.name]
        jobs = await self._own(user, ids)
        ending = Ending(State.CANCELLED, Reason("cancelled", f"cancelled by {user.name}"))
        try:
            await self._stop(jobs, ending)
        except StorageError:
            # The job that filled the disk must be stoppable. Its exit record will say why it ended.
            self._daemon.actors.attempts.stop(ids)
            if any(j.state is State.PENDING or j.kind is Kind.RESERVATION for j in jobs):
                raise
        return await self._after_planning(ids)

    async def release(self, user: User, job_id: int) -> Job:
        job = await self._reservation(user, job_id, "`gpud cancel` ends it")
        state = State.SUCCEEDED if job.state.active else State.CANCELLED
        await self._stop([job], Ending(state, Reason("released", f"released by {user.name}")))
        await self._daemon.plan_now()
        return await self._books.wait(job_id, lambda state: state.final, timeout=1)

    async def set_time(self, user: User, job_id: int, time_limit: float) -> Job:
        await self._reservation(user, job_id, "its time limit cannot be changed")
        async with self._books.transaction() as ledger:
            job = ledger.jobs.get(job_id)
            if job is None or job.state is State.STOPPING:
                raise Refused(f"reservation {job_id} has ended: make another with `gpud reserve`")
            ledger.put(replace(job, request=replace(job.request, time_limit=time_limit)))
        return (await self._after_planning([job_id]))[0]

    async def environment(self, user: User, job_id: int) -> dict[str, str]:
        job = await self._reservation(user, job_id, "it has its variables already")
        if job.state is State.PENDING:
            raise Refused(f"reservation {job_id} has no cards yet: add --wait to wait for them")
        if job.state is not State.RUNNING:
            raise Refused(f"reservation {job_id} has ended: make another with `gpud reserve`")
        return card_variables(job, self._daemon.telemetry.cards, fenced=False)

    async def drain(self, user: User, indices: Sequence[int], drain: Drain | None) -> list[int]:
        """None undrains."""
        if not user.admin:
            raise Forbidden("only an admin can drain or undrain cards: use sudo")
        changed = await self._daemon.telemetry.set_drain(indices, drain)
        await self._daemon.plan_now()
        return changed

    def _admit(self, user: User, ask: Submission, parent: Job | None) -> None:
        ledger = self._books.ledger
        admit_command(ask.command, ledger.command_bytes[user.name])
        if parent is not None:
            parent = ledger.jobs.get(parent.id) or replace(parent, state=State.SUCCEEDED)
        admit(self._daemon.snapshot(self._books.now()), user, ask.request, parent)

    def _job(
        self, job_id: int, user: User, ask: Submission, spool: str | None, caller: ProcessId | None
    ) -> Job:
        name = ask.name or (default_name(ask.command) if ask.command else None) or str(ask.kind)
        log = None
        if ask.kind is Kind.JOB:
            log = ask.output or f"{self._logs_of(user, ask)}/{job_id}.log"
        return Job(
            id=job_id,
            kind=ask.kind,
            user=user.name,
            uid=user.uid,
            name=printable(name),
            request=ask.request,
            submitted_at=self._books.now(),
            key=ask.key,
            command=ask.command,
            log=log,
            private_log=ask.output is None,
            spool=spool,
            parent=ask.parent,
            caller=caller if ask.kind is Kind.RUN else None,
        )

    def _logs_of(self, user: User, ask: Submission) -> str:
        if self._log_folder is not None:
            return str(self._log_folder)
        state = locations.user_state(ask.context.env if ask.context else {}, user.home)
        if not state.startswith("/"):
            raise BadInput("you have no home for the log: set HOME, or add --output")
        # Homes are shared between boxes and outlive installs, and each of those counts from 1.
        return f"{state}/logs/{self._daemon.host}-{self._books.install_id}"

    async def _stop(self, jobs: Sequence[Job], ending: Ending) -> None:
        async with self._books.transaction() as ledger:
            for job in [ledger.jobs[job.id] for job in jobs if job.id in ledger.jobs]:
                ledger.put(lifecycle.stop(job, ending, self._books.now()))

    async def _own(self, user: User, ids: Sequence[int]) -> list[Job]:
        jobs = await self._books.find(ids)
        if other := next((job for job in jobs if not job.is_open_to(user)), None):
            raise Forbidden(
                f"{other.kind} {other.id} belongs to {other.user}: only they or an admin may"
            )
        return jobs

    async def _reservation(self, user: User, job_id: int, otherwise: str) -> Job:
        (job,) = await self._own(user, [job_id])
        if job.kind is not Kind.RESERVATION:
            raise Refused(f"{job_id} is a {job.kind}, not a reservation: {otherwise}")
        return job

    async def _after_planning(self, ids: Sequence[int]) -> list[Job]:
        await self._daemon.plan_now()
        return await self._books.find(ids)
