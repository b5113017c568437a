"""Anyone can ask for pages, so this limits how much of the daemon's time they can take."""

import asyncio
import time
import types
from collections.abc import Callable, Coroutine, Generator, Hashable, Iterable
from math import inf
from typing import Any, NamedTuple, cast

from gpud.model.errors import OverLimit

# A page is reused for this many times as long as it took to render, within these many seconds.
_REUSE_FACTOR, _MIN_REUSE, _MAX_REUSE = 50, 1.0, 4.0
# After that it is rendered again. A request waits for that for a moment at most, and then gets the
# last page, unless that is as old as one that the page's script would call out of date.
_PATIENCE, _MAX_AGE = 0.04, 10.0
# Rendering rests for this many times as long as it has worked, so it takes a quarter at most.
_REST_FACTOR = 3
_MAX_KEPT, _MAX_WAITING = 100, 100


class Page(NamedTuple):
    """A Page is a rendered answer, with its HTTP status."""

    html: str
    status: int = 200


_Rendering = Coroutine[Any, Any, Page]


class _Kept(NamedTuple):
    page: Page
    made_at: float
    reused_for: float


class PageCache:
    """This renders one page at a time, with rests in between, and keeps the latest pages."""

    def __init__(self) -> None:
        self._kept: dict[Hashable, _Kept] = {}
        self._waiting: dict[Hashable, asyncio.Task[Page]] = {}
        self._turn = asyncio.Lock()
        self._rested_at = -inf
        self._cpu_time = 0.0

    async def get(self, key: Hashable, render: Callable[[], _Rendering]) -> Page:
        """Return the page with this key, or raise OverLimit if too many others are waiting."""
        last, made_at, reused_for = self._kept.get(key) or (Page(""), -inf, 0)
        age = time.monotonic() - made_at
        if age < reused_for:
            return last
        task = self._waiting.get(key) or self._start(key, render)
        if age < _MAX_AGE:
            was_quick = reused_for <= _MIN_REUSE
            await asyncio.wait([task], timeout=_PATIENCE if was_quick else 0)
            if not task.done():
                return last
        return await asyncio.shield(task)

    def _start(self, key: Hashable, render: Callable[[], _Rendering]) -> asyncio.Task[Page]:
        if len(self._waiting) >= _MAX_WAITING:
            raise OverLimit("gpud has been asked for too many pages at once: try again shortly")
        task = self._waiting[key] = asyncio.create_task(self._renew(key, render))
        # An error is no news if everyone who asked for the page has left.
        task.add_done_callback(lambda _: task.cancelled() or task.exception())
        return task

    async def _renew(self, key: Hashable, render: Callable[[], _Rendering]) -> Page:
        try:
            async with self._turn:
                await self._rest()
                began, used = time.monotonic(), self._cpu_time
                page = await self._with_rests(render())
                cost = self._cpu_time - used
        finally:
            del self._waiting[key]
        self._kept.pop(key, None)
        self._kept[key] = _Kept(page, began, min(max(_REUSE_FACTOR * cost, _MIN_REUSE), _MAX_REUSE))
        if len(self._kept) > _MAX_KEPT:
            del self._kept[next(iter(self._kept))]
        return page

    async def _rest(self) -> None:
        await asyncio.sleep(self._rested_at - time.monotonic())

    @types.coroutine
    def _with_rests(self, work: _Rendering) -> Generator[Any, None, Page]:
        """Await the work, but rest wherever it has a `sleep(0)`.

        A hand-over needs many turns of the event loop. Without the rests, a step of a forecast
        would come between each two of them.
        """
        interruption = None
        while True:
            began = time.process_time()
            try:
                # Time counts until what the work waits for is done, as that may be a thread.
                awaited = work.throw(interruption) if interruption else work.send(None)
                interruption = None if awaited is None else (yield from _caught([awaited]))
            except StopIteration as done:
                return cast(Page, done.value)
            finally:
                step = time.process_time() - began
                self._cpu_time += step
                self._rested_at = max(self._rested_at, time.monotonic()) + _REST_FACTOR * step
            if awaited is None:
                interruption = yield from _caught(self._rest().__await__())


def _caught(waits: Iterable[Any]) -> Generator[Any, None, BaseException | None]:
    """Wait as `await` does, but return a cancel or an error, which is meant for the work."""
    try:
        yield from waits
    except (asyncio.CancelledError, Exception) as error:
        return error
    return None
