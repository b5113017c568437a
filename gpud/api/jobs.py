"""These routes show jobs, and wait for them."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from aiohttp import web
from msgspec import Meta

from gpud.api import listings
from gpud.api.answers import Answer
from gpud.api.calls import JOB_PATH, Call, Handler, Ids, Route
from gpud.daemon.services import Services
from gpud.model.errors import BadInput, StorageError
from gpud.model.formats.json import Json
from gpud.model.formats.quantities import END_OF_TIME, MAX_IDS, parse_ids, to_ranges
from gpud.model.formats.text import printable
from gpud.model.jobs.job import Job
from gpud.model.jobs.naming import check_name
from gpud.model.jobs.selection import Selection
from gpud.model.jobs.state import State
from gpud.presentation import jobs as documents


@dataclass(frozen=True)
class _Records:
    """This query chooses between the present records and those from before joining a lab."""

    before_join: bool = False


@dataclass(frozen=True)
class _Filter(_Records):
    """This is the query of a list of jobs."""

    state: str = ""
    user: str | None = None
    mine: bool = False
    limit: Annotated[int, Meta(ge=1, le=MAX_IDS)] = 1000
    fold: bool = False
    name: str | None = None
    since: Annotated[float, Meta(ge=0, le=END_OF_TIME)] | None = None
    ids: str | None = None


@dataclass(frozen=True)
class _Named:
    """This body names some jobs."""

    ids: Ids


@dataclass(frozen=True)
class _Wait:
    """This query says what to wait for, and for how long."""

    until: Literal["started", "finished"] = "finished"
    timeout: Annotated[float, Meta(ge=0, le=60)] = 30


class _Routes:
    """Each public method serves one route."""

    def __init__(self, services: Services) -> None:
        self._queries = services.queries
        self._explanations = services.explanations
        self._measurements = services.measurements

    async def why(self, call: Call) -> Json:
        job = await self._queries.find_one(call.job_id)
        explanation = await self._explanations.explain(job)
        described = await listings.with_hint(self._explanations, call.user, job)
        return {"job": described} | documents.explanation(explanation)

    async def queue(self, call: Call) -> Answer | list[Json]:
        wanted = call.options(_Filter)
        selection, before_join = _selection(wanted, call.user.name), wanted.before_join
        jobs = await self._queries.listing(selection, wanted.limit, before_join=before_join)
        extra_fields: Callable[[Job], Json] = listings.no_fields
        if wanted.ids is not None:
            extra_fields = await self._reruns(jobs, before_join=before_join)
        if not wanted.fold:
            return await listings.in_full(self._explanations, call.user, jobs, extra_fields)
        folded = await listings.folded(self._explanations, call.user, jobs, extra_fields)
        is_narrowed = wanted.ids or wanted.name or wanted.since
        if wanted.state in ("", "all") and not before_join and not is_narrowed:
            await listings.count_unlisted(self._queries, folded)
        return folded

    async def show(self, call: Call) -> Json:
        before_join = call.options(_Records).before_join
        job = await self._queries.find_one(call.job_id, before_join=before_join)
        reruns = await self._reruns([job], before_join=before_join)
        described = await listings.one(self._explanations, call.user, job)
        described |= reruns(job) | self._explanations.lending(job)
        described |= documents.events(job, call.user)
        return described | await self._measurements.of(call.user, job)

    async def show_many(self, call: Call) -> Answer:
        jobs = await self._queries.find(list(dict.fromkeys(call.body(_Named).ids)))
        return await listings.in_full(self._explanations, call.user, jobs, await self._reruns(jobs))

    async def last(self, call: Call) -> Json:
        job = await self._queries.last(call.user)
        return await listings.one(self._explanations, call.user, job)

    async def wait(self, call: Call) -> Route:
        wait = call.options(_Wait)

        def reached(state: State) -> bool:
            return state.final or (state.in_progress and wait.until == "started")

        await self._queries.wait(call.job_id, reached, wait.timeout)
        return self._current_job

    async def _reruns(
        self, jobs: Sequence[Job], *, before_join: bool = False
    ) -> Callable[[Job], Json]:
        """Return a function that gives the field `reruns` of any of these jobs."""
        found: defaultdict[int, list[int]] = defaultdict(list)
        if ended := [job.id for job in jobs if job.state.final]:
            with contextlib.suppress(StorageError):
                for rerun in await self._queries.reruns(ended, before_join=before_join):
                    found[rerun.original].append(rerun.id)
        return lambda job: {"reruns": found.get(job.id, [])}

    async def _current_job(self, call: Call) -> Json:
        return await listings.one(
            self._explanations, call.user, await self._queries.find_one(call.job_id)
        )


def _selection(wanted: _Filter, caller: str) -> Selection:
    check_name(wanted.name)
    return Selection(
        _states(wanted),
        caller if wanted.mine else wanted.user and printable(wanted.user),
        wanted.name,
        None if wanted.ids is None else to_ranges(parse_ids([wanted.ids])),
        wanted.since,
    )


def _states(wanted: _Filter) -> set[State]:
    if not wanted.state:
        return {state for state in State if not state.final}
    if wanted.state == "all":
        return set(State)
    try:
        return {State(name) for name in wanted.state.replace("waiting", "pending,held").split(",")}
    except ValueError:
        raise BadInput(f"{wanted.state!r} is not a state: use {', '.join(State)}") from None


def routes(services: Services, handler: Callable[..., Handler]) -> list[web.RouteDef]:
    jobs, one = _Routes(services), JOB_PATH
    return [
        web.get("/v1/jobs", handler(jobs.queue)),
        web.get("/v1/last", handler(jobs.last)),
        web.post("/v1/show", handler(jobs.show_many)),
        web.get(one, handler(jobs.show)),
        web.get(f"{one}/wait", handler(jobs.wait, waits=True)),
        web.get(f"{one}/why", handler(jobs.why)),
    ]
