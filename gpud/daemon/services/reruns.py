"""This picks the jobs that a rerun repeats, and checks that they can be run again."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from gpud.daemon.pacing import paced
from gpud.daemon.services.queries import JobQueries, state_its_kind
from gpud.model.errors import BadInput, Forbidden, Refused
from gpud.model.jobs.job import Job, Kind, User
from gpud.model.jobs.reruns import LeftOut, Repeat, describe_left_out, still_failed
from gpud.model.jobs.state import State
from gpud.model.options import ANY_HOST
from gpud.model.submission import MAX_COMMAND, Context, Rerun
from gpud.model.sweep import Spread, is_template


async def originals(
    queries: JobQueries, user: User, rerun: Rerun, unfinished: Collection[int]
) -> tuple[list[Job], LeftOut]:
    """Return the jobs to repeat, and the failed ones that are left out."""
    jobs = await queries.find(sorted(set(rerun.ids)))
    left_out: LeftOut = {}
    if rerun.failed:
        jobs = [job for job in jobs if job.state.final and job.state is not State.SUCCEEDED]
        jobs, left_out = still_failed(jobs, await _related_reruns(queries, jobs))
    if not jobs and left_out:
        reasons = (describe_left_out(ids, reason) for reason, ids in left_out.items())
        raise Refused("\n".join(["there is nothing left to run again", *reasons]))
    if not jobs:
        raise Refused("none of those jobs has failed, so there is nothing to run again")
    async for job in paced(jobs):
        _check(user, job, rerun.context)
    jobs = [_placed_again(job, user, unfinished) async for job in paced(jobs)]
    if len({job.options.host for job in jobs}) > 1:
        raise Refused("those jobs are for different boxes: use one `gpud rerun` for each box")
    return jobs, left_out


async def _related_reruns(queries: JobQueries, jobs: Sequence[Job]) -> list[Repeat]:
    """Return every rerun that a chain of reruns links with any of the jobs."""
    found: dict[int, Repeat] = {}
    asked: set[int] = set()
    ids = {job.id for job in jobs}
    while ids:
        reruns = await queries.reruns(sorted(ids))
        found |= {rerun.id: rerun for rerun in reruns}
        asked |= ids
        ids = {each for rerun in reruns for each in (rerun.id, rerun.original)} - asked
    return list(found.values())


def _placed_again(job: Job, user: User, unfinished: Collection[int]) -> Job:
    """Return the job with the box and the reservation that its rerun should have."""
    if job.away is None:
        return job if job.parent is None or job.parent in unfinished else replace(job, parent=None)
    # A command that was read from the lab's database runs only on a box that trusts that database.
    host = job.options.host or job.away.host or ANY_HOST
    return replace(job, uid=user.uid, parent=None, options=replace(job.options, host=host))


def _check(user: User, job: Job, context: Context) -> None:
    if not job.belongs_to(user):
        raise Forbidden(f"{job.kind} {job.id} belongs to {job.user}: only they can run it again")
    if job.kind is not Kind.JOB:
        raise Refused(f"{state_its_kind(job)}, and only a submitted job can be run again")
    if not job.state.final:
        raise Refused(f"job {job.id} has not ended: wait for it, or cancel it first")
    values = dict(job.task.values) if job.task else {}
    if values:
        point = Spread(grid={name: (value,) for name, value in values.items()})
        typed = (context.env.get(name, "") for name in job.options.variables if is_template(name))
        if sum(map(point.longest_fill, typed)) > MAX_COMMAND:
            raise BadInput(f"with its sweep's values, job {job.id}'s variables would be too long")
    if missing := [name for name in job.options.variables if name not in context.env]:
        assignments = " ".join(
            f"{name}={{{name.lower()}}}" if name.lower() in values else f"{name}=..."
            for name in missing
        )
        raise Refused(
            f"job {job.id} was given {', '.join(missing)}, and gpud keeps no values of variables\n"
            f"Give them again, before the command: {assignments} gpud rerun ..."
        )
