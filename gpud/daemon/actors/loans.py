"""This actor has a task for each paused job, which pauses it and later lets it continue.

When in doubt it gives the loan up. A resume needs no commit, so a full disk cannot prevent one.
"""

import asyncio
import logging
import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from gpud.daemon.actors.loan_notices import LoanNotices
from gpud.daemon.broadcast import Broadcast
from gpud.daemon.retry import RetryLater
from gpud.daemon.state.actor_state import ActorState, CardReady, GivenUp, LoanReport, Resumed
from gpud.daemon.state.local_box import LocalBox
from gpud.daemon.state.pausability import Pausability
from gpud.daemon.state.telemetry import Telemetry
from gpud.daemon.tasks import Tasks, only_logging_faults
from gpud.daemon.trigger import Trigger
from gpud.model.cards.card import MIN_UNLISTED, Card
from gpud.model.formats.quantities import HOUR
from gpud.model.jobs.job import Change, Job, Kind
from gpud.model.jobs.loan import Loan, Method, Phase
from gpud.model.jobs.outcome import Outcome
from gpud.runner.pausing import PauseState, Problem
from gpud.runner.processes import boot_id
from gpud.runner.runner import Runner

log = logging.getLogger(__name__)

_FIRST_RETRY, _MAX_RETRY = 30.0, HOUR
_READY_TIMEOUT, _BORROWER_TIMEOUT, _READY_POLL = 15.0, 5.0, 0.1
# Neither a supervisor that resumes its job nor a commit that fails gives this actor a sign.
_POLL = 0.5
# The supervisor leaves a resume to the daemon until this long after the borrower must have ended.
_SUPERVISOR_DELAY = 60.0
# The driver frees a borrower's memory a moment late, which is not worth a notice.
_NO_ROOM_NOTICE_AFTER = 5.0


@dataclass
class _Lender:
    """A _Lender is a paused job as it was last committed, with the task that looks after it."""

    job: Job
    loan: Loan
    task: asyncio.Task[None] = field(init=False)
    served: int | None = None
    """The last borrower that has run on its card. That job may be in the queue again."""


class Loans:
    """This makes each paused job match its loan, from wherever an earlier daemon left off."""

    def __init__(
        self,
        box: LocalBox,
        runner: Runner,
        telemetry: Telemetry,
        pausability: Pausability,
        notices: LoanNotices,
        tasks: Tasks,
        trigger: Trigger,
        state: ActorState,
    ) -> None:
        self._box = box
        self._runner = runner
        self._telemetry = telemetry
        self._pausability = pausability
        self._notices = notices
        self._tasks = tasks
        self._trigger = trigger
        self._state = state
        self._lenders: dict[int, _Lender] = {}
        self._changed = Broadcast()
        self._retry = RetryLater(state.refused_pauses, trigger, _MAX_RETRY)

    def take_over(self, jobs: Iterable[Job]) -> None:
        """Take over the loans of an earlier daemon. The first pass must come after this."""
        for job in jobs:
            if job.kind is not Kind.JOB:
                continue
            with only_logging_faults(f"reading the last pause of job {job.id}"):
                found = self._runner.pauser(job).state()
                if self._box.moves.failure is None:
                    self._note_problem(job, found)
                if job.loan and found.running:
                    self._report(job.id, GivenUp())
            self._follow(job)

    def reconcile(self, change: Change) -> None:
        job = change.after
        if job.loan is None and (lender := self._lenders.pop(job.id, None)):
            lender.task.cancel()
        if job.loan is None and change.before.loan:
            self._state.loan_reports.pop(job.id, None)
            self._state.no_room.pop(job.id, None)
        if job.state.final:
            self._retry.reset_delay(job.id)
        self._follow(job)
        with only_logging_faults(f"writing to the log of job {job.id}"):
            self._notices.observe(change)

    def lenders_of(self, job: Job) -> list[Job]:
        """Return the paused jobs whose cards this job has been granted."""
        paused = (lender.job for lender in self._lenders.values())
        return [other for other in paused if other.is_beside(job)]

    async def await_empty_cards(self, ended: Job) -> None:
        """Wait a little until a borrower's memory has gone, so that the next can follow at once."""
        for lender in self.lenders_of(ended):
            await self._read_until_left(lender, ended, _BORROWER_TIMEOUT)

    def note_end(self, job: Job, outcome: Outcome) -> None:
        """Read how the attempt's last pause went, before its outcome is committed."""
        for lender in self.lenders_of(job):
            self._lenders[lender.id].served = None if outcome.cause == "not_launched" else job.id
        if outcome.cause == "pause_failed":
            self._notices.call_failed(job, outcome.detail)
        elif job.loan:
            found = self._runner.pauser(job).state()
            self._note_problem(job, found)
            if found.running and _is_from_this_boot(job):
                self._report_resumed(job, found)
        self._changed.notify()

    def _follow(self, job: Job) -> None:
        if job.loan is None or not _is_from_this_boot(job):
            return
        if (lender := self._lenders.get(job.id)) is None:
            lender = self._lenders[job.id] = _Lender(job, job.loan)
            lender.task = self._tasks.spawn(self._carry_out(lender))
        lender.job, lender.loan = job, job.loan
        self._changed.notify()

    async def _carry_out(self, lender: _Lender) -> None:
        job_id = lender.job.id
        if job_id not in self._state.loan_reports:
            with only_logging_faults(f"lending the card of job {job_id}"):
                await self._lend(lender)
        self._report(job_id, GivenUp())
        while self._has_borrower(lender.job):
            await self._changed.until(lambda: not self._has_borrower(lender.job), _POLL)
        while True:
            with only_logging_faults(f"resuming job {job_id}"):
                return await self._resume(lender)
            await asyncio.sleep(_FIRST_RETRY)

    async def _lend(self, lender: _Lender) -> None:
        """Return once the card is to get no further borrower."""
        if lender.loan.phase is Phase.PAUSING and not await self._pause(lender):
            return
        while not self._is_over(lender):
            await self._changed.until(lambda: lender.loan.phase is Phase.RESUMING, _POLL)
        waiting = self._box.snapshot(self._box.now()).backlog.jobs
        if lender.loan.borrower in waiting and lender.loan.borrower != lender.served:
            # Otherwise the job could be paused again and again, for a job that never starts.
            self._refuse(lender.job, f"job {lender.loan.borrower} could not start on its card")
        else:
            self._retry.reset_delay(lender.job.id)

    async def _pause(self, lender: _Lender) -> bool:
        """Pause the job and report that its card is ready, or return False."""
        job, loan, pauser = lender.job, lender.loan, self._runner.pauser(lender.job)
        # A pause that has begun only needs waiting for, and its process may have left the card.
        method, process = Method.FREEZE, None
        if pauser.state().number != job.lending.pauses:
            if (card := await self._read_card(job)) is None:
                return self._refuse(job, "its card could not be read")
            if why := await self._pausability.why_not_now(job, card, loan.method):
                return self._refuse(job, why)
            method = loan.method
            process = next((p.identity for p in card.processes if p.job_id == job.id), None)
        if lender.loan.phase is not Phase.PAUSING:
            return False
        resume_after = max(loan.until - self._box.now(), 0) + _SUPERVISOR_DELAY
        found = await pauser.pause(method, process, loan.memory, resume_after)
        self._note_problem(job, found)
        if found.problem or not found.paused:
            return self._refuse(job, found.detail or "its pause was interrupted")
        return await self._await_ready_card(lender)

    async def _await_ready_card(self, lender: _Lender) -> bool:
        job, is_moved = lender.job, lender.loan.method is Method.MOVE
        card = await self._read_until_left(job, job, _READY_TIMEOUT if is_moved else 0)
        if card is None:
            return self._refuse(job, "its card could not be read")
        if is_moved and not has_left(job, card):
            return self._refuse(job, "the driver did not free its memory on the card")
        self._report(job.id, CardReady(_memory_used(card) or 0))
        return True

    def _is_over(self, lender: _Lender) -> bool:
        if lender.loan.phase is Phase.RESUMING:
            return True
        if self._box.storage_error is not None and not self._has_borrower(lender.job):
            return True
        return not self._runner.pauser(lender.job).state().paused

    def _has_borrower(self, job: Job) -> bool:
        """Return whether another job has a process on the card, or may yet get one."""
        others = (other for other in self._box.active.values() if other.is_beside(job))
        return any(other.id not in self._state.outcomes for other in others)

    async def _resume(self, lender: _Lender) -> None:
        """Resume the job. If it ends or is lost instead, its outcome cancels this task."""
        job, pauser = lender.job, self._runner.pauser(lender.job)
        notice_at: float | None = None
        while True:
            found = await pauser.resume()
            self._note_problem(job, found)
            if found.running:
                break
            if found.problem is Problem.NO_ROOM:
                why = self._state.no_room[job.id] = found.detail or "its card has no room for it"
                notice_at = notice_at or time.monotonic() + _NO_ROOM_NOTICE_AFTER
                if time.monotonic() >= notice_at:
                    self._notices.no_room(job, why)
                    notice_at = float("inf")
            await asyncio.sleep(_POLL)
        self._state.no_room.pop(job.id, None)
        # The last reading may be from when the job's memory was off the card.
        await self._telemetry.confirm([job.grants[0].device.card_uuid])
        await self._pausability.check_all()
        self._report_resumed(job, found)

    async def _read_card(self, job: Job) -> Card | None:
        """Return the job's card by a reading that begins now, or None if that fails."""
        uuid = job.grants[0].device.card_uuid
        await self._telemetry.confirm([uuid], _READY_TIMEOUT)
        card = None if uuid in self._telemetry.unconfirmed else self._telemetry.card(uuid)
        return card if card and _memory_used(card) is not None else None

    async def _read_until_left(self, lender: Job, leaving: Job, timeout: float) -> Card | None:
        """Read the lender's card until a job's memory has left it. Return the last reading."""
        give_up_at = time.monotonic() + timeout
        while True:
            card = await self._read_card(lender)
            if card is None or has_left(leaving, card) or time.monotonic() >= give_up_at:
                return card
            await asyncio.sleep(_READY_POLL)

    def _refuse(self, job: Job, why: str) -> bool:
        """Keep the planner from trying this job again for a while, and return False."""
        log.warning("job %d does not lend its card, because %s", job.id, why)
        self._state.refused_pauses[job.id] = f"its last pause was given up, as {why}"
        self._retry.schedule(job.id, _FIRST_RETRY)
        return False

    def _note_problem(self, job: Job, found: PauseState) -> None:
        if found.problem in (Problem.CALL_FAILED, Problem.LOST):
            self._notices.call_failed(job, found.detail)

    def _report_resumed(self, job: Job, found: PauseState) -> None:
        """Report that the job runs again, unless it has ended in its pause."""
        if found.number < job.lending.pauses or found.paused_at is None:
            self._report(job.id, Resumed(None))
        elif found.resumed_at is not None:
            self._report(job.id, Resumed(found.resumed_at))

    def _report(self, job_id: int, report: LoanReport) -> None:
        if not isinstance(self._state.loan_reports.get(job_id), Resumed):
            self._state.loan_reports[job_id] = report
            self._trigger.wake()


def _is_from_this_boot(job: Job) -> bool:
    """Return False for a job whose pause ended with a reboot, and whose uptimes mean nothing."""
    return job.attempt is not None and job.attempt.boot_id == boot_id()


def _memory_used(card: Card) -> int | None:
    return card.readings.memory_used if card.readings else None


def has_left(job: Job, card: Card) -> bool:
    """Return whether all the memory in use on the card belongs to live processes of others."""
    if card.simulated:
        return True
    if any(process.job_id == job.id and process.memory != 0 for process in card.processes):
        return False
    of_others = sum(process.memory or 0 for process in card.processes if process.identity)
    return (_memory_used(card) or 0) - of_others - card.accepted_memory < MIN_UNLISTED
