"""These routes change, signal and end jobs and reservations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from aiohttp import web

from gpud.api import listings
from gpud.api.answers import Answer
from gpud.api.calls import JOB_PATH, Call, Handler, Ids
from gpud.daemon.services import Services
from gpud.model.edits import Edit, Signal
from gpud.model.errors import BadInput
from gpud.model.formats.json import Json
from gpud.model.formats.quantities import format_ids
from gpud.model.formats.text import printable
from gpud.model.jobs.events import MAX_DETAIL
from gpud.model.jobs.job import Job
from gpud.model.jobs.naming import check_name
from gpud.model.submission import SecondRun
from gpud.runner import processes


@dataclass(frozen=True)
class _Which:
    """This body names some jobs, or all of the caller's."""

    ids: Ids | None = None
    all: bool = False

    def __post_init__(self) -> None:
        if self.all == (self.ids is not None):
            raise BadInput("give either `ids` or `all`")


@dataclass(frozen=True)
class _Cancel(_Which):
    """This body can narrow the jobs down, to those with a name or those that are waiting."""

    name: str | None = None
    waiting: bool = False
    user: str | None = None
    """Whose jobs to cancel. With no `ids`, this stands in for `all`."""
    note: str | None = None

    def __post_init__(self) -> None:
        if self.user is None or self.all:
            super().__post_init__()
        check_name(self.name)
        check_name(self.user)
        if len(self.note or "") > MAX_DETAIL:
            raise BadInput(f"a note can have {MAX_DETAIL} characters at most")


@dataclass(frozen=True)
class _Time:
    """This body gives the new total time of a job or a reservation."""

    time_limit: float


@dataclass(frozen=True)
class _Requeue:
    """This body gives the job's `restarts`, so that a repeated request stops no later attempt."""

    restarts: int


class _Routes:
    """Each public method serves one route."""

    def __init__(self, services: Services) -> None:
        self._control = services.control
        self._edits = services.edits
        self._running = services.running
        self._explanations = services.explanations

    async def cancel(self, call: Call) -> Answer:
        which = call.body(_Cancel)
        chosen, owner = (call.user, which.ids, which.name), which.user and printable(which.user)
        jobs = await self._control.select(*chosen, waiting=which.waiting, owner=owner)
        after = await self._control.dependents(jobs)
        if which.waiting:
            jobs = await self._control.cancel_waiting(call.user, jobs, which.note)
        else:
            jobs = await self._control.cancel(*chosen, owner=owner, note=which.note)

        def dependents(job: Job) -> Json:
            return {"dependents": format_ids(after.get(job.id, ())) or None}

        return await listings.in_full(self._explanations, call.user, jobs, dependents)

    async def hold(self, call: Call) -> Answer:
        return await self._list(call, await self._control.hold(call.user, call.body(_Which).ids))

    async def unhold(self, call: Call) -> Answer:
        return await self._list(call, await self._control.unhold(call.user, call.body(_Which).ids))

    async def edit(self, call: Call) -> Answer:
        edit = call.body(Edit)
        if not edit.ids or edit.rest_of_sweeps or edit.may_end:
            raise BadInput("give the jobs as `ids`, and leave out `rest_of_sweeps` and `may_end`")
        return await self._list(call, await self._edits.edit(call.user, edit))

    async def set_time(self, call: Call) -> Json:
        edit = Edit((call.job_id,), {"time_limit": call.body(_Time).time_limit}, may_end=True)
        (job,) = await self._edits.edit(call.user, edit)
        return await self._one(call, job)

    async def signal(self, call: Call) -> Answer:
        return await self._list(call, await self._running.signal(call.user, call.body(Signal)))

    async def requeue(self, call: Call) -> Json:
        restarts = call.body(_Requeue).restarts
        return await self._one(call, await self._control.requeue(call.user, call.job_id, restarts))

    async def run_in(self, call: Call) -> Json:
        second = call.body(SecondRun)
        context = replace(second.context, shell=processes.shell_of(call.pid))
        second = replace(second, context=context)
        return await self._one(call, await self._running.run_in(call.user, call.job_id, second))

    async def release(self, call: Call) -> Json:
        return await self._one(call, await self._control.release(call.user, call.job_id))

    async def environment(self, call: Call) -> dict[str, str]:
        return await self._control.environment(call.user, call.job_id, call.pid)

    async def _one(self, call: Call, job: Job) -> Json:
        return await listings.one(self._explanations, call.user, job)

    async def _list(self, call: Call, jobs: Sequence[Job]) -> Answer:
        return await listings.in_full(self._explanations, call.user, jobs)


def routes(services: Services, handler: Callable[..., Handler]) -> list[web.RouteDef]:
    jobs = _Routes(services)
    return [
        web.get(f"{JOB_PATH}/env", handler(jobs.environment)),
        web.put(f"{JOB_PATH}/time", handler(jobs.set_time)),
        web.post(f"{JOB_PATH}/release", handler(jobs.release)),
        web.post(f"{JOB_PATH}/requeue", handler(jobs.requeue)),
        web.post(f"{JOB_PATH}/run", handler(jobs.run_in)),
        web.post("/v1/edit", handler(jobs.edit)),
        web.post("/v1/signal", handler(jobs.signal)),
        web.post("/v1/cancel", handler(jobs.cancel)),
        web.post("/v1/hold", handler(jobs.hold)),
        web.post("/v1/unhold", handler(jobs.unhold)),
    ]
