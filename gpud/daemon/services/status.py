"""This shows the boxes and the front of their queues. Nothing here is private."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, islice
from math import inf
from operator import attrgetter

from gpud.config.fit import misfits
from gpud.daemon.actors.logins import Logins
from gpud.daemon.lab.boxes import Boxes
from gpud.daemon.lab.remote_jobs import RemoteJobs
from gpud.daemon.services.explanations import JobExplanations
from gpud.daemon.services.queue_places import QueuePlaces
from gpud.daemon.state.telemetry import Telemetry
from gpud.model.formats.json import Json
from gpud.model.jobs.job import Job
from gpud.model.jobs.state import State
from gpud.model.planning.backlog import Backlog
from gpud.model.planning.estimates import Estimate
from gpud.model.planning.view import View
from gpud.model.reason import Reason
from gpud.presentation import box, fields

_MAX_ROWS = 30
_MAX_ROWS_OF_A_QUEUE = 3


@dataclass(frozen=True)
class Status:
    """This makes the answers for `gpud status`, `gpud top`, `gpud fairshare` and the web page."""

    boxes: Boxes
    remote: RemoteJobs
    telemetry: Telemetry
    explanations: JobExplanations
    logins: Logins

    @cached_property
    def places(self) -> QueuePlaces:
        return QueuePlaces(self.boxes)

    def is_simulated(self) -> bool:
        return any(card.simulated for card in self.telemetry.cards)

    def is_cut_off(self) -> bool:
        """Return whether the box is in a lab whose database it cannot use."""
        return self.remote.mirror.error is not None

    def setup(self, *, admin: bool) -> Json:
        """Return the daemon's paths and, as it may quote a private file, the error for an admin."""
        local = self.boxes.local
        return {
            "config_file": local.settings.file,
            "state_dir": str(local.state_folder),
            "config_error": local.settings.error if admin else None,
        }

    async def status(self) -> Json:
        views = await self._views()
        local, *others = map(box.status, views)
        warnings = misfits(views[0].snapshot.cards, views[0].snapshot.policy)
        return {
            **local,
            "config_warnings": [warning._asdict() for warning in warnings],
            "logins": await self.logins.describe(),
            "other_hosts": others,
        }

    async def fairshare(self) -> list[Json]:
        views = await self._views()
        totals = self.remote.mirror.totals(views[0].now)
        totals.update(views[0].card_seconds)
        return box.fairshare(views, totals)

    async def overview(self, *, kept_estimates: bool = False) -> Json:
        """Return every box in brief, and the first waiting jobs in the order of their starts."""
        views = await self._views()
        local, *others = map(box.overview, views)
        fronts = [front for view in views for front in _fronts(view.snapshot.backlog)]
        counted = [(job, count) for job, count in fronts if not job.offered]
        counted += _fronts(self.remote.mirror.offers)
        # The reasons are taken now, as these jobs may start while the estimates are made.
        reasons = {job.id: self.explanations.reason(job) for job, _ in counted}
        estimator = self.places if kept_estimates else self.explanations
        starts = await estimator.starts(job for job, _ in counted)
        counted.sort(key=lambda front: (_time_of(starts.get(front[0].id)), front[0].id))
        queue = [
            self._queue_row(job, count, reasons[job.id]) | fields.estimate(starts.get(job.id))
            for job, count in counted[:_MAX_ROWS]
        ]
        return {**local, "other_hosts": others, "queue": queue}

    async def _views(self) -> list[View]:
        """Return a view of every box, with this one first."""
        await self.remote.catch_up(statuses=True)
        return [each.view() for each in (self.boxes.local, *self.boxes.others)]

    def _queue_row(self, job: Job, count: int, reason: Reason | None) -> Json:
        return {
            **fields.holder(job),
            **fields.whereabouts(job, self.boxes.local.host),
            "jobs": count,
            "request": fields.request(job),
            "queued_at": fields.stamp(job.queued_at),
            "reason": reason and reason.text,
            "reason_code": reason and reason.code,
        }


def _time_of(start: Estimate | None) -> float:
    return inf if start is None else start.at


def _fronts(backlog: Backlog) -> Iterator[tuple[Job, int]]:
    """Yield the first few jobs of each queue, each with the number of jobs that it stands for.

    One job stands for a whole sweep, and one for similar jobs that wait for the same --after.
    """
    for queue, jobs in backlog.queues.items():
        *single, last = islice(jobs.values(), _MAX_ROWS_OF_A_QUEUE if queue.own is None else 1)
        yield from ((job, 1) for job in single)
        yield last, len(jobs) - len(single)
    for jobs in backlog.blocked.values():
        yield from fold([job for job in jobs.values() if job.state is State.PENDING])


def fold(jobs: Sequence[Job]) -> list[tuple[Job, int]]:
    """Return the first of each user's jobs with the same request, and how many there are."""
    if len(jobs) == 1:
        return [(jobs[0], 1)]
    rows: dict[Hashable, tuple[Job, int]] = {}
    # Comparing neighbours is much quicker than making a key for each job of a large sweep.
    for _, run in groupby(jobs, attrgetter("user", "request", "sweep", "parent", "held_by")):
        job, *rest = run
        key = job.user, job.request.shape, job.sweep, job.parent, job.held_by
        first, count = rows.get(key, (job, 0))
        rows[key] = first, count + 1 + len(rest)
    return list(rows.values())
