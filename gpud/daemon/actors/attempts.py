"""This actor has a task for each running job, which launches it and reports how it ended."""

import asyncio
import contextlib
import logging
from collections.abc import Collection, Iterable

from gpud.daemon.actors.loans import Loans
from gpud.daemon.retry import RetryLater
from gpud.daemon.state.actor_state import ActorState, FailedLaunch
from gpud.daemon.state.settings import Settings
from gpud.daemon.state.telemetry import Telemetry
from gpud.daemon.tasks import Tasks, only_logging_faults
from gpud.daemon.trigger import Trigger
from gpud.model.errors import GpudError
from gpud.model.jobs.job import Attempt, Change, Job, Kind
from gpud.model.jobs.lifecycle import DAMAGED
from gpud.model.jobs.loan import Phase
from gpud.model.jobs.outcome import Outcome
from gpud.model.jobs.state import State
from gpud.notices.closing_line import closing_line
from gpud.notices.logs import append_to_log
from gpud.runner.order import AttemptSettings, StopRequest
from gpud.runner.processes import boot_id
from gpud.runner.runner import Runner
from gpud.runner.supervision.command import LAUNCH_TIMEOUT

log = logging.getLogger(__name__)

_FIRST_RETRY, _MAX_RETRY = 2.0, 60.0
_RESUME_TIMEOUT, _CLOSING_TIMEOUT = 5.0, 5.0


class Attempts:
    """This launches, watches and stops the attempts that the ledger says are running."""

    def __init__(
        self,
        runner: Runner,
        telemetry: Telemetry,
        loans: Loans,
        settings: Settings,
        tasks: Tasks,
        trigger: Trigger,
        state: ActorState,
    ) -> None:
        self._runner = runner
        self._telemetry = telemetry
        self._loans = loans
        self._settings = settings
        self._tasks = tasks
        self._trigger = trigger
        self._state = state
        self._stops: dict[int, StopRequest] = {}
        self._latest: dict[int, Job] = {}
        self._closing: dict[int, asyncio.Task[None]] = {}
        self._retry = RetryLater(state.failed_launches, trigger, _MAX_RETRY)

    async def resume(self, jobs: Iterable[Job]) -> None:
        """Adopt the jobs of an earlier daemon, and collect those that ended while none ran."""
        followers = [(job, self._follow(job)) for job in jobs]
        ended = [task for job, task in followers if task and not self._runner.adopt(job)]
        for job, task in followers:
            if task and task not in ended:
                self._tasks.spawn_for(f"sending job {job.id} its limit", self._catch_up(job.id))
        if ended:
            await asyncio.wait(ended, timeout=_RESUME_TIMEOUT)

    def reconcile(self, change: Change) -> None:
        if _running_token(change.before) not in (None, _running_token(change.after)):
            self._forget(change)
        if change.after.state.in_progress:
            self._follow(change.after)
        elif change.after.state.final:
            self._retry.reset_delay(change.after.id)

    def stop(self, ids: Collection[int]) -> list[Job]:
        """Stop those of the jobs that have an attempt, with no record of that, and return them."""
        found = [self._latest[job_id] for job_id in sorted(self._stops.keys() & ids)]
        for job in found:
            self._stops[job.id].set()
        return found

    async def log_closed(self, job_id: int) -> None:
        """Wait until the job's log has its closing line, if it gets one and its disk answers."""
        if writing := self._closing.get(job_id):
            await asyncio.wait([writing], timeout=_CLOSING_TIMEOUT)

    async def _catch_up(self, job_id: int) -> None:
        """Send the time limit, which an earlier daemon may have changed just before it died."""
        job = self._latest.get(job_id)
        # A damaged record has lost its limit, which the supervisor still knows.
        if job and not (job.setback and job.setback.code == DAMAGED):
            with contextlib.suppress(GpudError):
                await self._runner.control(job).resend_time_limit()

    def _follow(self, job: Job) -> asyncio.Task[None] | None:
        """Make sure that the job has a task, and return that task if it is new."""
        if job.kind is Kind.RESERVATION or job.attempt is None:
            return None
        task, self._latest[job.id] = None, job
        if job.id not in self._stops:
            stop = self._stops[job.id] = StopRequest()
            task = self._tasks.spawn(self._run_attempt(job, job.attempt, stop))
        # A lender's supervisor resumes it before it stops it, and kills it if there is no room.
        has_card_back = job.loan is not None and job.loan.phase is Phase.RESUMING
        if job.state is State.STOPPING or (job.ending is not None and has_card_back):
            self._stops[job.id].preempting = job.being_preempted and not job.requeue_asked
            self._stops[job.id].set()
        return task

    def _forget(self, change: Change) -> None:
        job = change.before
        if self._stops.pop(job.id, None) is None:
            return
        del self._latest[job.id]
        self._state.exited.discard(job.id)
        outcome = self._state.outcomes.pop(job.id)
        self._tasks.spawn_for(f"cleaning up after job {job.id}", self._runner.discard(job))
        with only_logging_faults(f"closing the log of job {job.id}"):
            if job.log and (line := closing_line(change, outcome)):
                subject, writing = f"closing the log of job {job.id}", self._close_log(job, line)
                self._closing[job.id] = self._tasks.spawn_for(subject, writing)
        if failed := self._state.failed_launches.get(job.id):
            log.warning("job %d could not be launched: %s", job.id, failed.error)
            # A launch that hangs holds its cards meanwhile, so it waits at least as long again.
            self._retry.schedule(job.id, LAUNCH_TIMEOUT if outcome.hung else _FIRST_RETRY)

    async def _run_attempt(self, job: Job, attempt: Attempt, stop: StopRequest) -> None:
        await self.log_closed(job.id)
        outcome = await self._outcome(job, stop)
        self._state.exited.add(job.id)
        if outcome.cause == "reboot" and attempt.boot_id == boot_id():
            self._state.shutting_down = True
        if outcome.cause is None and outcome.exit_code != 0 and job.grants:
            # If an upgrade of the driver failed this job, it would fail the whole queue in turn.
            with only_logging_faults(f"checking the driver after job {job.id}"):
                await self._telemetry.backend.check_driver(job.running_time(outcome.ended_at))
        await self._telemetry.confirm([grant.device.card_uuid for grant in job.grants])
        await self._loans.await_empty_cards(job)
        if outcome.cause == "not_launched":
            self._state.failed_launches[job.id] = FailedLaunch(
                outcome.detail or "its launch was interrupted",
                outcome.full_disk,
                job.folders if outcome.hung else None,
            )
        with only_logging_faults(f"reading the last pause of job {job.id}"):
            self._loans.note_end(self._latest[job.id], outcome)
        self._state.outcomes[job.id] = outcome
        self._trigger.wake()

    async def _close_log(self, job: Job, line: str) -> None:
        try:
            await asyncio.sleep(0)  # The job that gets the cards is launched first.
            await append_to_log(job.uid, job.log or "", line)
        finally:
            if self._closing.get(job.id) is asyncio.current_task():
                del self._closing[job.id]

    async def _outcome(self, job: Job, stop: StopRequest) -> Outcome:
        """Wait for the job's end. One that cannot be watched may be running, so keep trying."""
        delay = _FIRST_RETRY

        def time_limit() -> float | None:
            return self._latest[job.id].request.time_limit

        while True:
            jobs = self._settings.current.jobs
            cards, lenders = self._telemetry.cards, self._loans.lenders_of(job)
            terms = AttemptSettings(cards, jobs.kill_grace, stop, time_limit, jobs.numa, lenders)
            with only_logging_faults(f"job {job.id} keeps its cards, because watching it"):
                return await self._runner.run_attempt(job, terms)
            await asyncio.sleep(delay)
            delay = min(1.5 * delay, _MAX_RETRY)


def _running_token(job: Job) -> str | None:
    return job.attempt.token if job.attempt and job.state.in_progress else None
