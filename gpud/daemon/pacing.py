"""A loop over very many jobs goes through here, so that other requests are served meanwhile."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from typing import TypeVar

T = TypeVar("T")

# Another request needs about ten turns of the event loop, and may wait this long for each.
_LONGEST_TURN = 0.002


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
