"""The routes. docs/api.md lists them."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from aiohttp import web
from msgspec import Meta

from gpud.api import listings, reports, targets
from gpud.api.calls import LARGEST_REQUEST, Call, Switchboard
from gpud.config.fit import misfits
from gpud.daemon import outlooks, overview
from gpud.daemon.desk import Desk
from gpud.daemon.intake import Intake
from gpud.daemon.loop import Daemon
from gpud.documents import Json, box
from gpud.documents import jobs as documents
from gpud.model.card import Drain
from gpud.model.errors import BadInput, Refused, StorageError
from gpud.model.job import Job
from gpud.model.naming import LONGEST_NAME
from gpud.model.options import HOST_NAME
from gpud.model.quantities import LARGEST_ID, MOST_IDS
from gpud.model.state import State
from gpud.model.submission import Rerun, Submission
from gpud.model.text import printable
from gpud.runner import processes
from gpud.scheduling.admission import stand_in

_Ids = Annotated[list[Annotated[int, Meta(ge=0, le=LARGEST_ID)]], Meta(max_length=MOST_IDS)]


@dataclass(frozen=True)
class _Era:
    before_join: bool = False


@dataclass(frozen=True)
class _Filter(_Era):
    state: str = ""
    user: str | None = None
    mine: bool = False
    limit: Annotated[int, Meta(ge=1, le=MOST_IDS)] = 1000
    fold: bool = False


@dataclass(frozen=True)
class _Wait:
    until: Literal["started", "finished"] = "finished"
    timeout: Annotated[float, Meta(ge=0, le=60)] = 30


@dataclass(frozen=True)
class _Which:
    ids: _Ids | None = None
    all: bool = False

    def __post_init__(self) -> None:
        if self.all == (self.ids is not None):
            raise BadInput("give either `ids` or `all`")


@dataclass(frozen=True)
class _Read:
    through: float


@dataclass(frozen=True)
class _Time:
    time_limit: float


@dataclass(frozen=True)
class _Cards:
    cards: _Ids
    note: Annotated[str, Meta(max_length=LONGEST_NAME)] | None = None
    release_driver: bool = False


class _Routes:
    def __init__(self, daemon: Daemon, intake: Intake, desk: Desk) -> None:
        self._daemon = daemon
        self._finder = daemon.finder
        self._intake = intake
        self._desk = desk

    async def submit(self, call: Call) -> Json:
        caller = processes.stat(call.pid)
        job = await self._intake.submit(
            call.user, call.body(Submission), caller and caller.identity
        )
        return await self._job(call, job) | self._stand_in(job)

    async def dry_run(self, call: Call) -> Json:
        jobs = await self._intake.rehearse(call.user, call.body(Submission))
        if jobs[0].ending is not None:
            return documents.dry_run(jobs, jobs[0].ending.reason, {}) | documents.rooms([])
        reason, starts = await outlooks.suppose(self._daemon, jobs)
        rooms = await outlooks.rooms(self._daemon, jobs[0]) if reason else []
        return (
            documents.dry_run(jobs, reason, starts)
            | documents.rooms(rooms)
            | self._stand_in(jobs[0])
        )

    async def rerun(self, call: Call) -> Json:
        return await self._job(call, await self._intake.rerun(call.user, call.body(Rerun)))

    async def why(self, call: Call) -> Json:
        (job,) = await self._finder.find([call.job_id])
        explanation = await outlooks.explain(self._daemon, job)
        return {"job": await self._job(call, job)} | documents.explanation(explanation)

    async def queue(self, call: Call) -> bytes | list[Json]:
        wanted = call.options(_Filter)
        user = call.user.name if wanted.mine else wanted.user and printable(wanted.user)
        states, limit, before_join = _states(wanted), wanted.limit, wanted.before_join
        jobs = await self._finder.listing(user, states, limit, before_join=before_join)
        return await (listings.folded if wanted.fold else listings.in_full)(
            self._daemon, call.user, jobs
        )

    async def show(self, call: Call) -> Json:
        (job,) = await self._finder.find([call.job_id], before_join=call.options(_Era).before_join)
        found = None
        with contextlib.suppress(StorageError):
            found = await self._daemon.recorder.measure(await self._finder.archive_of(job), job)
        return await self._job(call, job) | {"measured": found and documents.measured(*found)}

    async def wait(self, call: Call) -> Json:
        wait = call.options(_Wait)

        def reached(state: State) -> bool:
            return state.final or (state.active and wait.until == "started")

        return await self._job(call, await self._finder.wait(call.job_id, reached, wait.timeout))

    async def cancel(self, call: Call) -> bytes:
        return await self._jobs(call, await self._desk.cancel(call.user, call.body(_Which).ids))

    async def hold(self, call: Call) -> bytes:
        return await self._jobs(call, await self._desk.hold(call.user, call.body(_Which).ids))

    async def unhold(self, call: Call) -> bytes:
        return await self._jobs(call, await self._desk.unhold(call.user, call.body(_Which).ids))

    async def notices(self, call: Call) -> list[Json]:
        return list(map(documents.notice, self._daemon.actors.messenger.inbox.of(call.user.name)))

    async def mark_read(self, call: Call) -> list[Json]:
        await self._daemon.actors.messenger.mark_read(call.user.name, call.body(_Read).through)
        return await self.notices(call)

    async def set_time(self, call: Call) -> Json:
        total = call.body(_Time).time_limit
        return await self._job(call, await self._desk.set_time(call.user, call.job_id, total))

    async def release(self, call: Call) -> Json:
        return await self._job(call, await self._desk.release(call.user, call.job_id))

    async def environment(self, call: Call) -> dict[str, str]:
        return await self._desk.environment(call.user, call.job_id)

    async def status(self, call: Call) -> Json:
        view, *others = await overview.views(self._daemon)
        found = [it._asdict() for it in misfits(view.snapshot.cards, view.snapshot.policy)]
        own = box.status(view) | {"you": call.user.name, "config_warnings": found}
        return own | {"other_hosts": list(map(box.status, others))}

    async def fairshare(self, call: Call) -> list[Json]:
        return await overview.fairshare(self._daemon)

    async def drain(self, call: Call) -> list[int]:
        ask = call.body(_Cards)
        drain = Drain(call.user.name, ask.note and printable(ask.note), ask.release_driver)
        return await self._desk.drain(call.user, ask.cards, drain)

    async def undrain(self, call: Call) -> list[int]:
        return await self._desk.drain(call.user, call.body(_Cards).cards, None)

    async def forget(self, call: Call) -> Json:
        if self._daemon.lab is None:
            raise Refused(f"{self._daemon.host} is not in a lab of several boxes")
        return {"jobs_lost": await self._daemon.lab.requests.forget(call.user, call.path["host"])}

    def _stand_in(self, job: Job) -> Json:
        if job.options.host or not any(card.mig_mode for card in self._daemon.telemetry.cards):
            return {}
        profile = stand_in(self._daemon.snapshot(self._daemon.books.now()), job)
        return {"slice_for_card": profile} if profile else {}

    async def _job(self, call: Call, job: Job) -> Json:
        start = (await outlooks.starts(self._daemon, [job])).get(job.id)
        described = listings.describe(self._daemon, call.user, job, start)
        return described | documents.rooms(await outlooks.rooms(self._daemon, job))

    async def _jobs(self, call: Call, jobs: Sequence[Job]) -> bytes:
        return await listings.in_full(self._daemon, call.user, jobs)


def _states(wanted: _Filter) -> set[State]:
    if not wanted.state:
        return {state for state in State if not state.final}
    if wanted.state == "all":
        return set(State)
    try:
        return {State(name) for name in wanted.state.split(",")}
    except ValueError:
        raise BadInput(f"{wanted.state!r} is not a state: use {', '.join(State)}") from None


def application(daemon: Daemon, intake: Intake, desk: Desk, *, serve_all: bool) -> web.Application:
    routes = _Routes(daemon, intake, desk)
    handler = Switchboard(daemon, serve_all=serve_all).handler
    one = "/v1/jobs/{id:[0-9]{1,15}}"
    app = web.Application(client_max_size=LARGEST_REQUEST + 1)
    app.add_routes(
        [
            web.post("/v1/jobs", handler(routes.submit)),
            web.get("/v1/jobs", handler(routes.queue)),
            web.get(one, handler(routes.show)),
            web.get(f"{one}/wait", handler(routes.wait, waits=True)),
            web.get(f"{one}/why", handler(routes.why)),
            web.get(f"{one}/env", handler(routes.environment)),
            web.put(f"{one}/time", handler(routes.set_time)),
            web.post(f"{one}/release", handler(routes.release)),
            web.post("/v1/dry-run", handler(routes.dry_run)),
            web.post("/v1/rerun", handler(routes.rerun)),
            web.post("/v1/cancel", handler(routes.cancel)),
            web.post("/v1/hold", handler(routes.hold)),
            web.post("/v1/unhold", handler(routes.unhold)),
            web.get("/v1/notices", handler(routes.notices)),
            web.post("/v1/notices/read", handler(routes.mark_read)),
            web.get("/v1/status", handler(routes.status)),
            web.get("/v1/fairshare", handler(routes.fairshare)),
            *reports.routes(daemon, handler),
            *targets.routes(daemon, handler),
            web.post("/v1/drain", handler(routes.drain)),
            web.post("/v1/undrain", handler(routes.undrain)),
            web.delete(f"/v1/hosts/{{host:{HOST_NAME}}}", handler(routes.forget)),
        ]
    )
    return app
