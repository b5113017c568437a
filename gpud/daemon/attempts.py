"""The actor for running jobs: each has a task that sees it through and brings back its outcome."""

import asyncio
import logging
from collections.abc import Callable, Collection, Iterable

from gpud.daemon.settings import Settings
from gpud.daemon.tasks import Tasks
from gpud.daemon.telemetry import Telemetry
from gpud.model.job import Job, Kind
from gpud.model.outcome import Outcome
from gpud.model.state import State
from gpud.runner.runner import Runner, Terms

log = logging.getLogger(__name__)

_RETRY = 5.0


class Attempts:
    def __init__(
        self,
        runner: Runner,
        telemetry: Telemetry,
        settings: Settings,
        tasks: Tasks,
        wake: Callable[[], None],
    ) -> None:
        self._runner = runner
        self._telemetry = telemetry
        self._settings = settings
        self._tasks = tasks
        self._wake = wake
        self._stops: dict[int, asyncio.Event] = {}
        self.outcomes: dict[int, Outcome] = {}
        """Kept until they are committed."""
        self.stalled: dict[int, str] = {}
        """Jobs that could not be launched a moment ago, with the error."""

    async def resume(self, jobs: Iterable[Job]) -> None:
        """Take up what an earlier daemon started, and collect what ended while none was running."""
        followers = [(job, self.follow(job)) for job in jobs]
        over = [task for job, task in followers if task and not self._runner.adopt(job)]
        if over:
            await asyncio.wait(over, timeout=_RETRY)

    def follow(self, job: Job) -> asyncio.Task[None] | None:
        """Make the processes match an active job's row. Returns the task if it is a new one."""
        if job.kind is Kind.RESERVATION:
            return None
        task = None
        if job.id not in self._stops:
            self._stops[job.id] = asyncio.Event()
            task = self._tasks.spawn(self._see_through(job, self._stops[job.id]))
        if job.state is State.STOPPING:
            self._stops[job.id].set()
        return task

    def stop(self, ids: Collection[int]) -> None:
        for job_id in self._stops.keys() & ids:
            self._stops[job_id].set()

    def forget(self, job: Job) -> None:
        """Call once the attempt's end is on disk."""
        if self._stops.pop(job.id, None) is None:
            return
        outcome = self.outcomes.pop(job.id)
        self._tasks.spawn(self._runner.discard(job))
        if outcome.cause == "not_launched" and outcome.detail:
            log.warning("job %d could not be launched: %s", job.id, outcome.detail)
            self._tasks.spawn(self._release_later(job.id))

    async def _release_later(self, job_id: int) -> None:
        await asyncio.sleep(_RETRY)
        self.stalled.pop(job_id, None)
        self._wake()

    async def _see_through(self, job: Job, stop: asyncio.Event) -> None:
        outcome = None
        while outcome is None:
            terms = Terms(self._telemetry.cards, self._settings.current.jobs.kill_grace, stop)
            try:
                outcome = await self._runner.see_through(job, terms)
            except OSError as error:
                log.error("job %d keeps its cards, as it cannot be watched: %s", job.id, error)
                await asyncio.sleep(_RETRY)
        if outcome.cause is None and outcome.exit_code != 0 and job.grants:
            # If an upgrade of the driver failed this job, it would fail the whole queue in turn.
            self._telemetry.backend.suspect_driver()
        await self._telemetry.confirm([grant.device.card_uuid for grant in job.grants])
        if outcome.cause == "not_launched" and outcome.detail:
            self.stalled[job.id] = outcome.detail
        self.outcomes[job.id] = outcome
        self._wake()
