"""This starts and stops the daemon's parts in the right order."""

import asyncio
import contextlib
import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gpud.daemon.actors.dispatch import Dispatch
from gpud.daemon.actors.log_care import LogCare
from gpud.daemon.lab.claims import Claims
from gpud.daemon.loop import Loop
from gpud.daemon.state import recovery
from gpud.daemon.state.database import Database
from gpud.daemon.state.local_box import LocalBox
from gpud.daemon.state.pausability import Pausability
from gpud.daemon.state.recorder import Recorder
from gpud.daemon.state.settings import Settings
from gpud.daemon.state.telemetry import Telemetry
from gpud.daemon.tasks import Tasks, only_logging_faults
from gpud.daemon.trigger import Trigger
from gpud.model.errors import StorageError
from gpud.model.jobs.job import Job, Kind
from gpud.runner.folder import AttemptFolder
from gpud.runner.runner import HEARTBEAT, Runner
from gpud.scheduling.fairness import ranking

log = logging.getLogger(__name__)

_RESTORE_NOTICE = (
    "gpud's records were out of date, so some of your jobs are held or marked as lost. "
    "`gpud status` says what happened and what to do."
)


@dataclass
class Daemon:
    """A daemon owns the parts that have to be started and stopped. Only `gpud.server` uses it."""

    settings: Settings
    tasks: Tasks
    trigger: Trigger
    database: Database
    runner: Runner
    telemetry: Telemetry
    box: LocalBox
    pausability: Pausability
    recorder: Recorder
    dispatch: Dispatch
    claims: Claims
    loop: Loop
    log_care: LogCare
    ready: bool = False

    async def start(self) -> None:
        ledger = self.database.ledger
        folders = self.runner.folders()
        self._adopt(ledger.active.values())
        await self.telemetry.start()
        await self._recover(folders)
        self.tasks.spawn(self.telemetry.run())
        await self.dispatch.logins.start()
        await self.dispatch.resume(list(ledger.jobs.values()))
        await self.claims.start()
        await self._refresh_groups()
        await self.pausability.check_all()
        await self.loop.make_pass()
        self.tasks.spawn(self.loop.run())
        self.tasks.spawn(self._maintain())
        self.tasks.spawn_for("watching the logs", self.log_care.run())
        self.ready = True
        self.recorder.start()

    def reload(self) -> None:
        """Act on settings that have just been replaced."""
        self.tasks.spawn(self._refresh_groups())
        self.claims.reload()
        self.dispatch.logins.reload()

    async def close(self) -> None:
        """Stop the daemon. Running jobs continue, and the next daemon adopts them."""
        was_ready = self.ready
        self.ready = False
        await self.tasks.cancel()
        if was_ready:
            await self.recorder.save()
        await self.claims.close()
        await self.telemetry.backend.close()
        await self.runner.launcher.close()

    def _adopt(self, running: Iterable[Job]) -> None:
        for job in running:
            if job.kind is not Kind.RESERVATION:
                self.runner.adopt(job)

    async def _recover(self, folders: Sequence[AttemptFolder]) -> None:
        """Make the database, the spool and the attempts' folders agree with each other."""
        database, runner = self.database, self.runner
        repaired = await recovery.recover(
            database,
            folders,
            self.telemetry.cards,
            lambda job: runner.pauser(job).state(),
            self.settings.policy.half_life,
        )
        self._adopt(repaired.running)
        for job in repaired.running:
            self.telemetry.mark_stale([grant.device.card_uuid for grant in job.grants])
        for job in {job.user: job for job in (*repaired.lost, *repaired.held)}.values():
            self.dispatch.local_notices.tell(job, _RESTORE_NOTICE)
        if damaged := recovery.damaged_jobs(database.ledger):
            with contextlib.suppress(StorageError):
                await self.dispatch.change(damaged, lambda job: recovery.fail(job, database.now()))
        runner.spool.count_existing(database.ledger.jobs.values())
        # While the warning stands, the right database may yet be put back, and need these files.
        if database.warning.read() is None:
            runner.spool.keep_only(database.ledger.spools)
        await runner.keep_only(list(database.ledger.jobs.values()))

    async def _maintain(self) -> None:
        """Do the regular chores: the heartbeat, pruning, saving usage and looking up groups."""
        while True:
            self.runner.write_heartbeat()
            keep_for = self.settings.current.jobs.keep_for
            try:
                cutoff = await self.database.pruning_cutoff(keep_for)
                with only_logging_faults("deleting old logs"):
                    await self.log_care.prune(cutoff + keep_for)
                await self.claims.prune(cutoff)
            except StorageError as error:
                log.warning("the records of old jobs were not deleted: %s", error)
            await asyncio.sleep(min(HEARTBEAT, keep_for))
            await self.recorder.save()
            await self._refresh_groups()

    async def _refresh_groups(self) -> None:
        standings = ranking.standings(self.box.snapshot(self.box.now()))
        await self.settings.look_up_groups([standing.user for standing in standings])
        await self.settings.look_up_owners(self.database.ledger.backlog.bookings.values())
        self.trigger.wake()
