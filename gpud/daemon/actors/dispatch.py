"""This hands committed changes, and the rest of each plan, to the actors that carry them out."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import assert_never

from gpud.daemon.actors.attempts import Attempts
from gpud.daemon.actors.cuts import Cuts
from gpud.daemon.actors.evictions import Evictions
from gpud.daemon.actors.loans import Loans
from gpud.daemon.actors.local_notices import LocalNotices
from gpud.daemon.actors.logins import Logins
from gpud.daemon.actors.remote_notices import RemoteNotices
from gpud.daemon.actors.run_clients import RunClients
from gpud.daemon.actors.windows import Windows
from gpud.daemon.state.database import Database
from gpud.daemon.state.ledger import Ledger
from gpud.daemon.state.telemetry import Telemetry
from gpud.daemon.tasks import Tasks, only_logging_faults
from gpud.daemon.trigger import Trigger
from gpud.metrics.events import Events
from gpud.model.jobs import events
from gpud.model.jobs.job import Change, Job, Kind
from gpud.model.jobs.state import State
from gpud.model.planning import action as actions
from gpud.notices.job_events import describe_ids, log_line
from gpud.runner.spool import Spool

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Dispatch:
    """After recovery, every change to a job goes through here, so that no actor misses one."""

    database: Database
    telemetry: Telemetry
    spool: Spool
    tasks: Tasks
    trigger: Trigger
    events: Events
    attempts: Attempts
    loans: Loans
    run_clients: RunClients
    cuts: Cuts
    evictions: Evictions
    local_notices: LocalNotices
    remote_notices: RemoteNotices
    windows: Windows
    logins: Logins

    def transaction(self) -> AbstractAsyncContextManager[Ledger]:
        """Commit what the block changes, and give it to the actors before any other task runs."""
        return self.database.transaction(after_commit=self._reconcile)

    async def change(self, ids: Iterable[int], change: Callable[[Job], Job]) -> None:
        """Change those of these jobs that are still unfinished, all in one transaction."""
        async with self.transaction() as ledger:
            for job in [ledger.jobs[job_id] for job_id in ids if job_id in ledger.jobs]:
                ledger.put(change(job))

    async def resume(self, unfinished: Sequence[Job]) -> None:
        """Take over the jobs that an earlier daemon left."""
        for job in unfinished:
            self.run_clients.follow(job)
        in_progress = [job for job in unfinished if job.state.in_progress]
        self.loans.take_over(in_progress)
        await self.attempts.resume(in_progress)

    def follow_new(self, jobs: Sequence[Job]) -> None:
        """Tell the actors of the jobs that one submit has just stored."""
        log.info("%s", log_line(events.of(jobs[0])[0], jobs))
        self.run_clients.follow(jobs[0])
        if jobs[0].state.final:
            # They were cancelled at their submit, so no change of state will ever count them.
            for job in jobs:
                self.events.count_end(job)

    def carry_out(self, plan: actions.Plan, now: float) -> None:
        """Carry out the parts of a committed plan that change no job's record."""
        self.local_notices.keep_idle_warnings(plan.idlers)
        with only_logging_faults("warning of reservations that are about to end"):
            self.local_notices.warn_of_ending_reservations(now)
        with only_logging_faults("following the maintenance window"):
            self.windows.review(now)
        self.cuts.begin([action for action in plan.actions if isinstance(action, actions.Cut)])
        for action in plan.actions:
            with only_logging_faults(f"the action {type(action).__name__}"):
                self._carry_out(action, now)

    def _carry_out(self, action: actions.Action, now: float) -> None:
        match action:
            case actions.Evict(process):
                self.evictions.evict(process)
            case actions.Warn():
                self.local_notices.warn_of_idle_cards(action, now)
            case actions.WarnOfMemory():
                self.local_notices.warn_of_memory(action)
            case actions.Cut():
                pass  # All the cuts of a card were begun together.
            case (
                actions.Start()
                | actions.Rebind()
                | actions.Stop()
                | actions.Unblock()
                | actions.Close()
                | actions.Lend()
                | actions.Resume()
                | actions.SetRate()
            ):
                pass  # The actors were given the changed job at the commit.
            case _:
                assert_never(action)

    def _reconcile(self, changes: Sequence[Change]) -> None:
        with only_logging_faults("opening cards to logins"):
            self.logins.reconcile(changes)
        with only_logging_faults("reporting who changed a job"):
            self.local_notices.report_events(changes)
        with only_logging_faults("logging the states of jobs"):
            _log_states(changes)
        for change in changes:
            self.loans.reconcile(change)
            self.attempts.reconcile(change)
            with only_logging_faults(f"following job {change.after.id}"):
                self._follow(change)
        with only_logging_faults("telling users about their jobs"):
            self.local_notices.observe(changes)
            self.remote_notices.observe(changes)
            self.windows.observe(changes)
        spooled = {change.after.spool for change in changes if change.after.state.final}
        if unused := [name for name in spooled if name and name not in self.database.ledger.spools]:
            removal = asyncio.to_thread(self.spool.remove, *unused)
            self.tasks.spawn_for("removing saved environments", removal)

    def _follow(self, change: Change) -> None:
        before, job = change.before, change.after
        self.events.observe(change)
        if job.state is not before.state:
            if job.kind is Kind.RESERVATION:
                # Its holder may have started something since the last poll.
                self.telemetry.mark_stale([grant.device.card_uuid for grant in before.grants])
                self.trigger.wake()
        elif (before.blocked and not job.blocked) or before.grants != job.grants:
            self.trigger.wake()
        self.run_clients.follow(job)


def _log_states(changes: Iterable[Change]) -> None:
    """Log each new state. Waiting jobs that change alike share a line, as they may be thousands."""
    alike: defaultdict[object, list[Job]] = defaultdict(list)
    for change in changes:
        if (job := change.after).state is not change.before.state:
            has_run = job.attempt or change.before.attempt
            alike[job.id if has_run else (job.user, job.state, _detail(job))].append(job)
    for jobs in alike.values():
        job = jobs[0]
        log.info("%s of %s: %s%s", describe_ids(jobs), job.user, job.state, _detail(job))


def _detail(job: Job) -> str:
    detail = ", ".join(grant.describe() for grant in job.grants)
    if job.state is State.PENDING and job.setback is not None:
        detail = job.setback.text
    elif job.loan is not None:
        detail += f", for job {job.loan.borrower} of {job.loan.borrower_user}"
    elif job.ending is not None:
        detail = job.ending.reason.text if job.ending.reason else ""
    return detail and f" ({detail})"
