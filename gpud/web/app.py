from aiohttp import web

from gpud.daemon.loop import Daemon
from gpud.metrics.scrape import CONTENT_TYPE, Scrape


def application(daemon: Daemon) -> web.Application:
    def require_ready() -> None:
        if not daemon.ready:
            raise web.HTTPServiceUnavailable(text="gpud is starting\n")

    async def index(_: web.Request) -> web.Response:
        return web.Response(text="gpud: see /metrics, /-/healthy and /-/ready\n")

    async def metrics(_: web.Request) -> web.Response:
        require_ready()
        body = Scrape(daemon.view(), daemon.actors.events).text()
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE})

    async def healthy(_: web.Request) -> web.Response:
        return web.Response(text="gpud is healthy\n")

    async def ready(_: web.Request) -> web.Response:
        require_ready()
        return web.Response(text="gpud is ready\n")

    app = web.Application()
    app.router.add_get("/", index)
    app.router.add_get("/metrics", metrics)
    app.router.add_get("/-/healthy", healthy)
    app.router.add_get("/-/ready", ready)
    return app
