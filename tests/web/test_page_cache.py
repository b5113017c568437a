import asyncio
import time
from itertools import count, pairwise

import pytest

from gpud.model.errors import OverLimit
from gpud.model.formats.quantities import DAY
from gpud.web import page_cache
from gpud.web.page_cache import Page, PageCache


def numbered(may_end=None):
    """Return a function that renders the pages "1", "2" and so on, whenever it may."""
    numbers = count(1)

    async def render():
        if may_end:
            await may_end.wait()
        return Page(str(next(numbers)))

    return render


async def test_many_tabs_share_one_rendering_and_only_so_many_pages_are_kept(monkeypatch):
    monkeypatch.setattr(page_cache, "_MAX_KEPT", 2)
    for name in ("_MIN_REUSE", "_MAX_REUSE"):
        monkeypatch.setattr(page_cache, name, DAY)
    cache, render = PageCache(), numbered()
    assert set(await asyncio.gather(*(cache.get("a", render) for _ in range(30)))) == {Page("1")}
    assert [(await cache.get(key, render)).html for key in "abca"] == ["1", "2", "3", "4"]


async def test_a_slow_rendering_holds_up_no_refresh_but_no_old_page_is_sent(monkeypatch):
    monkeypatch.setattr(page_cache, "_MAX_REUSE", 0)
    monkeypatch.setattr(page_cache, "_MAX_AGE", DAY)
    cache, render = PageCache(), numbered(may_end := asyncio.Event())
    may_end.set()
    await cache.get("a", render)
    may_end.clear()
    assert await asyncio.wait_for(cache.get("a", render), 30) == Page("1")
    monkeypatch.setattr(page_cache, "_MAX_AGE", 0)
    later = asyncio.create_task(cache.get("a", render))
    await asyncio.wait([later], timeout=3 * page_cache._PATIENCE)
    may_end.set()
    assert await later == Page("2")


async def test_only_so_many_different_pages_can_wait():
    cache, render = PageCache(), numbered(may_end := asyncio.Event())
    waiting = asyncio.gather(*(cache.get(key, render) for key in range(page_cache._MAX_WAITING)))
    await asyncio.sleep(0)
    with pytest.raises(OverLimit):
        await cache.get("one more", render)
    may_end.set()
    assert len(set(await waiting)) == page_cache._MAX_WAITING
    assert await cache.get("one more", render)


async def test_each_step_of_work_is_followed_by_a_longer_rest_whichever_page_it_is_for():
    cache, steps, step = PageCache(), [], 0.005

    async def render():
        for _ in range(2):
            await asyncio.sleep(0)
            began, end = time.monotonic(), time.process_time() + step
            while time.process_time() < end:
                pass
            steps.append((began, time.monotonic()))
        return Page("")

    await asyncio.gather(*(cache.get(key, render) for key in range(3)))
    assert min(began - ended for (_, ended), (began, _) in pairwise(steps)) > 2 * step


async def test_a_rendering_gets_its_own_timeouts_and_errors_and_the_next_one_goes_ahead():
    async def render():
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0.01):
                await asyncio.Event().wait()
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0):
                await asyncio.sleep(0)
        await asyncio.to_thread(int, "no number")

    cache = PageCache()
    with pytest.raises(ValueError, match="no number"):
        await cache.get("a", render)
    assert await cache.get("a", numbered()) == Page("1")
