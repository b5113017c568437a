"""An edit of submitted jobs is accepted here as a whole, or refused as a whole."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from math import inf

from gpud.model.edits import Edit
from gpud.model.errors import BadInput, OverLimit, Refused
from gpud.model.formats.quantities import (
    format_duration,
    format_ids,
    format_jobs,
    from_ranges,
    to_ranges,
)
from gpud.model.jobs.job import Job, Kind
from gpud.model.options import Dependencies
from gpud.model.planning.snapshot import Snapshot
from gpud.model.request import Request
from gpud.scheduling import admission, extension
from gpud.scheduling.upkeep import dependencies

# The daemon looks at each of these ids in one go, and can start no job meanwhile.
_MAX_AWAITED = 1_000_000


def check_states(edit: Edit, jobs: Sequence[Job]) -> None:
    """Refuse if any of the jobs is past the stage at which it can be changed in that way."""
    if edit.at_once is not None and (single := [job.id for job in jobs if job.sweep is None]):
        raise Refused(f"--at-once is for a sweep, and job {single[0]} is not part of one")
    if not edit.changes_each_job:
        return
    problems = {job.id: problem for job in jobs if (problem := _problem(edit, job))}
    if problems:
        first = next(job for job in jobs if job.id in problems)
        message = f"nothing was changed: {first.kind} {first.id} {problems[first.id]}"
        if rest := [job.id for job in jobs if job.id not in problems]:
            message += f"\nYou can change {format_jobs(to_ranges(rest))[:200]}"
        raise Refused(message)


def _problem(edit: Edit, job: Job) -> str | None:
    if job.state.final:
        way = ". `gpud rerun` can run it again with other options" if job.kind is Kind.JOB else ""
        return f"has ended{way}"
    if job.ending is not None:
        return "is being stopped"
    if job.kind is Kind.JOB and job.state.waiting:
        return None
    (new,) = edit.applied_to([job])
    if job.kind is Kind.RUN and new.options != job.options:
        return "is an interactive job, which has no --priority, --after, --start or --pausable"
    options = new.options
    if job.kind is Kind.JOB:
        options = replace(options, pausable=job.options.pausable)
    if (new.request.shape, options) == (job.request.shape, job.options):
        return None
    if job.kind is Kind.RESERVATION:
        return "can change only its --name and --time"
    if job.attempt is None:
        return None
    return "is running, so it can change only its --name, --time and --pausable"


def rest_of_sweeps(named: Sequence[Job], unfinished: Mapping[int, Job]) -> list[Job]:
    """Return the jobs for which a new --at-once matters, from the whole sweeps of those named."""
    sweeps = {(job.user, job.sweep.first) for job in named if job.sweep}
    members = (j for j in unfinished.values() if j.sweep and (j.user, j.sweep.first) in sweeps)
    found = [job for job in members if job.away is None or job.state.waiting]
    if not found:
        raise Refused("no job of that sweep is waiting, so --at-once would change nothing")
    return found


def by_request(jobs: Iterable[Job]) -> list[list[Job]]:
    """Return the jobs in groups that ask for the same on the same box."""
    groups: defaultdict[object, list[Job]] = defaultdict(list)
    for job in jobs:
        groups[job.user, job.request, job.options.host].append(job)
    return list(groups.values())


def apply(
    snapshot: Snapshot,
    edit: Edit,
    jobs: Mapping[int, Job],
    now: float,
    admit: Callable[[list[Job]], list[Job]] | None = None,
) -> list[Job]:
    """Return the jobs that the edit changes, as it leaves them, or raise a refusal.

    `jobs` has those that are named, those that they are to wait for, and all unfinished ones.
    `admit` checks one user's new requests, if the snapshot's own policy is not to.
    """
    named = [jobs[job_id] for job_id in edit.ids]
    check_states(edit, named)
    changed, waiting = [], defaultdict(list)
    for job in named:
        if job.attempt or job.booking:
            (new,) = edit.applied_to([job])
            changed.append(_with_new_time(snapshot, edit, job, new, now))
            snapshot = _supposing(snapshot, changed[-1])
        else:
            waiting[job.user].append(job)
    admit = admit or (lambda edited: admission.apply_policy(snapshot, edited, jobs, now))
    admitted = [job for own in waiting.values() for job in _admit(snapshot, edit, own, admit, now)]
    changed += _with_dependencies(admitted, jobs, now) if edit.changes_dependencies else admitted
    changed += [job for job in map(jobs.get, edit.rest_of_sweeps) if job and not job.state.final]
    return [edit.with_at_once(job) for job in changed]


def _supposing(snapshot: Snapshot, job: Job) -> Snapshot:
    """Return the snapshot in which a holder or a booking already has its new time."""
    if job.attempt:
        return replace(snapshot, active={**snapshot.active, job.id: job})
    backlog = snapshot.backlog.copy()
    backlog.remove(job.id)
    backlog.add(job)
    return replace(snapshot, backlog=backlog)


def _with_new_time(snapshot: Snapshot, edit: Edit, job: Job, new: Job, now: float) -> Job:
    """Check the new time limit of a job that has started, or of a booking."""
    limit = new.request.time_limit
    if limit == job.request.time_limit:
        return new
    _check_length(new)
    admission.check_stop(snapshot.policy, new)
    if _is_out_of_time(job, now):
        raise Refused(f"{job.kind} {job.id} has already reached its time limit, and is ending")
    may_end = edit.may_end and job.kind is Kind.RESERVATION
    if _is_out_of_time(new, now) and not may_end:
        raise Refused(
            f"{job.kind} {job.id} has already run for {format_duration(job.running_time(now))}, "
            "so that limit would stop it at once: to stop it, use `gpud cancel`"
        )
    extension.check(snapshot, job, limit, now)
    return new


def _is_out_of_time(job: Job, now: float) -> bool:
    if job.loan is not None:  # Its deadline depends on when it will resume.
        return job.running_time(now) >= (job.request.time_limit or inf)
    return job.deadline is not None and job.deadline <= now


def _check_length(job: Job) -> None:
    if job.kind is Kind.RESERVATION and job.request.time_limit is None:
        raise BadInput("a reservation needs a length, so its --time cannot be removed")


def _admit(
    snapshot: Snapshot,
    edit: Edit,
    jobs: Sequence[Job],
    admit: Callable[[list[Job]], list[Job]],
    now: float,
) -> list[Job]:
    """Return one user's waiting jobs, changed and admitted again."""
    edited = list(edit.applied_to(jobs))
    for job in edited:
        _check_length(job)
    if edit.request:
        edited = admit(edited)
    admission.check_queue_count(snapshot, edited, replacing=jobs)
    return [_with_its_wait(old, new, now) for old, new in zip(jobs, edited, strict=True)]


def _with_its_wait(old: Job, new: Job, now: float) -> Job:
    """Return the changed job, which keeps the time that it has waited if it needs what it did."""
    keeps = _claim(new.request) == _claim(old.request)
    return _waiting_from(new, min(old.queued_at, now) if keeps else now)


@lru_cache(maxsize=64)
def _claim(request: Request) -> Request:
    """Return the part of a request that a job's wait was for: its cards and its memory."""
    return replace(request.as_asked.shape, cpus=None)


def _waiting_from(job: Job, now: float) -> Job:
    queued_at = job.options.not_before(now)
    return job if queued_at == job.queued_at else replace(job, queued_at=queued_at)


def _with_dependencies(jobs: Sequence[Job], related: Mapping[int, Job], now: float) -> list[Job]:
    """Return the jobs blocked or free to start, as their new dependencies say."""
    groups: defaultdict[tuple[Dependencies, bool], list[Job]] = defaultdict(list)
    for job in jobs:
        left_to_lab = job.blocked and (job.follows_away or job.offered)
        free = replace(job, blocked=False, follows_away=False)
        waiting = _waiting_from(free, now) if job.blocked else free
        groups[job.options.dependencies, left_to_lab].append(waiting)
    if sum(last - first + 1 for key in groups for first, last in key[0].all) > _MAX_AWAITED:
        raise OverLimit(
            f"the different lists of --after and --after-any would have over {_MAX_AWAITED:,} ids "
            "in all: change fewer jobs at a time"
        )
    joined = []
    for (awaited, left_to_lab), group in groups.items():
        ids = from_ranges(awaited.all)
        before = [related[job_id] for job_id in ids if job_id in related]
        new = dependencies.join(group, before, now)
        if (ending := new[0].ending) and ending.reason:
            named = format_ids(job.id for job in group[:20])
            raise Refused(
                f"nothing was changed, as job {named} could never start: {ending.reason.text}"
            )
        # An earlier dependency that is not among the unfinished jobs has been met, if it was on
        # this box. One on another box may have just failed, or the lab may be out of reach.
        if left_to_lab and len(before) < len(ids):
            new = [replace(job, blocked=True, follows_away=True) for job in new]
        joined += new
    if (job_id := dependencies.first_in_circle(joined, related)) is not None:
        raise Refused(f"nothing was changed, as job {job_id} would then wait for itself")
    return joined
