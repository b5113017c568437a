"""This gathers the web pages of one job and of one user. Anyone may read all that they show."""

import contextlib
from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter

from gpud.daemon.services import Services
from gpud.daemon.services.page_content import ended_lately
from gpud.model.errors import NotFound, StorageError
from gpud.model.formats.json import Json
from gpud.model.formats.quantities import DAY
from gpud.model.jobs.job import Job, User
from gpud.model.jobs.selection import Selection
from gpud.model.jobs.state import State
from gpud.presentation import jobs as documents
from gpud.presentation import public

_NOBODY = User("", -1)
_MAX_ROWS, _MAX_USERS_AHEAD = 30, 5
_ALIKE = attrgetter("state", "sweep", "request", "options", "parent", "booking", "held_by")


class PageDetails:
    """This describes jobs as the API does to someone who owns none, less all notes and errors."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._places = services.status.places

    async def job(self, job_id: int) -> Json:
        """Return the content of a job's page, or raise NotFound."""
        services = self._services
        job = await services.queries.find_one(job_id)
        [described] = await self._rows([(job, 1)])
        described |= documents.events(job, None) | await services.measurements.of(_NOBODY, job)
        order = await self._places.order_with(job)
        return await self._surroundings(job.user) | {
            "job": described,
            "window": services.explanations.window(job)["window"],
            "queued": len(order.starts),
            "ahead": order.ahead_of(job).most_common(_MAX_USERS_AHEAD),
            "sweep_states": await self._sweep_states(job),
        }

    async def user(self, name: str) -> Json:
        """Return the content of a user's page, or raise NotFound.

        Only gpud's own records are asked, so the answer cannot tell whether an account exists.
        """
        queries, now = self._services.queries, self._services.status.boxes.local.now()
        page, unfinished = await self._surroundings(name), await queries.unfinished()
        own = sorted((job for job in unfinished.values() if job.user == name), key=attrgetter("id"))
        ended = await ended_lately(queries, now - 7 * DAY, name)
        is_known = page["standing"] or own or ended
        if not is_known and not await queries.listing(Selection(set(State), name), 1):
            raise NotFound(f"gpud has no record of {name}")
        running = [job for job in own if job.state.in_progress]
        waiting = [job for job in own if job.state.waiting]
        return page | {
            "running": await self._table(running),
            "waiting": await self._table(waiting),
            "ended": await self._table(ended),
        }

    async def _surroundings(self, user: str) -> Json:
        """Return what both pages say about the box and about the user's turn."""
        status = self._services.status
        standings = {row["user"]: row for row in await status.fairshare()}
        return {
            "host": status.boxes.local.host,
            "in_lab": status.remote.in_lab,
            "is_cut_off": status.is_cut_off(),
            "user": user,
            "users": list(standings),
            "standing": standings.get(user),
        }

    async def _table(self, jobs: Sequence[Job]) -> Json:
        """Return a row for each job or, if there are too many, for each run of similar jobs."""
        if len(jobs) <= _MAX_ROWS:
            counted = [(job, 1) for job in jobs]
        else:
            runs = zip(range(_MAX_ROWS), groupby(jobs, _ALIKE), strict=False)
            counted = [(first, 1 + len(rest)) for _, (_, (first, *rest)) in runs]
        unlisted = len(jobs) - sum(count for _, count in counted)
        return {"rows": await self._rows(counted), "unlisted": unlisted}

    async def _rows(self, counted: Sequence[tuple[Job, int]]) -> list[Json]:
        rows = []
        for job, count in counted:
            order = await self._places.order_with(job)
            row = self._services.explanations.describe(_NOBODY, job, order.starts.get(job.id))
            row["reason"] = public.reason(row["reason_code"], row["reason"])
            if job.setback:
                row["restart_reason"] = public.reason(job.setback.code, job.setback.text)
            rows.append(row | {"jobs": count, "place": order.places.get(job.id)})
        return rows

    async def _sweep_states(self, job: Job) -> dict[State, int]:
        if (sweep := job.sweep) is not None:
            with contextlib.suppress(StorageError):
                read = await self._services.queries.archive_of(job)
                found = await read(lambda archive: archive.states_of(sweep.first, sweep.last))
                return {state: found[state] for state in State if found[state]}
        return {}
