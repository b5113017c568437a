"""Forecasts run here one pass at a time, between other work, so that they delay no start."""

import asyncio
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import TypeVar

from gpud.daemon.pacing import paced
from gpud.model.jobs.job import Job
from gpud.model.planning.estimates import Estimate, Explanation
from gpud.model.planning.snapshot import Snapshot
from gpud.model.reason import Reason
from gpud.scheduling import planner
from gpud.scheduling.forecast.explanation import explain
from gpud.scheduling.forecast.forecast import Forecast

T = TypeVar("T")


class Forecasts:
    """This estimates start times for one box, and keeps the forecast until the next pass."""

    def __init__(self, snapshot: Callable[[float], Snapshot], now: Callable[[], float]) -> None:
        self._snapshot = snapshot
        self._now = now
        self._current: Forecast | None = None

    def expire(self) -> None:
        self._current = None

    async def starts(self, jobs: Iterable[Job]) -> dict[int, Estimate | None]:
        if not (waiting := [job for job in jobs if job.state.waiting]):
            return {}
        if self._current is None:
            self._current = Forecast(*self._frozen())
        return await _starts(self._current, waiting)

    async def if_submitted(
        self, jobs: Sequence[Job]
    ) -> tuple[Reason | None, dict[int, Estimate | None]]:
        """Return why the first of these jobs would wait, and when it and the last would start."""
        snapshot, now = self._frozen()
        async for job in paced(jobs):
            snapshot.backlog.add(job)
        plan = planner.plan(snapshot, now)
        reason = None if jobs[0].id in plan.starting else plan.reason(jobs[0])
        return reason, await _starts(Forecast(snapshot, now), [jobs[0], jobs[-1]])

    async def explain(self, job: Job) -> Explanation | None:
        snapshot, now = self._frozen()
        waiting = snapshot.backlog.jobs.get(job.id)
        return None if waiting is None else await _in_steps(explain(snapshot, waiting, now))

    def _frozen(self) -> tuple[Snapshot, float]:
        now = self._now()
        return self._snapshot(now).copy(), now


async def _starts(forecast: Forecast, jobs: Sequence[Job]) -> dict[int, Estimate | None]:
    found = {}
    async for job in paced(jobs):
        if not forecast.knows(job):
            await _in_steps(forecast.work(job))
        found[job.id] = forecast.start_of(job)
    return found


async def _in_steps(work: Generator[None, None, T]) -> T:
    while True:
        try:
            next(work)
        except StopIteration as done:
            return done.value  # type: ignore[no-any-return]
        await asyncio.sleep(0)
