"""The end of a job can unblock or cancel the jobs that come --after it, or hold its sweep."""

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from gpud.model.errors import Refused
from gpud.model.formats.quantities import Ranges, from_ranges
from gpud.model.jobs import lifecycle
from gpud.model.jobs.endings import ENDING_PHRASES
from gpud.model.jobs.job import Ending, Job, Kind
from gpud.model.jobs.state import State
from gpud.model.options import Dependencies
from gpud.model.planning.action import Stop, Unblock
from gpud.model.planning.lab import Predecessors
from gpud.model.reason import Reason


def join(jobs: list[Job], before: Sequence[Job], now: float) -> list[Job]:
    """Return jobs that have the same dependencies, each blocked, free to start or cancelled.

    `before` has all the jobs that they come after.
    """
    for job in before:
        if job.kind is Kind.RESERVATION:
            raise Refused(f"--after takes jobs, but {job.id} is a reservation: did you mean --in?")
        if job.options.service:
            raise Refused(f"job {job.id} is a service and never finishes: remove it from --after")
    must_succeed = set(from_ranges(jobs[0].options.after))
    ended = (job for job in before if job.state.final and job.id in must_succeed)
    if culprit := next((job for job in ended if job.state is not State.SUCCEEDED), None):
        return [lifecycle.stop(job, _broken_by(culprit.id, culprit.state), now) for job in jobs]
    if unfinished := [job for job in before if not job.state.final]:
        away = any(job.away is not None for job in unfinished)
        return [replace(job, blocked=True, follows_away=away) for job in jobs]
    return jobs


def resolve(job: Job, before: Predecessors, now: float) -> Job:
    """Return the job unblocked or cancelled, by what the lab's database says of those before it."""
    if not job.blocked or not job.state.waiting:
        return job
    if before.culprit is not None:
        return lifecycle.stop(job, _broken_by(*before.culprit), now)
    return lifecycle.unblock(job, now) if before.met else job


@lru_cache(maxsize=8)  # All the jobs that come after one job then share one ending.
def _broken_by(job_id: int, state: State) -> Ending:
    text = f"it was to run after job {job_id}, which {ENDING_PHRASES[state]}"
    return Ending(State.CANCELLED, Reason("after_failed", text))


def follow(
    blocked: Mapping[Dependencies, Mapping[int, Job]], ended: Iterable[Job], live: Container[int]
) -> list[Stop | Unblock]:
    """Return the actions that unblock or cancel the jobs which come after those that ended.

    The actions belong in the transaction that ends those jobs. So a job that is no longer live, and
    has not cancelled those after it, must have succeeded.
    """
    states = {job.id: job.state for job in ended}
    if not states:
        return []
    failed = [job_id for job_id, state in states.items() if state is not State.SUCCEEDED]
    doomed = _doomed(blocked, failed)
    actions: list[Stop | Unblock] = []
    for job_id, culprit in doomed.items():
        actions.append(Stop(job_id, _broken_by(culprit, states[culprit])))
        states[job_id] = State.CANCELLED
    over = sorted(states)
    for awaited in sorted(blocked, key=lambda awaited: awaited.newest):
        unfinished = (i for i in _newest_first(awaited.all) if i in live and i not in doomed)
        if _first_in(over, awaited.all) is not None and next(unfinished, None) is None:
            free = (job for job in blocked[awaited].values() if job.id not in doomed)
            actions += (Unblock(job.id) for job in free if not job.follows_away)
    return actions


def _doomed(blocked: Mapping[Dependencies, Iterable[int]], failed: Iterable[int]) -> dict[int, int]:
    """Return the blocked jobs that can now never start, each with the job that is the cause."""
    causes: dict[int, int] = {}
    failed = sorted(failed)
    # Most jobs come after older ones, so in this order one round follows most chains to their end.
    rest = sorted(blocked, key=lambda awaited: awaited.newest) if failed else []
    while rest:
        unbroken = []
        for awaited in rest:
            if (culprit := _first_in(failed, awaited.must_succeed)) is None:
                unbroken.append(awaited)
                continue
            for job_id in blocked[awaited]:
                causes[job_id] = culprit
                insort(failed, job_id)
        # After edits, a chain can also lead from newer jobs to older ones.
        rest = unbroken[::-1] if len(unbroken) < len(rest) else []
    return causes


def dependents(blocked: Iterable[Job], cancelled: Collection[int]) -> dict[int, list[int]]:
    """Return, for each cancelled job, the jobs that are cancelled with it, down each chain."""
    groups: dict[Dependencies, list[int]] = {}
    for job in sorted(blocked, key=lambda job: job.id):
        if job.id not in cancelled:
            groups.setdefault(job.options.dependencies, []).append(job.id)
    first_cause: dict[int, int] = {}
    found: dict[int, list[int]] = {}
    for job_id, culprit in _doomed(groups, cancelled).items():
        first_cause[job_id] = first_cause.get(culprit, culprit)
        found.setdefault(first_cause[job_id], []).append(job_id)
    return found


def first_in_circle(jobs: Collection[Job], unfinished: Mapping[int, Job]) -> int | None:
    """Return a job that would wait for itself, given the new dependencies of these jobs."""
    new = {job.id: job for job in jobs}
    # For each list of dependencies, this has those of the blocked jobs in it, with one job's id.
    graph: dict[Dependencies, dict[Dependencies, int]] = {}
    to_visit = [job.options.dependencies for job in jobs]
    while to_visit:
        if (awaited := to_visit.pop()) not in graph:
            before = (new.get(i) or unfinished.get(i) for i in _newest_first(awaited.all))
            graph[awaited] = {j.options.dependencies: j.id for j in before if j and j.blocked}
            to_visit += graph[awaited]
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        circle: list[int] = [graph[later][earlier] for earlier, later in pairwise(error.args[1])]
        return next((job_id for job_id in circle if job_id in new), circle[0])
    return None


def to_hold(ended: Iterable[Job], failures: Counter[int], waiting: Mapping[int, Job]) -> list[Job]:
    """Count these ends into `failures`, and return the waiting jobs that --fail-fast now holds.

    A --host sweep is counted in the lab's database.
    """
    tripped = set()
    for job in (job for job in ended if job.options.host is None):
        if job.sweep is not None and job.sweep.fail_fast and job.state.failure:
            failures[job.sweep.first] += 1
            if failures[job.sweep.first] % job.sweep.fail_fast == 0:
                tripped.add(job.sweep)
    members = (i for sweep in tripped for i in range(sweep.first, sweep.last + 1))
    return [waiting[job_id] for job_id in members if job_id in waiting]


def _first_in(ids: Sequence[int], ranges: Ranges) -> int | None:
    """Return the first of the sorted ids that is in the ranges."""
    for first, last in ranges:
        if (place := bisect_left(ids, first)) < len(ids) and ids[place] <= last:
            return ids[place]
    return None


def any_in(ids: Container[int], ranges: Ranges) -> bool:
    """Return whether any id in the ranges is among `ids`."""
    return any(job_id in ids for job_id in _newest_first(ranges))


def _newest_first(ranges: Ranges) -> Iterator[int]:
    """Yield the ids from the top, since the newest job tends to be the last to end."""
    return (i for first, last in ranges[::-1] for i in range(last, first - 1, -1))
