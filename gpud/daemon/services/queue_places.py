"""A job's place in the queue is its rank among the estimated starts of its box's waiting jobs."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from math import inf

from gpud.daemon.lab.boxes import Boxes
from gpud.daemon.state.any_box import AnyBox
from gpud.model.jobs.job import Job
from gpud.model.jobs.state import State
from gpud.model.options import ANY_HOST
from gpud.model.planning.estimates import Estimate
from gpud.model.reason import Reason

# The order is kept for a second, or longer if it has many jobs, as it then costs more to make.
_MIN_KEEP, _KEEP_PER_JOB = 1.0, 0.001


@dataclass(frozen=True)
class Order:
    """An Order ranks one box's waiting jobs. A job with no estimate has no place."""

    kept_until: float
    starts: dict[int, Estimate | None]
    places: dict[int, int]
    owners: list[str]
    """The owner of the job in each place."""

    def ahead_of(self, job: Job) -> Counter[str]:
        """Count each user's jobs that should start before this one."""
        return Counter(self.owners[: self.places.get(job.id, 1) - 1])


_NO_ORDER = Order(-inf, {}, {}, [])


class QueuePlaces:
    """This keeps each box's order for a while, so that all the web pages can share it."""

    def __init__(self, boxes: Boxes) -> None:
        self._boxes = boxes
        self._kept: dict[str, Order] = {}
        self._turn = asyncio.Lock()

    async def starts(self, jobs: Iterable[Job]) -> dict[int, Estimate | None]:
        return {job.id: (await self.order_with(job)).starts.get(job.id) for job in jobs}

    async def order_with(self, job: Job) -> Order:
        """Return the order of the queue that the job is in, which is empty if it is in none."""
        for_any_box = job.offered and job.options.host == ANY_HOST
        box = self._boxes.of(job) if _is_queued(job) and not for_any_box else None
        if box is None or isinstance(box, Reason) or box.out_of_contact():
            return _NO_ORDER
        async with self._turn:
            now, kept = self._boxes.local.now(), self._kept.get(box.host, _NO_ORDER)
            is_new = job.id not in kept.starts and _is_still_queued(job, box, now)
            if is_new or time.monotonic() >= kept.kept_until:
                kept = self._kept[box.host] = await _order_of(box, now)
            return kept


def _is_queued(job: Job) -> bool:
    return job.state is State.PENDING and job.booking is None


def _is_still_queued(job: Job, box: AnyBox, now: float) -> bool:
    latest = box.snapshot(now).backlog.jobs.get(job.id)
    return latest is not None and _is_queued(latest)


async def _order_of(box: AnyBox, now: float) -> Order:
    jobs = {job.id: job for job in box.snapshot(now).backlog.jobs.values() if _is_queued(job)}
    starts = await box.forecasts.starts(jobs.values())
    times = {job_id: start.at for job_id, start in starts.items() if start}
    ids = sorted(sorted(times), key=times.__getitem__)
    places = {job_id: place for place, job_id in enumerate(ids, start=1)}
    kept_until = time.monotonic() + max(_KEEP_PER_JOB * len(jobs), _MIN_KEEP)
    return Order(kept_until, starts, places, [jobs[each].user for each in ids])
