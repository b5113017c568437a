"""These functions write a plan, and what has happened since the last one, into the ledger."""

import secrets
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import assert_never

from gpud.daemon.pacing import paced
from gpud.daemon.state.actor_state import CardReady, GivenUp, LoanReport, Resumed
from gpud.daemon.state.ledger import Ledger
from gpud.model.jobs import lifecycle
from gpud.model.jobs.job import Attempt, Job, Kind
from gpud.model.jobs.loan import Lending, Phase
from gpud.model.jobs.outcome import Outcome
from gpud.model.jobs.state import State
from gpud.model.planning.action import (
    Action,
    Close,
    Cut,
    Evict,
    Lend,
    Plan,
    Rebind,
    Resume,
    SetRate,
    Start,
    Stop,
    Unblock,
    Warn,
    WarnOfMemory,
)
from gpud.model.planning.snapshot import Snapshot
from gpud.model.planning.window import Window
from gpud.model.sweep import FAIL_FAST
from gpud.runner.environment import pick_ports
from gpud.scheduling.resources import outside_use
from gpud.scheduling.upkeep import dependencies


def loans(
    ledger: Ledger, reports: Mapping[int, LoanReport], ended: Collection[int], now: float
) -> None:
    """Record how far each loan has got. The outcomes of the jobs that have `ended` must follow."""
    for job_id, report in reports.items():
        job = ledger.active[job_id]
        assert job.loan is not None
        staying = (other for other in ledger.active.values() if other.id not in ended)
        if job_id not in ended and any(other.is_beside(job) for other in staying):
            continue  # The card is its borrower's until that job's outcome is known.
        match report:
            case CardReady(memory_used) if job.loan.phase is Phase.PAUSING:
                ledger.put(lifecycle.finish_pausing(job, now, memory_used))
            case GivenUp() if job.loan.phase is not Phase.RESUMING:
                ledger.put(lifecycle.begin_resuming(job, now))
            case Resumed(uptime):
                at = min(max(ledger.boot.at + (uptime or 0), job.loan.since), now)
                ledger.put(lifecycle.finish_resuming(job, at))


def outcomes(
    ledger: Ledger,
    ended: Mapping[int, Outcome],
    up_since: float,
    now: float,
    half_life: float,
    cards_used: Callable[[Job], int | None] = lambda job: None,
    window: Window | None = None,
) -> None:
    for job_id, outcome in ended.items():
        job = ledger.active[job_id]
        # While the daemon was up, /metrics counted the job until now, and a counter cannot go back.
        until = now if outcome.ended_at >= up_since else outcome.ended_at
        after = lifecycle.finish(job, outcome, in_window=bool(window and window.covers_job(job)))
        if after.state.final:
            after = replace(after, cards_used=cards_used(job))
        ledger.release(job, after, until, half_life)


def departures(ledger: Ledger, ids: Collection[int], now: float) -> None:
    """Cancel waiting runs whose command has exited. A running one's supervisor sees that itself."""
    for job in [ledger.jobs[job_id] for job_id in ids if job_id in ledger.jobs]:
        if job.state is State.PENDING:
            ledger.put(lifecycle.stop(job, lifecycle.CALLER_GONE, now))


async def consequences(ledger: Ledger, now: float) -> None:
    """Apply --after and --fail-fast for the jobs that this transaction has ended."""
    if not (ended := ledger.take_ended()):
        return
    async for job in paced(dependencies.to_hold(ended, ledger.failures, ledger.backlog.jobs)):
        ledger.put(lifecycle.hold(job, FAIL_FAST))
    async for planned in paced(dependencies.follow(ledger.backlog.blocked, ended, ledger.jobs)):
        job = ledger.jobs[planned.job_id]
        if isinstance(planned, Stop):
            ledger.put(lifecycle.stop(job, planned.ending, now))
        else:
            ledger.put(lifecycle.unblock(job, now))
    ledger.take_ended()


def plan(ledger: Ledger, new_plan: Plan, snapshot: Snapshot, now: float) -> None:
    half_life = snapshot.policy.half_life
    for planned in new_plan.actions:
        action(ledger, planned, now, half_life)
    for interval in ledger.usage.meter_outside(outside_use.outside_cards(snapshot), now):
        ledger.charge(interval, half_life)


def action(ledger: Ledger, planned: Action, now: float, half_life: float) -> None:
    match planned:
        case Start(job_id, grants, _, host_charge):
            job, port = ledger.jobs[job_id], None
            if job.kind is not Kind.RESERVATION:
                taken = {other.attempt.port for other in ledger.active.values() if other.attempt}
                port = pick_ports(taken, job)
            attempt = Attempt(secrets.token_hex(8), ledger.boot.id, now, grants, port, host_charge)
            started = lifecycle.start(job, attempt)
            if any(other.loan and other.is_beside(started) for other in ledger.active.values()):
                started = lifecycle.start(job, replace(attempt, lending=Lending(borrowed=True)))
            ledger.put(started)
        case Rebind(job_id, grants):
            ledger.put(lifecycle.rebind(ledger.jobs[job_id], grants))
        case Stop(job_id, ending):
            ledger.put(lifecycle.stop(ledger.jobs[job_id], ending, now))
        case Lend(job_id, loan):
            job = ledger.active[job_id]
            ledger.release(job, lifecycle.lend(job, loan, now), now, half_life)
        case Resume(job_id):
            ledger.put(lifecycle.begin_resuming(ledger.active[job_id], now))
        case SetRate(job_id, rate):
            job = ledger.active[job_id]
            ledger.release(job, lifecycle.set_rate(job, rate, now), now, half_life)
        case Close(job_id):
            job = ledger.active[job_id]
            ledger.release(job, lifecycle.finish(job, Outcome(now, cause="stop")), now, half_life)
        case Unblock(job_id):
            ledger.put(lifecycle.unblock(ledger.jobs[job_id], now))
        case Evict() | Warn() | WarnOfMemory() | Cut():
            pass  # These change no job. `Dispatch.carry_out` does them after the commit.
        case _:
            assert_never(planned)
