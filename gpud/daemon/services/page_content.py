"""This gathers the overview that is the main web page. Anyone may read all that it shows."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import attrgetter

from gpud.daemon.services.queries import JobQueries
from gpud.daemon.services.status import Status, fold
from gpud.daemon.services.timelines import Timelines
from gpud.daemon.services.usual_requests import UsualRequests
from gpud.model.formats.json import Json
from gpud.model.formats.quantities import DAY
from gpud.model.jobs.endings import ENDING_PHRASES
from gpud.model.jobs.job import Job
from gpud.model.jobs.selection import Selection
from gpud.model.jobs.state import State
from gpud.model.planning.snapshot import Snapshot
from gpud.presentation import fields, public
from gpud.presentation.timeline import MIN_IDLE
from gpud.scheduling.bookings.free_until import free_until
from gpud.scheduling.resources.idle_time import idle_time
from gpud.scheduling.resources.run_times import RunTimes

_MAX_OTHER_ROWS, _MAX_ENDED = 30, 10
_ID = attrgetter("id")


@dataclass(frozen=True)
class PageContent:
    """This adds to the overview what only the page shows. None of that is part of the API."""

    status: Status
    queries: JobQueries
    timelines: Timelines
    usual: UsualRequests = field(default_factory=UsualRequests)

    async def read(self, days: int) -> Json:
        """Return the content, with a timeline that reaches this many days back and ahead."""
        page, local = await self.status.overview(kept_estimates=True), self.status.boxes.local
        now, boxes = local.now(), {box.host: box for box in (local, *self.status.boxes.others)}
        page |= {"ends": {}, "idle": {}, "free_until": {}, "booked_cards": {}}
        for shown in (page, *page["other_hosts"]):
            if shown["in_contact"] and (box := boxes.get(shown["host"])):
                snapshot = box.snapshot(now)
                _add_holders(page, snapshot, now)
                _add_bookings(page, shown, snapshot, now)
        # A box that cannot store its decisions starts nothing, whatever its planner says.
        working = [box for box in boxes.values() if box is not local or not local.storage_error]
        return page | {
            "answers": await self.usual.answers(working, now),
            "fairshare": await self.status.fairshare(),
            "timeline": await self.timelines.read(days, now),
            **await self._jobs(now),
        }

    async def _jobs(self, now: float) -> Json:
        """Return the jobs that are neither in the queue nor the holder of a card."""
        ended = await ended_lately(self.queries, now - DAY)
        unfinished, pending = await self.queries.unfinished(), State.PENDING
        jobs = sorted((job for job in unfinished.values() if job.state is not pending), key=_ID)
        running = (job for job in jobs if job.state.in_progress)
        other = [(job, 1) for job in running if job.parent is not None or not job.request.gpus]
        other += fold([job for job in jobs if job.state is State.HELD])
        return {
            "other_jobs": self._rows(other[:_MAX_OTHER_ROWS]),
            "unlisted_other_jobs": sum(count for _, count in other[_MAX_OTHER_ROWS:]),
            "ended_jobs": self._rows([(job, 1) for job in ended]),
        }

    def _rows(self, counted: Sequence[tuple[Job, int]]) -> list[Json]:
        return [
            fields.holder(job)
            | fields.whereabouts(job, self.status.boxes.local.host)
            | {"jobs": count, "finished_at": fields.stamp(job.finished_at), "text": _state(job)}
            for job, count in counted
        ]


async def ended_lately(queries: JobQueries, since: float, user: str | None = None) -> list[Job]:
    """Return the newest jobs that have ended, with the last to end first."""
    # Failures have a limit of their own, so that a sweep's successes cannot push them out.
    bad = {state for state in State if state.bad}
    ended = []
    for states in (bad, {state for state in State if state.final} - bad):
        ended += await queries.listing(Selection(states, user, since=since), _MAX_ENDED)
    return sorted(ended, key=lambda job: job.finished_at or 0, reverse=True)


def _state(job: Job) -> str:
    if job.state is State.HELD:
        return f"held by {job.held_by}"
    if job.state.in_progress:
        place = "with no card" if job.parent is None else f"in reservation #{job.parent}"
        return f"{job.state} {place}"
    phrase, reason = ENDING_PHRASES[job.state], job.ending.reason if job.ending else None
    if reason is None:
        return phrase
    if reason.code == "cancelled":
        return f"was {reason.text}"
    return f"{phrase}: {public.reason(reason.code, reason.text)}"


def _add_holders(page: Json, snapshot: Snapshot, now: float) -> None:
    """Add when each job with a card should end, and for how long it has been idle."""
    run_times = RunTimes(snapshot, now)
    for job in (job for job in snapshot.active.values() if job.grants):
        page["ends"][job.id] = run_times.end(job)
        if job.loan is None and (idle := idle_time(snapshot, job, now)) >= MIN_IDLE:
            page["idle"][job.id] = idle


def _add_bookings(page: Json, shown: Json, snapshot: Snapshot, now: float) -> None:
    """Add the cards that each booking may get, and the booking that limits each free device."""
    devices = (device for card in shown["cards"] for device in (card, *card["slices"]))
    free = {device["uuid"] for device in devices if device["state"] == "free"}
    page["free_until"][shown["host"]] = {
        uuid: {"id": slot.job.id, "user": slot.job.user, "start": fields.stamp(slot.start)}
        for uuid, slot in free_until(snapshot, free, now).items()
    }
    for job in snapshot.backlog.bookings.values():
        pool = set(job.booking.pool if job.booking else ())
        page["booked_cards"][job.id] = [
            card.index
            for card in snapshot.cards
            if pool & {card.uuid, *(device.uuid for device in card.devices)}
        ]
