"""Carry an attempt from its row to its outcome, from wherever an earlier daemon left off."""

import asyncio
import contextlib
import logging
import signal
import time
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from gpud.model.job import Job
from gpud.model.outcome import Outcome
from gpud.model.process import ProcessId
from gpud.runner import processes
from gpud.runner.folder import Folder
from gpud.runner.launcher import Launcher, LaunchError
from gpud.runner.order import StopRequest, Terms, order_for
from gpud.runner.orphans import Orphans
from gpud.runner.spool import Spool

log = logging.getLogger(__name__)

HEARTBEAT = 60.0
_CLAIM_PATIENCE = 30.0
_ORPHAN_POLL = 0.5


class Runner:
    def __init__(self, state: Path, launcher: Launcher, *, check_logins: bool) -> None:
        self.launcher = launcher
        self.spool = Spool(state / "spool")
        self._attempts = state / "attempts"
        self._attempts.mkdir(mode=0o700, exist_ok=True)
        self._check_logins = check_logins
        self._heartbeat = state / "heartbeat"
        last_beat = self._heartbeat.stat().st_mtime if self._heartbeat.exists() else 0
        self._went_down_at = min(last_beat + HEARTBEAT, processes.current_boot().at)
        self._topmost: dict[int, Collection[ProcessId]] = {}
        self._orphaned: set[int] = set()

    def job_of(self) -> dict[ProcessId, int]:
        return {process: job_id for job_id, own in self._topmost.items() for process in own}

    def adopt(self, job: Job) -> bool:
        """Know a running job's processes from now on. False if its supervisor is not there."""
        supervisor = self._folder(job).supervisor()
        if supervisor is None or not processes.is_alive(supervisor):
            return False
        self._topmost[job.id] = [supervisor]
        return True

    def beat(self) -> None:
        """Call every HEARTBEAT seconds. After a power cut, the last beat dates the jobs' end."""
        with contextlib.suppress(OSError):
            self._heartbeat.touch()

    def as_it_runs(self, job: Job) -> Job:
        """With what its supervisor has found, which reaches the books when the attempt ends."""
        here = job.state.active and job.away is None
        changed = here and job.options.code and self._folder(job).code_changed()
        return replace(job, code_changed=True) if changed else job

    def is_orphaned(self, job: Job) -> bool:
        return job.id in self._orphaned

    async def see_through(self, job: Job, terms: Terms) -> Outcome:
        """Returns once none of the job's processes is left. Cancelling this leaves them alone."""
        assert job.attempt is not None
        folder = self._folder(job)
        if job.attempt.boot_id != processes.boot_id():
            if folder.claim() is not None and folder.supervisor() is None:
                return Outcome(job.attempt.started_at, cause="not_launched")
            # Its claim may not have reached the disk, so no claim does not mean that it never ran.
            outcome = folder.outcome(None) or Outcome(self._went_down_at, cause="reboot")
            return replace(outcome, cause="reboot") if outcome.cause == "terminated" else outcome
        problem = await self._launch(job, folder, terms) if folder.claim() is None else None
        if (supervisor := folder.supervisor()) is None:
            cause = "stop" if terms.stop.is_set() else "not_launched"
            return Outcome(time.time(), cause=cause, detail=problem)
        self._topmost[job.id] = [supervisor]
        await self._follow(supervisor, terms.stop)
        found = folder.outcome(processes.current_boot())
        if found is None:
            return await self._follow_orphans(job, folder, terms)
        if found.cause == "terminated" and await self.launcher.shutting_down():
            return replace(found, cause="reboot")
        return found

    async def discard(self, job: Job) -> None:
        """Clear up after an attempt whose outcome is on disk."""
        self._topmost.pop(job.id, None)
        self._orphaned.discard(job.id)
        await self._discard(self._folder(job))

    async def keep_only(self, jobs: Collection[Job]) -> None:
        """Clear up what a crash left of attempts that are over."""
        self.spool.keep_only({job.spool for job in jobs})
        wanted = {self._folder(job) for job in jobs if job.attempt}
        for folder in {Folder(path) for path in self._attempts.iterdir()} - wanted:
            # If the database was restored or lost, this job is still someone's training.
            if not any(p and processes.is_alive(p) for p in (folder.supervisor(), folder.leader())):
                await self._discard(folder)

    async def _discard(self, folder: Folder) -> None:
        try:
            await self.launcher.clean_up(folder.path)
            await asyncio.to_thread(folder.remove)
        except (LaunchError, OSError) as error:
            log.warning("leaving %s for the next start: %s", folder.path, error)

    def _folder(self, job: Job) -> Folder:
        assert job.attempt is not None
        return Folder(self._attempts / f"{job.id}-{job.attempt.token}")

    async def _launch(self, job: Job, folder: Folder, terms: Terms) -> str | None:
        """Afterwards the attempt is claimed or can never be. Returns what went wrong."""
        problem = None
        try:
            if not self.spool.has_room():
                raise LaunchError("the disk that holds gpud's state is full")
            if not terms.stop.is_set():
                how = {"fenced": self.launcher.fenced, "check_login": self._check_logins}
                folder.prepare(order_for(job, terms, self.spool, **how))
                await self.launcher.launch(folder.path, job, terms.cards)
                await _claimed(folder)
        except (LaunchError, OSError, ValueError) as error:
            problem = str(error)
        if folder.claim() is None:
            folder.withdraw()
        return problem

    async def _follow(self, supervisor: ProcessId, stop: StopRequest) -> None:
        async def pass_on_stop() -> None:
            await stop.wait()
            processes.send(supervisor, signal.SIGUSR2 if stop.displacing else signal.SIGUSR1)

        relay = asyncio.create_task(pass_on_stop())
        try:
            await processes.ended(supervisor)
        finally:
            relay.cancel()

    async def _follow_orphans(self, job: Job, folder: Folder, terms: Terms) -> Outcome:
        assert job.attempt is not None
        log.warning("job %d: its supervisor died; the job keeps its cards until it ends", job.id)
        self._orphaned.add(job.id)
        orphans = Orphans(folder.leader(), job.uid, job.attempt.token)
        deadline = time.monotonic() + (job.deadline or float("inf")) - time.time()
        cause, kill_at = "supervisor_died", None
        while True:
            await asyncio.to_thread(orphans.scan)
            self._topmost[job.id] = orphans.members
            if not orphans.members:
                return Outcome(time.time(), cause=cause)
            now = time.monotonic()
            if kill_at is None and (orphans.leader_ended or terms.stop.is_set() or now >= deadline):
                if not orphans.leader_ended:
                    cause = "stop" if terms.stop.is_set() else "time_limit"
                kill_at = now + terms.kill_grace
                orphans.terminate()
            elif kill_at is not None and now >= kill_at:
                orphans.kill()
            await asyncio.sleep(_ORPHAN_POLL)


async def _claimed(folder: Folder) -> None:
    deadline, pause = time.monotonic() + _CLAIM_PATIENCE, 0.001
    while folder.claim() is None:
        if time.monotonic() > deadline:
            raise LaunchError("the supervisor did not start")
        await asyncio.sleep(pause)
        pause = min(pause * 1.3, 0.1)
