"""Work on very many jobs goes through here, so that other requests are served meanwhile."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterable
from typing import TypeVar

from gpud.model.planning.snapshot import Snapshot

T = TypeVar("T")

# Another request needs about ten turns of the event loop, and may wait this long for each.
_LONGEST_TURN = 0.002
_MANY_JOBS = 250


async def paced(items: Iterable[T]) -> AsyncIterator[T]:
    """Yield the items, and let other tasks run whenever the work on them has taken a moment.

    Those tasks must not change what `items` reads from, so give a copy of a table that they could.
    """
    due = time.monotonic() + _LONGEST_TURN
    for item in items:
        if time.monotonic() >= due:
            await asyncio.sleep(0)
            due = time.monotonic() + _LONGEST_TURN
        yield item


async def work_out(job_count: int, rule: Callable[..., T], *arguments: object) -> T:
    """Call a pure function. For many jobs it runs in a thread, on a copy of any snapshot."""
    if job_count < _MANY_JOBS:
        return rule(*arguments)
    copies = [each.copy() if isinstance(each, Snapshot) else each for each in arguments]
    return await asyncio.to_thread(rule, *copies)
