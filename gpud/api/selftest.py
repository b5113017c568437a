"""`gpud selftest` uses these routes. They are for admins."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

from aiohttp import web
from msgspec import Meta

from gpud.api.calls import Call, Handler, Ids, Route
from gpud.daemon.services import Services
from gpud.model.cards.process import ProcessId
from gpud.model.errors import Forbidden, Refused
from gpud.model.formats.json import Json
from gpud.model.formats.text import printable
from gpud.runner import processes


@dataclass(frozen=True)
class _Result:
    """This is the body that saves a selftest's result."""

    passed: bool
    passed_cards: Ids
    failed_cards: Ids


@dataclass(frozen=True)
class _Device:
    """This is the body that names a slice to remove, or a card to test."""

    uuid: str


@dataclass(frozen=True)
class _PauseResult:
    """This is the body that ends a test of pausing. One that was skipped has no `failure`."""

    passed: bool
    failure: Annotated[str, Meta(max_length=1000)] | None = None


def _caller(call: Call) -> ProcessId:
    if (found := processes.stat(call.pid)) is None:
        raise Refused("the daemon cannot see this process: run the selftest outside any container")
    return found.identity


def routes(services: Services, handler: Callable[..., Handler]) -> list[web.RouteDef]:
    async def settings(call: Call) -> Json:
        return services.selftest.settings()

    async def save(call: Call) -> Json:
        run = call.body(_Result)
        services.selftest.save_result(run.passed_cards, run.failed_cards, passed=run.passed)
        return {}

    async def metrics(call: Call) -> Json:
        return {"text": services.selftest.metrics()}

    async def remove_slice(call: Call) -> Json:
        services.selftest.remove_slice(call.body(_Device).uuid)
        return {}

    async def begin_pause(call: Call) -> Json:
        uuid = call.body(_Device).uuid
        return {"name": await services.selftest.begin_trial(_caller(call), call.user.uid, uuid)}

    async def finish_pause(call: Call) -> Json:
        run = call.body(_PauseResult)
        failure = run.failure and printable(run.failure)
        services.selftest.finish_trial(_caller(call), failure, passed=run.passed)
        return {}

    def for_admins(route: Route) -> Handler:
        async def checked(call: Call) -> Json:
            if not call.user.admin:
                raise Forbidden("only an admin can run the selftest: use sudo")
            return dict(await route(call))

        return handler(checked)

    return [
        web.get("/v1/selftest", for_admins(settings)),
        web.put("/v1/selftest", for_admins(save)),
        web.get("/v1/selftest/metrics", for_admins(metrics)),
        web.post("/v1/selftest/remove-slice", for_admins(remove_slice)),
        web.post("/v1/selftest/pause", for_admins(begin_pause)),
        web.put("/v1/selftest/pause", for_admins(finish_pause)),
    ]
