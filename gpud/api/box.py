"""These routes show the box as it is now, and let an admin change it."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Annotated

from aiohttp import web
from msgspec import Meta

from gpud.api.calls import Call, Handler, Ids
from gpud.daemon.services import Services
from gpud.model.cards.card import Drain
from gpud.model.errors import BadInput
from gpud.model.formats.json import Json
from gpud.model.formats.quantities import END_OF_TIME
from gpud.model.formats.text import printable
from gpud.model.jobs.naming import MAX_NAME
from gpud.model.options import HOST_NAME
from gpud.model.planning.window import Window
from gpud.presentation.fields import stamp

_Moment = Annotated[float, Meta(ge=0, le=END_OF_TIME)]


@dataclass(frozen=True)
class _Cards:
    """This is the body of a drain or an undrain. None for `cards` means all of them."""

    cards: Ids | None
    note: Annotated[str, Meta(max_length=MAX_NAME)] | None = None
    release_driver: bool = False


@dataclass(frozen=True)
class _Drain(_Cards):
    """Any of these fields makes a drain a maintenance window."""

    at: _Moment | None = None
    until: _Moment | None = None
    until_reboot: bool = False
    stop: bool = False


@dataclass(frozen=True)
class _Undrain(_Cards):
    """With `window`, an undrain leaves the cards that were drained in another way as they are."""

    window: bool = False


def routes(services: Services, handler: Callable[..., Handler]) -> list[web.RouteDef]:
    async def status(call: Call) -> Json:
        last = services.selftest.last_result()
        selftest = last and asdict(last) | {"at": stamp(last.at)}
        tested = {"selftest": selftest, "moving": services.selftest.moving()}
        setup = services.status.setup(admin=call.user.admin)
        return await services.status.status() | {"you": call.user.name} | tested | setup

    async def overview(call: Call) -> Json:
        return await services.status.overview() | {"you": call.user.name}

    async def fairshare(call: Call) -> list[Json]:
        return await services.status.fairshare()

    async def drain(call: Call) -> list[int]:
        body = call.body(_Drain)
        by, note = call.user.name, body.note and printable(body.note)
        if body.at is None and body.until is None and not (body.until_reboot or body.stop):
            drain = Drain(by, note, body.release_driver, whole_box=body.cards is None)
            return await services.control.drain(call.user, body.cards, drain)
        if body.release_driver:
            raise BadInput(
                "--release-driver acts at once and lasts until `gpud undrain`, so it cannot be "
                "part of a window: run it by itself when the window has begun"
            )
        window = Window(by, body.at or 0, note, None, body.until, body.until_reboot, body.stop)
        return await services.maintenance.announce(call.user, body.cards, window)

    async def undrain(call: Call) -> list[int]:
        body = call.body(_Undrain)
        await services.maintenance.withdraw(call.user, body.cards)
        return [] if body.window else await services.control.drain(call.user, body.cards, None)

    async def forget(call: Call) -> Json:
        return {"jobs_lost": await services.control.forget(call.user, call.path["host"])}

    return [
        web.get("/v1/status", handler(status)),
        web.get("/v1/overview", handler(overview)),
        web.get("/v1/fairshare", handler(fairshare)),
        web.post("/v1/drain", handler(drain)),
        web.post("/v1/undrain", handler(undrain)),
        web.delete(f"/v1/hosts/{{host:{HOST_NAME}}}", handler(forget)),
    ]
