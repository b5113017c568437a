"""These are the routes of the TCP listener. All of them are read-only."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Coroutine, Hashable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from aiohttp import web

from gpud.daemon.state.settings import Settings
from gpud.metrics.events import Events
from gpud.metrics.scrape import Scrape
from gpud.metrics.writer import CONTENT_TYPE, Writer
from gpud.model.errors import NotFound, OverLimit, StorageError
from gpud.model.formats.json import Json
from gpud.model.planning.view import View
from gpud.web import page, token
from gpud.web.page_cache import Page, PageCache

_NO_JOB = "There is no such job. gpud forgets a job some time after it has ended."
_NO_USER = "gpud has no record of a job, or of any use of a card, under this name."
_NO_QUEUE = "This gpud only reports on the cards, so it has no page for a job or a user."
_MAX_NAME = 256
_PAGE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}

_Subject = TypeVar("_Subject", int, str)


@dataclass(frozen=True)
class Source:
    """A source is what the listener reads from: a daemon, or an exporter on its own."""

    settings: Settings
    ready: Callable[[], bool]
    view: Callable[[], View]
    page: Callable[[int], Awaitable[Json]]
    """It takes the number of days that the timeline covers."""
    events: Events | None = None
    job: Callable[[int], Awaitable[Json]] | None = None
    user: Callable[[str], Awaitable[Json]] | None = None
    """These two raise NotFound. An exporter has neither."""


class _Routes:
    """This class has a handler for each route."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._writer = Writer()
        self._scraping = asyncio.Lock()
        # The overview has a cache to itself, so that requests for other pages cannot hold it up.
        self._overviews, self._details = PageCache(), PageCache()

    async def overview(self, days: int, _: web.Request) -> web.Response:
        async def render() -> Page:
            # A large lab's week takes too long to draw on the event loop.
            return Page(await asyncio.to_thread(page.render, await self._source.page(days)))

        return await self._answer(self._overviews, days, render)

    async def job(self, request: web.Request) -> web.Response:
        text = request.match_info["id"]
        job_id = int(text) if re.fullmatch("[0-9]{1,15}", text) else 0
        return await self._page_of(job_id, self._source.job, page.render_job, _NO_JOB)

    async def user(self, request: web.Request) -> web.Response:
        text = request.match_info["name"]
        name = text if text.isprintable() and len(text) <= _MAX_NAME else ""
        return await self._page_of(name, self._source.user, page.render_user, _NO_USER)

    async def asset(self, request: web.Request) -> web.Response:
        self._require_page()
        kind = request.match_info["kind"]
        text = page.asset(f"page.{kind}")
        content_type = "text/css" if kind == "css" else "text/javascript"
        return web.Response(text=text, content_type=content_type, headers=_PAGE_HEADERS)

    async def metrics(self, _: web.Request) -> web.Response:
        self._require_ready()
        async with self._scraping:
            await asyncio.sleep(0)  # However many scrapes wait, other tasks run between them.
            source, wanted = self._source, self._source.settings.current.metrics
            scrape = Scrape(source.view(), source.events, wanted.dcgm_names, wanted.per_job)
            text = self._writer.text(scrape.collect())
        return web.Response(body=text, headers={"Content-Type": CONTENT_TYPE})

    async def healthy(self, _: web.Request) -> web.Response:
        return web.Response(text="gpud is healthy\n")

    async def ready(self, _: web.Request) -> web.Response:
        self._require_ready()
        return web.Response(text="gpud is ready\n")

    async def _page_of(
        self,
        subject: _Subject,
        read: Callable[[_Subject], Awaitable[Json]] | None,
        fill: Callable[[Json], str],
        missing: str,
    ) -> web.Response:
        """Answer for a job or a user. An address that can name neither gives an empty subject."""

        async def render() -> Page:
            if read and subject:
                with suppress(NotFound):
                    return Page(fill(await read(subject)))
            return Page(page.render_missing(missing if read else _NO_QUEUE), 404)

        return await self._answer(self._details, subject, render)

    async def _answer(
        self, cache: PageCache, key: Hashable, render: Callable[[], Coroutine[Any, Any, Page]]
    ) -> web.Response:
        self._require_page()
        try:
            html, status = await cache.get(key, render)
        except OverLimit as error:
            raise web.HTTPServiceUnavailable(text=f"{error}\n") from None
        except StorageError:  # Its text may have a path in it.
            raise web.HTTPServiceUnavailable(text="gpud cannot read its records now\n") from None
        return web.Response(
            text=html, status=status, content_type="text/html", headers=_PAGE_HEADERS
        )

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
    app.router.add_get("/", partial(routes.overview, 1))
    app.router.add_get("/week", partial(routes.overview, 7))
    app.router.add_get("/jobs/{id:[^/]+}", routes.job)
    app.router.add_get("/users/{name:[^/]+}", routes.user)
    app.router.add_get("/page.{kind:css|js}", routes.asset)
    app.router.add_get("/metrics", routes.metrics)
    app.router.add_get("/-/healthy", routes.healthy)
    app.router.add_get("/-/ready", routes.ready)
    return app
