"""One planning pass: a snapshot in, actions and reasons out."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator

from gpud.model.action import Action, Plan, Start
from gpud.model.grant import Grant
from gpud.model.job import Job
from gpud.model.reason import Reason
from gpud.model.snapshot import Line, Snapshot
from gpud.scheduling import reservations
from gpud.scheduling.allowances import Allowances
from gpud.scheduling.placement import Pool
from gpud.scheduling.ranking import Ranking

# Past this many the fault is surely the box's, and trying the whole line would only churn.
_MOST_STALLED = 8

_Head = tuple[int, Job, Line, Iterator[Job]]


def plan(snapshot: Snapshot, now: float) -> Plan:
    """The lightest user's oldest job is tried first, and ranks are revised after every grant.

    Only the head of each line is tried, so the cost does not grow with the number of waiting jobs.
    """
    actions: list[Action] = list(reservations.wind_up(snapshot, now))
    waits: dict[Line, Reason] = {}
    passed_over: dict[int, Reason] = {}
    stalls: Counter[Line] = Counter()
    ranking = Ranking(snapshot)
    supply = _Supply(snapshot, now)

    heads: defaultdict[str, list[_Head]] = defaultdict(list)
    for line, jobs in snapshot.lines.items():
        _advance(heads[line.user], line, iter(jobs.values()))
    turns = [(ranking.score(user), own[0][0], user) for user, own in heads.items() if own]
    heapq.heapify(turns)

    while turns:
        *_, user = heapq.heappop(turns)
        own = heads[user]
        _, job, line, rest = heapq.heappop(own)
        if error := snapshot.stalled.get(job.id):
            passed_over[job.id] = Reason("launch_failed", f"will be tried again: {error}")
            stalls[line] += 1
            if stalls[line] < _MOST_STALLED:
                _advance(own, line, rest)
            else:
                waits[line] = Reason("launch_failed", "the jobs ahead of it cannot be launched")
        elif isinstance(result := supply.serve(job), Reason):
            waits[line] = result
        else:
            actions.append(Start(job.id, result))
            ranking.held[user] += sum(grant.charge for grant in result)
            _advance(own, line, rest)
        if own:
            heapq.heappush(turns, (ranking.score(user), own[0][0], user))
    return Plan(tuple(actions), waits, passed_over, reservations.next_deadline(snapshot))


def _advance(heads: list[_Head], line: Line, jobs: Iterator[Job]) -> None:
    if (job := next(jobs, None)) is not None:
        heapq.heappush(heads, (job.id, job, line, jobs))


class _Supply:
    """What is left to hand out in this pass."""

    def __init__(self, snapshot: Snapshot, now: float) -> None:
        self._snapshot = snapshot
        self._now = now
        self._allowances = Allowances(snapshot)
        self._pools: dict[int | None, Pool] = {}

    def serve(self, job: Job) -> tuple[Grant, ...] | Reason:
        if self._snapshot.shutting_down:
            return Reason("shutdown", "the box is shutting down")
        parent = None if job.parent is None else self._snapshot.active.get(job.parent)
        if job.parent is not None and not reservations.is_open(parent, self._now):
            return Reason("reservation_pending", f"waiting for reservation {job.parent}")
        if shortage := self._allowances.shortage(job):
            return shortage
        if job.parent not in self._pools:
            self._pools[job.parent] = Pool(self._snapshot, parent)
        result = self._pools[job.parent].place(job)
        if not isinstance(result, Reason):
            self._allowances.take(job)
        return result
