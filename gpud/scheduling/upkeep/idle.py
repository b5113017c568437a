"""A job whose cards do no work while others wait is warned, and then perhaps ended."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from gpud.model.formats.quantities import format_duration
from gpud.model.jobs.job import Ending, Job, Kind
from gpud.model.jobs.state import State
from gpud.model.planning.action import Stop, Warn
from gpud.model.planning.snapshot import Snapshot
from gpud.model.reason import Reason
from gpud.scheduling.resources.idle_time import idle_time


class IdleReview(NamedTuple):
    """Holds the warnings and stops for idle jobs, who is under warning, and when to look again."""

    actions: list[Warn | Stop]
    idlers: set[int]
    deadlines: list[float]


def releasable(snapshot: Snapshot, now: float) -> set[int]:
    """Return the holders that are idle and, if there are any, also those that are stopping."""
    idlers = {job.id for _, job, _ in _idlers(snapshot, now)}
    return idlers and idlers | {job.id for job in _holders(snapshot, State.STOPPING)}


def review(snapshot: Snapshot, wanted: Collection[int], now: float) -> IdleReview:
    """Warn or stop the idle jobs. `wanted` has the holders that some job is waiting for."""
    grace = snapshot.policy.idle.grace
    verdict = IdleReview([], set(), [])
    if snapshot.policy.idle.batch == "warn":
        verdict.idlers.update(
            j.id for j in _holders(snapshot, State.PAUSED) if j.id in snapshot.warned
        )
    # Jobs are ended one at a time, longest idle first, as the first may free all that is wanted.
    may_end = not any(job.id in wanted for job in _holders(snapshot, State.STOPPING))
    for idle_for, job, rule in sorted(_idlers(snapshot, now), key=lambda found: -found[0]):
        warned_at = snapshot.warned.get(job.id)
        if job.id not in wanted:
            # An end needs a fresh warning each time. A mere warning is given once.
            if warned_at is not None and rule == "warn":
                verdict.idlers.add(job.id)
            continue
        verdict.idlers.add(job.id)
        if warned_at is None:
            verdict.actions.append(Warn(job.id, idle_for, grace if rule == "end" else None))
        elif rule == "end" and now < warned_at + grace:
            verdict.deadlines.append(warned_at + grace)
        elif rule == "end" and may_end:
            text = f"its cards were idle for {format_duration(idle_for)}, and others were waiting"
            verdict.actions.append(Stop(job.id, Ending(State.CANCELLED, Reason("idle", text))))
            may_end = False
    return verdict


def was_ended(job: Job) -> bool:
    """Return whether a job was ended for being idle. The stored code is the only record of that."""
    reason = job.ending.reason if job.ending else None
    return reason is not None and reason.code == "idle"


def _holders(snapshot: Snapshot, state: State) -> Iterator[Job]:
    jobs = snapshot.active.values()
    return (j for j in jobs if j.state is state and j.parent is None and j.grants)


def _idlers(snapshot: Snapshot, now: float) -> Iterator[tuple[float, Job, str]]:
    """Yield each idle job, with how long it has been idle and the rule that applies to it."""
    policy = snapshot.policy.idle
    if not snapshot.idle and not snapshot.uses:
        return
    for job in _holders(snapshot, State.RUNNING):
        inside = [child for child in snapshot.active.values() if child.parent == job.id]
        ages = (member.running_time(now) for member in (job, *inside))
        idle_for = min(*ages, idle_time(snapshot, job, now))
        # Ending a reservation would end the batch jobs inside it.
        batch = any(member.kind is Kind.JOB for member in (job, *inside))
        rule = policy.batch if batch else policy.interactive
        exempt = rule == "ignore" or job.preemptible or job.options.service
        if idle_for >= policy.after and not exempt:
            yield idle_for, job, rule
