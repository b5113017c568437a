"""These are the routes of the TCP listener. All of them are read-only."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from aiohttp import web

from gpud.daemon.state.settings import Settings
from gpud.daemon.tasks import run_to_completion
from gpud.metrics.events import Events
from gpud.metrics.scrape import CONTENT_TYPE, Scrape
from gpud.model.errors import StorageError
from gpud.model.formats.json import Json
from gpud.model.planning.view import View
from gpud.web import page, token

# The page is rendered no more often than this, however many people have it open.
_PAGE_CACHE_SECONDS = 1.0
# While the page is being rendered, others get the last one if it is no older than this.
_PAGE_REUSE_SECONDS = 5.0
_PAGE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


@dataclass(frozen=True)
class Source:
    """A source is what the listener reads from: a daemon, or an exporter on its own."""

    settings: Settings
    ready: Callable[[], bool]
    view: Callable[[], View]
    page: Callable[[int], Awaitable[Json]]
    """It takes the number of days that the timeline covers."""
    events: Events | None = None


class _Routes:
    """This class has a handler for each route, and caches the rendered page."""

    def __init__(self, source: Source, days: int = 1) -> None:
        self._source = source
        self._days = days
        self._rendering = asyncio.Lock()
        self._page, self._rendered_at = "", -_PAGE_REUSE_SECONDS

    async def index(self, _: web.Request) -> web.Response:
        self._require_page()
        is_recent = time.monotonic() - self._rendered_at < _PAGE_REUSE_SECONDS
        if not (self._rendering.locked() and is_recent):
            await self._rendering.acquire()
            try:
                await run_to_completion(self._render_if_old(), self._rendering.release)
            except StorageError as error:
                raise web.HTTPServiceUnavailable(text=f"{error}\n") from None
        return web.Response(text=self._page, content_type="text/html", headers=_PAGE_HEADERS)

    async def asset(self, request: web.Request) -> web.Response:
        self._require_page()
        kind = request.match_info["kind"]
        text = page.asset(f"page.{kind}")
        content_type = "text/css" if kind == "css" else "text/javascript"
        return web.Response(text=text, content_type=content_type, headers=_PAGE_HEADERS)

    async def metrics(self, _: web.Request) -> web.Response:
        self._require_ready()
        source, wanted = self._source, self._source.settings.current.metrics
        scrape = Scrape(source.view(), source.events, wanted.dcgm_names, wanted.per_job)
        return web.Response(body=scrape.text(), headers={"Content-Type": CONTENT_TYPE})

    async def healthy(self, _: web.Request) -> web.Response:
        return web.Response(text="gpud is healthy\n")

    async def ready(self, _: web.Request) -> web.Response:
        self._require_ready()
        return web.Response(text="gpud is ready\n")

    async def _render_if_old(self) -> None:
        if time.monotonic() - self._rendered_at >= _PAGE_CACHE_SECONDS:
            self._page = page.render(await self._source.page(self._days))
            self._rendered_at = time.monotonic()

    def _require_ready(self) -> None:
        if not self._source.ready():
            raise web.HTTPServiceUnavailable(text="gpud is starting\n")

    def _require_page(self) -> None:
        if not self._source.settings.current.server.web_page:
            raise web.HTTPNotFound(text="gpud's web page is turned off: see /metrics\n")
        self._require_ready()


def application(source: Source) -> web.Application:
    routes = _Routes(source)
    app = web.Application(middlewares=[token.require(lambda: source.settings.secrets.token)])
    app.router.add_get("/", routes.index)
    app.router.add_get("/week", _Routes(source, days=7).index)
    app.router.add_get("/page.{kind:css|js}", routes.asset)
    app.router.add_get("/metrics", routes.metrics)
    app.router.add_get("/-/healthy", routes.healthy)
    app.router.add_get("/-/ready", routes.ready)
    return app
