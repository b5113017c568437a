import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

log = logging.getLogger(__name__)

T = TypeVar("T")


async def to_the_end(work: Awaitable[T], then: Callable[[], None]) -> T:
    """If the caller is cancelled, the work goes on, and any error in it is nothing to log."""
    task = asyncio.ensure_future(work)
    task.add_done_callback(lambda _: then())
    task.add_done_callback(lambda _: task.cancelled() or task.exception())
    return await asyncio.shield(task)


class Tasks:
    """The daemon's background tasks. A bug in any of them stops the daemon, which harms no job."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[None]] = set()
        self._failure: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._done)
        return task

    async def until(self, stop: asyncio.Event) -> None:
        """Returns when `stop` is set, or raises what a task raised."""
        stopped = self.spawn(self._wait(stop))
        await asyncio.wait([stopped, self._failure], return_when=asyncio.FIRST_COMPLETED)
        if self._failure.done():
            self._failure.result()

    @staticmethod
    async def _wait(stop: asyncio.Event) -> None:
        await stop.wait()

    async def cancel(self) -> None:
        while self._running:
            for task in self._running:
                task.cancel()
            await asyncio.wait(self._running)

    def _done(self, task: asyncio.Task[None]) -> None:
        self._running.discard(task)
        if not task.cancelled() and (error := task.exception()) and not self._failure.done():
            log.error("stopping on a fault in gpud; running jobs go on", exc_info=error)
            self._failure.set_exception(error)
