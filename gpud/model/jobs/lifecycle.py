"""This module has every change of a job's state. Each function returns the changed job."""

import signal
from dataclasses import replace
from functools import lru_cache
from typing import Any

from gpud.model.formats.quantities import MINUTE, format_duration, format_size
from gpud.model.jobs import events
from gpud.model.jobs.grant import Grant
from gpud.model.jobs.job import REQUEUED, Attempt, Ending, Job, JobEvent
from gpud.model.jobs.loan import Loan, Phase
from gpud.model.jobs.outcome import Outcome
from gpud.model.jobs.state import State
from gpud.model.options import MAX_REQUEUES
from gpud.model.reason import Reason

CALLER_GONE = Ending(State.CANCELLED, Reason("caller_gone", "its `gpud run` command has exited"))
DAMAGED = "record_damaged"
"""The code in `Job.setback` of a job whose record could not be read."""

_ENDINGS = {
    "records_restored": Ending(
        State.LOST,
        Reason("records_restored", "its result is unknown, as gpud's database was restored"),
    ),
    "stop": Ending(State.CANCELLED, Reason("cancelled", "cancelled")),
    "hangup": CALLER_GONE,
    "reboot": Ending(State.LOST, Reason("reboot", "the box was shut down or rebooted")),
    "terminated": Ending(State.LOST, Reason("terminated", "stopped from outside gpud")),
    "supervisor_died": Ending(
        State.LOST, Reason("supervisor_died", "its supervisor died, so the exit status is unknown")
    ),
}
# A job that was lost in any other way may have done its work, or was stopped on purpose.
_RETRY_CODES = ("exit_code", "signal", "out_of_memory", "reboot", "terminated")
_RESTART_CODES = (*_RETRY_CODES, "supervisor_died", None)
_STEADY_RUN, _MAX_PAUSE = 10 * MINUTE, 5 * MINUTE


@lru_cache(maxsize=8)  # All the jobs of one cancel then share one ending.
def cancelled_by(user: str) -> Ending:
    return Ending(State.CANCELLED, Reason("cancelled", f"cancelled by {user}"))


def requeued_by(user: str) -> Ending:
    return Ending(State.PENDING, Reason(REQUEUED, f"requeued by {user}"))


def hold(job: Job, by: str) -> Job:
    return replace(job, state=State.HELD, held_by=by) if job.state is State.PENDING else job


def unhold(job: Job, now: float) -> Job:
    if job.state is not State.HELD:
        return job
    return replace(job, state=State.PENDING, held_by=None, queued_at=job.options.not_before(now))


def unblock(job: Job, now: float) -> Job:
    return replace(job, blocked=False, queued_at=job.options.not_before(now))


def start(job: Job, attempt: Attempt) -> Job:
    waited = job.first_wait if job.restarts else max(attempt.started_at - job.queued_at, 0)
    return replace(job, state=State.RUNNING, attempt=attempt, first_wait=waited, not_before=None)


def rebind(job: Job, grants: tuple[Grant, ...]) -> Job:
    """Replace the grants of a running job."""
    assert job.attempt is not None
    return replace(job, attempt=replace(job.attempt, grants=grants))


def lend(job: Job, loan: Loan, now: float) -> Job:
    """Begin to pause a running job, or give a paused job the new terms of its loan."""
    if job.state is State.PAUSED:
        return _with_lending(job, loan=loan)
    paused = _with_lending(job, loan=loan, pauses=job.lending.pauses + 1, charged_until=now)
    return replace(paused, state=State.PAUSED)


def finish_pausing(job: Job, now: float, memory_used: int = 0) -> Job:
    """Record that a lender's card is ready for a borrower, with this much memory still in use."""
    assert job.loan is not None
    # The job may have taken more memory between the plan and its freeze.
    memory = min(max(job.loan.memory, memory_used), job.grants[0].memory)
    return _with_lending(job, loan=replace(job.loan, phase=Phase.LENT, lent_at=now, memory=memory))


def begin_resuming(job: Job, now: float) -> Job:
    """Give a lender its card back. It stays paused until its processes run again."""
    assert job.loan is not None
    return _with_lending(job, loan=replace(job.loan, phase=Phase.RESUMING, until=now))


def finish_resuming(job: Job, now: float) -> Job:
    """Record that a lender runs again. If it was cancelled meanwhile, it now begins to stop."""
    assert job.loan is not None
    job = _with_lending(job, paused_for=job.paused_time(now), idle_for=job.loan.idle_for, loan=None)
    job = _with_lending(job, resumed_at=now, charged_until=now)
    return replace(job, state=State.RUNNING if job.ending is None else State.STOPPING)


def set_rate(job: Job, rate: float, now: float) -> Job:
    return _with_lending(job, rate=rate, charged_until=now)


def count_pauses(job: Job, pauses: int) -> Job:
    return _with_lending(job, pauses=pauses)


def _with_lending(job: Job, **changes: Any) -> Job:
    assert job.attempt is not None
    return replace(job, attempt=replace(job.attempt, lending=replace(job.lending, **changes)))


def stop(job: Job, ending: Ending, now: float) -> Job:
    """End a waiting job now, or begin to stop a running one.

    A running job keeps its grants until its processes end. A paused job begins to stop only once
    it has resumed, so that it can save its work.
    """
    if job.state is State.PAUSED:
        return replace(job, ending=ending if job.being_preempted else job.ending or ending)
    if job.state is State.RUNNING or job.being_preempted:
        return replace(job, state=State.STOPPING, ending=ending)
    if job.state is State.STOPPING or job.state.final:
        return job
    return replace(job, state=ending.state, ending=ending, finished_at=now)


def cancel(job: Job, event: JobEvent, now: float) -> Job:
    """Stop a job because a person has cancelled it."""
    return events.recorded(event, job, stop(job, cancelled_by(event.by), now))


def finish(job: Job, outcome: Outcome, *, in_window: bool = False) -> Job:
    """Apply the outcome of an attempt, which either ends the job or queues it again.

    `in_window` says that a maintenance window was announced for the place where the job ran.
    """
    if job.state is State.PAUSED:
        job = finish_resuming(job, outcome.ended_at)
    if outcome.code_changed:
        job = replace(job, code_changed=True)
    if outcome.cause == "not_launched" and job.ending is None:
        # The fault is the box's and nothing ran, so the job keeps its place in the queue.
        return replace(job, state=State.PENDING, attempt=None)
    if job.requeue_asked:
        return _requeue_as_asked(job, outcome)
    ending = _ending(job, outcome)
    if ending.state is State.PENDING:
        return _requeue_preempted(job, ending, outcome)
    if reached_limit(job, outcome) and job.requeues < MAX_REQUEUES:
        return _requeue(replace(job, requeues=job.requeues + 1), ending, outcome)
    if job.options.service and job.ending is None and _code(ending) in _RESTART_CODES:
        return _restart(job, ending, outcome)
    if outcome.cause == "pause_failed" and job.ending is None and job.may_run_again:
        # The fault is the box's, so it uses up neither a retry nor a requeue.
        return _requeue(job, ending, outcome)
    if outcome.cause == "reboot" and in_window and _is_wanted(job) and job.survives_window:
        return _requeue(job, ending, outcome)
    if _requeues_after_reboot(job, ending):
        return _requeue(replace(job, requeues=job.requeues + 1), ending, outcome)
    if _should_retry(job, ending):
        return _requeue(replace(job, retries_used=job.retries_used + 1), ending, outcome)
    return replace(
        job,
        state=ending.state,
        ending=ending,
        finished_at=max(outcome.ended_at, job.attempt.started_at if job.attempt else 0),
        exit_code=outcome.exit_code,
        signal=outcome.signal,
    )


def reached_limit(job: Job, outcome: Outcome) -> bool:
    """Return whether a job with --requeue has stopped because of its time limit.

    After a warning, any exit counts: a training that has saved its work may well exit with 0.
    """
    after_warning = outcome.warned and outcome.cause in (None, "supervisor_died")
    stopped = outcome.cause == "time_limit" or after_warning
    return job.options.requeue and stopped and _is_wanted(job)


def shift_clock(job: Job, step: float) -> Job:
    """Adjust a job's times after the wall clock jumped, keeping its age and its time left.

    A booking that has not begun keeps its start, because that was chosen by the clock.
    """
    job = replace(
        job,
        submitted_at=job.submitted_at + step,
        queued_at=job.queued_at + step,
        not_before=job.not_before and job.not_before + step,
    )
    if job.attempt is None:
        return job
    started_at, lending = job.attempt.started_at + step, job.lending.shifted(step)
    return replace(
        job,
        booking=job.booking and replace(job.booking, start=job.booking.start + step),
        attempt=replace(job.attempt, started_at=started_at, lending=lending),
    )


def _requeues_after_reboot(job: Job, ending: Ending) -> bool:
    """Return whether Slurm's --requeue applies, which is for a box that went down."""
    slurm = job.options.slurm
    is_allowed = slurm is not None and bool(slurm.requeue) and job.requeues < MAX_REQUEUES
    return is_allowed and _is_wanted(job) and _code(ending) == "reboot"


def _is_wanted(job: Job) -> bool:
    """Return whether nobody has asked for the job to end for good."""
    return job.ending is None or job.being_preempted


def _should_retry(job: Job, ending: Ending) -> bool:
    has_retries = job.retries_used < job.options.retries
    return has_retries and _is_wanted(job) and _code(ending) in _RETRY_CODES


def _code(ending: Ending) -> str | None:
    return ending.reason.code if ending.reason else None


def _restart(service: Job, ending: Ending, outcome: Outcome) -> Job:
    """Queue a service again after a pause, which doubles while it keeps ending early."""
    steady = service.running_time(outcome.ended_at) >= _STEADY_RUN
    streak = 0 if steady else service.retries_used
    why = replace(ending, reason=ending.reason or Reason("exit_code", "exited with code 0"))
    not_before = outcome.ended_at + min(2 ** min(streak, 30), _MAX_PAUSE)
    return replace(_requeue(service, why, outcome), retries_used=streak + 1, not_before=not_before)


def _requeue_preempted(job: Job, ending: Ending, outcome: Outcome) -> Job:
    """Queue a preempted job again, after a pause if the same job has just preempted it twice.

    Its leaving can change whose turn it is, or an estimate, so that the other job does not start
    after all. Without the pause it would start and be preempted in an endless loop.
    """
    requeued = _requeue(job, ending, outcome)
    if job.setback == ending.reason and job.running_time(outcome.ended_at) < _STEADY_RUN:
        return replace(requeued, not_before=outcome.ended_at + _MAX_PAUSE)
    return requeued


def _requeue_as_asked(job: Job, outcome: Outcome) -> Job:
    """Queue a job again however it exited. A pause slows one that asks as soon as it starts."""
    assert job.ending is not None
    requeued = _requeue(replace(job, requeues=job.requeues + 1), job.ending, outcome)
    if job.requeues and job.running_time(outcome.ended_at) < MINUTE:
        pause = min(2 ** min(job.requeues, 30), _MAX_PAUSE)
        return replace(requeued, not_before=outcome.ended_at + pause)
    return requeued


def _requeue(job: Job, ending: Ending, outcome: Outcome) -> Job:
    return replace(
        job,
        state=State.PENDING,
        attempt=None,
        ending=None,
        queued_at=outcome.ended_at,
        restarts=job.restarts + 1,
        setback=ending.reason,
    )


def _ending(job: Job, outcome: Outcome) -> Ending:
    cause = "time_limit" if reached_limit(job, outcome) else outcome.cause
    match cause:
        case "stop" | "displaced" | "not_launched" if job.ending is not None:
            return job.ending
        case "time_limit":
            return Ending(State.TIMEOUT, Reason("time_limit", _time_limit_text(job, outcome)))
        case "out_of_memory":
            text = "killed because the box ran out of memory"
            limit = format_size(job.request.mem or 0)
            if job.request.mem_is_default:
                limit += ", the admin's default"
            if job.request.mem and outcome.box_ran_out:
                text += f", though the job was within its --mem {limit}"
            elif job.request.mem:
                text = f"ran out of memory: it needed more than its --mem {limit}"
            return Ending(State.FAILED, Reason("out_of_memory", text))
        case "pause_failed":
            text = "the driver could not pause or resume it, through no fault of the job's"
            detail = f" ({outcome.detail})" if outcome.detail else ""
            return job.ending or Ending(State.LOST, Reason(cause, text + detail))
        case "cannot_start" | "cannot_execute":
            return Ending(State.FAILED, Reason(cause, outcome.detail or "did not start"))
        case str() if cause in _ENDINGS:
            return _ENDINGS[cause]
    if outcome.signal is not None:
        return Ending(State.FAILED, Reason("signal", f"killed by {_signal_name(outcome.signal)}"))
    if outcome.exit_code != 0:
        return Ending(State.FAILED, Reason("exit_code", f"exited with code {outcome.exit_code}"))
    return Ending(State.SUCCEEDED)


def _time_limit_text(job: Job, outcome: Outcome) -> str:
    text = f"reached its time limit of {format_duration(job.request.time_limit or 0)}"
    if job.options.warn and not outcome.warned:
        text += f" with no handler for the warning SIG{job.options.signal or 'TERM'}"
    if reached_limit(job, outcome) and job.requeues < MAX_REQUEUES:
        return f"{text}, and used {job.requeues + 1} of its {MAX_REQUEUES} requeues"
    if reached_limit(job, outcome):
        return f"{text}, and had used all of its {MAX_REQUEUES} requeues"
    return text


def _signal_name(number: int) -> str:
    return next((known.name for known in signal.Signals if known == number), f"signal {number}")
