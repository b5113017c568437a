"""The routes for the caller's own target for notices. None gives its URL back."""

from collections.abc import Callable
from dataclasses import dataclass

from aiohttp import web

from gpud.api.calls import Call, Handler
from gpud.daemon.loop import Daemon
from gpud.documents import Json


@dataclass(frozen=True)
class _Target:
    url: str | None


def routes(daemon: Daemon, handler: Callable[..., Handler]) -> list[web.RouteDef]:
    herald = daemon.actors.herald

    async def show(call: Call) -> Json:
        url = herald.targets.of(call.user.uid)
        return {"service": url and url.partition(":")[0]}

    async def change(call: Call) -> Json:
        await herald.set_target(call.user, call.body(_Target).url)
        return await show(call)

    async def test(call: Call) -> Json:
        await herald.test(call.user)
        return await show(call)

    return [
        web.get("/v1/target", handler(show)),
        web.put("/v1/target", handler(change)),
        web.post("/v1/target/test", handler(test, waits=True)),
    ]
