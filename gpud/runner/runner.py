"""The runner takes an attempt to its outcome, from wherever an earlier daemon left off."""

import asyncio
import contextlib
import errno
import logging
import os
import signal
import time
from collections import Counter
from collections.abc import Collection, Coroutine, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from gpud.model.cards.card import Card, can_be_fenced
from gpud.model.cards.process import ProcessId
from gpud.model.formats.text import printable
from gpud.model.jobs.job import Job
from gpud.model.jobs.outcome import Outcome
from gpud.runner import environment, exit_notice, orphans, processes
from gpud.runner.control import Control
from gpud.runner.folder import AttemptFolder
from gpud.runner.launcher import Launcher, LaunchError
from gpud.runner.live_supervisors import live_supervisors
from gpud.runner.order import AttemptSettings, StopRequest, order_for
from gpud.runner.pausing import Pauser
from gpud.runner.spool import DamagedSpool, Spool
from gpud.runner.supervision.pause import Pause
from gpud.system.run_as import run_as

log = logging.getLogger(__name__)

HEARTBEAT = 60.0
_CLAIM_TIMEOUT = 30.0
_REMOVAL_TIMEOUT = 10.0
# The daemon has this long after a borrower's latest end to give the card to the next one.
_NEXT_BORROWER = 60.0


class Runner:
    """The runner launches and follows the supervisors of one state folder's attempts."""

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
        self._orphaned: dict[int, Pause] = {}
        """This holds the jobs whose supervisors have died, each with the pause that it is in."""
        self._turns: WeakValueDictionary[int, asyncio.Lock] = WeakValueDictionary()
        self._pinned: dict[int, Collection[int]] = {}
        """This holds the CPUs of each running job that has --cpus."""

    def fences(self, cards: Iterable[Card]) -> bool:
        """Return whether jobs on these cards are fenced."""
        return self.launcher.fenced and can_be_fenced(cards)

    def job_of(self) -> dict[ProcessId, int]:
        """Return the job id for the topmost processes of each running job."""
        return {process: job_id for job_id, own in self._topmost.items() for process in own}

    def adopt(self, job: Job) -> bool:
        """Track a running job's processes from now on. Return False if it has no supervisor."""
        supervisor = self._folder(job).supervisor()
        if supervisor is None or not processes.is_alive(supervisor):
            return False
        self._topmost[job.id] = [supervisor]
        if job.request.cpus:
            self._pinned[job.id] = self._folder(job).order().get("cpus", ())
        return True

    def write_heartbeat(self) -> None:
        """Note that the daemon is alive, and repair folders. Call it every HEARTBEAT seconds.

        After a power cut, the last heartbeat gives the time at which the jobs ended.
        """
        with contextlib.suppress(OSError):
            self._heartbeat.touch()
            if self._topmost:
                self._repair_folders()

    def with_code_change(self, job: Job) -> Job:
        """Return the job, marked if its supervisor found that its code had changed.

        The database learns that only when the attempt ends.
        """
        here = job.state.in_progress and job.away is None
        changed = here and job.options.code and self._folder(job).code_changed()
        return replace(job, code_changed=True) if changed else job

    def control(self, job: Job) -> Control:
        return Control(job, self._folder(job), self._turns.setdefault(job.id, asyncio.Lock()))

    def pauser(self, job: Job) -> Pauser:
        taken_over = partial(self._orphaned.get, job.id)
        return Pauser(job, self._folder(job), self.control(job), taken_over)

    def is_orphaned(self, job: Job) -> bool:
        return job.id in self._orphaned

    async def run_attempt(self, job: Job, settings: AttemptSettings) -> Outcome:
        """Launch the attempt if nobody has, and return its outcome once the job has no process.

        Cancelling this call leaves the job's processes alone.
        """
        assert job.attempt is not None
        folder = self._folder(job)
        self._require_state_folder()
        if job.attempt.boot_id != processes.boot_id():
            if folder.is_withdrawn():
                return Outcome(job.attempt.started_at, cause="not_launched")
            # Its claim may not have reached the disk, so no claim does not mean that it never ran.
            outcome = folder.outcome(None) or Outcome(self._went_down_at, cause="reboot")
            return replace(outcome, cause="reboot") if outcome.cause == "terminated" else outcome
        if folder.claim() is None and job.id in self._topmost:
            self._repair_folders()
        elif folder.claim() is None:
            failure = await self._launch(job, folder, settings)
            if folder.supervisor() is None:
                return failure
        elif folder.is_withdrawn():
            return _not_launched(settings, None)
        if supervisor := folder.supervisor():
            self._topmost[job.id] = [supervisor]
            self.launcher.note_running(folder.path, job)
            await self._follow(job, supervisor, settings.stop)
            self._require_state_folder()
        found = folder.outcome(processes.current_boot())
        if found is None:
            return await self._follow_orphans(job, folder, settings)
        if found.cause == "terminated" and await self.launcher.shutting_down():
            return replace(found, cause="reboot")
        return found

    def discard(self, job: Job) -> Coroutine[None, None, None]:
        """Forget an attempt whose outcome is on disk. Return a coroutine that removes its files."""
        self._topmost.pop(job.id, None)
        self._pinned.pop(job.id, None)
        self._orphaned.pop(job.id, None)

        async def clean_up() -> None:
            await asyncio.sleep(self.launcher.handover_time)
            folder = self._folder(job)
            if supervisor := folder.supervisor():
                await processes.ended(supervisor)
            await _remove_socket_folder(job)
            await self._discard(folder)

        return clean_up()

    def folders(self) -> list[AttemptFolder]:
        """Return the folder of every attempt that has one, or whose supervisor is alive."""
        self._repair_folders()
        return [AttemptFolder(path) for path in self._attempts.iterdir()]

    async def keep_only(self, jobs: Collection[Job]) -> None:
        """Remove what a crash left of finished attempts, keeping the folders of these jobs."""
        wanted = {self._folder(job) for job in jobs if job.attempt}
        for folder in {AttemptFolder(path) for path in self._attempts.iterdir()} - wanted:
            if not folder.is_in_use():
                with contextlib.suppress(OSError, KeyError, TypeError, ValueError):
                    os.rmdir(folder.order()["socket_folder"])
                await self._discard(folder)

    def _repair_folders(self) -> None:
        """Give each supervisor a folder to write its exit to, if its own was deleted or moved."""
        self._attempts.mkdir(mode=0o700, exist_ok=True)
        for found in live_supervisors():
            folder = AttemptFolder(self._attempts / found.folder.name)
            with contextlib.suppress(OSError, ValueError):
                if found.folder != folder.path and folder.supervisor() == found.process:
                    found.redirect(folder.path)
                elif found.folder == folder.path and not folder.is_intact(found.process):
                    log.warning(
                        "%s was missing or damaged, so gpud is making it again", folder.path
                    )
                    folder.rebuild(found.order(), found.process)
                # An order that was restored from a backup may be from before an extension.
                if folder.supervisor() == found.process:
                    folder.note_time_limit(found.order().get("time_limit"))

    def _require_state_folder(self) -> None:
        """Raise OSError if the state folder is missing, as a missing record then means nothing."""
        self._attempts.mkdir(mode=0o700, exist_ok=True)

    async def _discard(self, folder: AttemptFolder) -> None:
        try:
            await self.launcher.clean_up(folder.path)
            await asyncio.to_thread(folder.remove)
        except (LaunchError, OSError) as error:
            log.warning(
                "cannot remove %s: %s. gpud will try again when it next starts", folder.path, error
            )

    def _folder(self, job: Job) -> AttemptFolder:
        assert job.attempt is not None
        return AttemptFolder(self._attempts / f"{job.id}-{job.attempt.token}")

    async def _launch(self, job: Job, folder: AttemptFolder, settings: AttemptSettings) -> Outcome:
        """Launch the attempt, and return the outcome that it has if no supervisor claims it.

        Afterwards the attempt is claimed, or can never be.
        """
        outcome = None
        try:
            if not self.spool.has_room():
                raise LaunchError("the disk that holds gpud's state is full")
            if not settings.stop.is_set():
                folder.prepare(self._order(job, settings))
                await self._borrow(job, folder, settings)
                lenders = [self._folder(lender).path for lender in settings.lenders]
                grace = max(settings.kill_grace, job.options.grace or 0)
                await self.launcher.launch(folder.path, job, settings.cards, grace, lenders)
                await _wait_for_claim(folder)
        except DamagedSpool as error:
            detail = f"its saved environment cannot be used ({error}). Submit the job again"
            outcome = Outcome(time.time(), cause="cannot_start", detail=detail)
        except (LaunchError, OSError, ValueError) as error:
            outcome = _not_launched(settings, str(error))
        except Exception as error:
            detail = f"a bug in gpud kept it from starting: {printable(repr(error))[:200]}"
            outcome = Outcome(time.time(), cause="cannot_start", detail=detail)
        if folder.claim() is None:
            folder.withdraw()
        return outcome or _not_launched(settings, None)

    async def _borrow(self, job: Job, folder: AttemptFolder, settings: AttemptSettings) -> None:
        """Have the job's lenders stay paused until it has gone, or raise LaunchError."""
        for lender in settings.lenders:
            seconds = (settings.time_limit() or 0) + job.options.stop_grace(settings.kill_grace)
            await self.pauser(lender).lend(folder, seconds + _NEXT_BORROWER)

    def _order(self, job: Job, settings: AttemptSettings) -> dict[str, Any]:
        pinned = Counter(cpu for cpus in self._pinned.values() for cpu in cpus)
        fenced, check = self.fences(settings.cards), self._check_logins
        order = order_for(job, settings, self.spool, pinned, fenced=fenced, check_login=check)
        order["cgroup"] = self.launcher.has_cgroups
        if job.request.cpus:
            self._pinned[job.id] = order["cpus"]
        return order

    async def _follow(self, job: Job, supervisor: ProcessId, stop: StopRequest) -> None:
        """Wait for the exit record or the supervisor's end, and pass on a request to stop."""

        async def pass_on_stop() -> None:
            await stop.wait()
            processes.send(supervisor, signal.SIGUSR2 if stop.preempting else signal.SIGUSR1)

        relay = asyncio.create_task(pass_on_stop())
        try:
            with exit_notice.listening(job) as notice:
                await processes.ended(supervisor, or_readable=[notice])
            if self._folder(job).outcome(None) is None:
                await processes.ended(supervisor)
        finally:
            relay.cancel()

    async def _follow_orphans(
        self, job: Job, folder: AttemptFolder, settings: AttemptSettings
    ) -> Outcome:
        log.warning("job %d: its supervisor died. The job keeps its cards until it ends", job.id)
        assert job.attempt is not None
        found = orphans.Orphans(folder.leader(), job.uid, job.attempt.token)
        self._orphaned[job.id] = pause = orphans.take_over_pause(found, folder)
        on_scan = partial(self._topmost.__setitem__, job.id)
        return await orphans.follow(job, folder, settings, found, pause, on_scan)


def _not_launched(settings: AttemptSettings, problem: str | None) -> Outcome:
    cause = "stop" if settings.stop.is_set() else "not_launched"
    return Outcome(time.time(), cause=cause, detail=problem and printable(problem))


async def _remove_socket_folder(job: Job) -> None:
    folder = environment.socket_folder(job)
    try:
        os.rmdir(folder)
    except OSError as error:
        if error.errno == errno.ENOTEMPTY:
            with contextlib.suppress(OSError, KeyError):
                await run_as(job.uid, ["/bin/rm", "-rf", "--", folder], b"", {}, _REMOVAL_TIMEOUT)


async def _wait_for_claim(folder: AttemptFolder) -> None:
    deadline, pause = time.monotonic() + _CLAIM_TIMEOUT, 0.001
    while folder.claim() is None:
        if time.monotonic() > deadline:
            raise LaunchError("the job's supervisor process did not start")
        await asyncio.sleep(pause)
        pause = min(pause * 1.3, 0.1)
