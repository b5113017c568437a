"""Whatever the listener is asked for, the daemon's other tasks get their turns."""

import asyncio
import threading
from types import SimpleNamespace

from gpud.config import Config
from gpud.daemon.state.settings import Settings
from gpud.web import app
from tests.presentation.loans import view


def routes(**parts):
    return app._Routes(SimpleNamespace(settings=Settings(Config()), ready=lambda: True, **parts))


async def test_a_flood_of_scrapes_lets_another_task_run_after_each():
    steps = []
    listener = routes(view=lambda: steps.append("scrape") or view(), events=None)
    flood = asyncio.gather(*(listener.metrics(None) for _ in range(20)))
    while not flood.done():
        steps.append("other")
        await asyncio.sleep(0)
    assert steps.count("scrape") == 20
    assert "scrape scrape" not in " ".join(steps)


async def test_the_overview_is_not_drawn_on_the_event_loop(monkeypatch):
    monkeypatch.setattr(app.page, "render", lambda _: threading.current_thread().name)
    answer = await routes(page=lambda days: asyncio.sleep(0, {})).overview(7, None)
    assert answer.text != threading.current_thread().name
