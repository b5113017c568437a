"""An order is the JSON that tells a supervisor what to run."""

import asyncio
import re
import signal
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpud.model.cards.card import Card
from gpud.model.jobs.job import Job, Kind
from gpud.model.submission import SecondRun
from gpud.runner import containers, environment, exit_notice, numa, slurm
from gpud.runner.spool import Spool
from gpud.runner.supervision import control
from gpud.runner.supervision.system import uptime
from gpud.system.locations import run_address

# Nobody edits their code in less time than this, so a job that starts so soon is not checked.
_AT_ONCE = 0.1
# A second command has no work to save, and the next job may be waiting for the cards.
_SECOND_GRACE = 2.0


class StopRequest(asyncio.Event):
    """The daemon sets this event to have a job stopped or preempted."""

    preempting = False


@dataclass(frozen=True)
class AttemptSettings:
    """This is what an attempt needs to know beyond its job."""

    cards: Sequence[Card]
    kill_grace: float
    stop: StopRequest
    time_limit: Callable[[], float | None]
    """This returns the job's time limit, which can change while it runs."""
    numa: bool = False
    lenders: Sequence[Job] = ()
    """These are the paused jobs whose cards the job borrows."""


def order_for(
    job: Job,
    settings: AttemptSettings,
    spool: Spool,
    pinned: Counter[int],
    *,
    fenced: bool,
    check_login: bool,
) -> dict[str, Any]:
    """Return the job's order. Its keys are a stored format, which running supervisors rely on."""
    assert job.spool is not None
    submitted = spool.read_env(job.spool)
    near = numa.near_cpus(job, settings.cards) if settings.numa else []
    return {
        "job": job.id,
        "uid": job.uid,
        "login": job.user if check_login else None,
        "local_users": _users_are_local(),
        "command": job.command,
        "cwd": job.cwd,
        "spool": str(spool.path(job.spool)),
        "env": environment.job_variables(job, submitted, settings.cards, fenced=fenced),
        "unset": environment.stale_variables(submitted, job.options.variables),
        "socket_folder": environment.socket_folder(job),
        "log": job.log,
        "private_log": job.private_log,
        **slurm.order_keys(job),
        "code_check": _code_check(job),
        "banner": _banner(job),
        **stop_terms(job, settings.kill_grace),
        "control": {"address": environment.control_address(job), "version": control.VERSION},
        # A lender takes no other borrower while this one's supervisor is alive.
        "exit_notice": None if settings.lenders else exit_notice.address(job),
        "caller": run_address(job.key) if job.kind is Kind.RUN else None,
        "time_limit": settings.time_limit(),
        "memory": job.request.mem,
        "cpus": numa.own_cpus(job.request.cpus, near, pinned) if job.request.cpus else near,
        # The supervisor has no use for these. They restore a job that the database has lost.
        "name": job.name,
        "cpu_count": job.request.cpus,
        "reservation": job.parent,
        "uptime": uptime(),
    }


def stop_terms(job: Job, kill_grace: float) -> dict[str, Any]:
    """Return the keys of the order that say how the job is warned, stopped and preempted."""
    options, preemption = job.options, job.options.preemption
    number = signal.Signals[f"SIG{options.signal or 'TERM'}"].value
    warning = {"number": number, "before": options.warn}
    return {
        "kill_grace": 0 if options.no_grace else kill_grace,
        "stop": {"number": number, "grace": options.stop_grace(kill_grace)},
        "preemption": preemption and {"number": preemption.number, "grace": preemption.grace},
        "warning": slurm.warning(job) if options.warn is None else warning,
    }


def second_order(job: Job, order: dict[str, Any], second: SecondRun) -> dict[str, Any]:
    """Return the keys in which the order for a second command differs from the job's `order`."""
    submitted, typed = second.context.env, second.variables
    env = environment.for_second_command(job, order["env"], submitted, typed)
    # A container would outlast its job if gpud's script had no time to stop it.
    has_container = containers.runs_container(second.command)
    grace = order["kill_grace"] if has_container else min(order["kill_grace"], _SECOND_GRACE)
    return {
        "kill_grace": grace,
        # An interactive shell ignores SIGTERM.
        "stop": {"number": signal.SIGHUP, "grace": grace},
        "command": second.command,
        "cwd": second.context.cwd,
        "caller": run_address(second.key),
        "env": env,
        "unset": environment.stale_variables(submitted, typed),
    }


def _code_check(job: Job) -> str | None:
    """Return the shell command that warns if the job's code has changed since its submit."""
    assert job.attempt is not None
    at_once = job.attempt.started_at - job.submitted_at < _AT_ONCE
    code = None if at_once or job.options.snapshot else job.options.code
    return None if code is None else code.check()


def _banner(job: Job) -> str | None:
    """Return the line that separates this attempt from the previous one in the job's log."""
    if job.setback is None:
        return None
    cause = f"Why the previous attempt ended: {job.setback.text}"
    return f"\ngpud: job {job.id}, attempt {job.restarts + 1}. {cause}.\n"


def _users_are_local() -> bool:
    """Return whether "no such user" is final. While LDAP or sssd is down, it is said of all."""
    try:
        switch = Path("/etc/nsswitch.conf").read_text(errors="replace")
    except FileNotFoundError:
        return True
    sources = " ".join(re.findall(r"(?m)^\s*passwd:([^#\n]*)", switch))
    return set(re.sub(r"\[.*?\]", "", sources).split()) <= {"files", "systemd", "compat"}
