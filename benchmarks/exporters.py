"""What an exporter costs on eight cards of the stub NVML: a scrape, and CPU and memory at rest."""

import contextlib
import os
import re
import socket
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path

import psutil

from benchmarks.queues import Gpud
from benchmarks.timing import GPUD, daemon, family, run, timed, until
from tests.harness.driver import Driver, compile_stub, geforce

Figures = dict[str, list[float]]

# gpud tries the driver from a fresh process once a minute, so this takes in two of those.
SCRAPES, AT_REST = 200, 120.0
# Both exporters read the cards within this many seconds.
CHANGES, POLLED_WITHIN = 15, 2.5
_CHANGING = ("utilization", "temperature", "used_mib", "power_mw", "energy_mj")
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@contextlib.contextmanager
def eight_cards() -> Iterator[tuple[contextlib.ExitStack, Driver]]:
    with contextlib.ExitStack() as stack:
        stack.enter_context(contextlib.chdir(stack.enter_context(tempfile.TemporaryDirectory())))
        driver = Driver(compile_stub(Path.cwd() / "lib"), Path.cwd() / "nvml", [geforce()] * 8)
        os.environ |= driver.env
        for name in driver.env:
            stack.callback(os.environ.pop, name)
        yield stack, driver


def scrape(url: str) -> bytes:
    with _DIRECT.open(url) as answer:
        return bytes(answer.read())


def gpud_url() -> str:
    return re.findall(r"metrics at (\S+)", Path("daemon.log").read_text())[0]


def memory(root: psutil.Process, *, without: str = "") -> float:
    """Proportional, so that a library which several of its processes share counts once."""
    return sum(it.memory_full_info().pss for it in family(root) if it.name() != without)


def _scrape_after_change(driver: Driver, url: str, step: int) -> float:
    """As on a busy box, where each scrape finds new readings on every card."""
    for index in range(8):
        driver.set_card(index, **{key: geforce()[key] + step + 1 for key in _CHANGING})
    time.sleep(POLLED_WITHIN)
    return timed(lambda: scrape(url))


def _costs(root: psutil.Process, url: str, driver: Driver) -> Figures:
    def cpu() -> float:
        """Of its processes, and of those that have come and gone."""
        return sum(sum(it.cpu_times()[:4]) for it in family(root))

    time.sleep(3)
    before = cpu()
    time.sleep(AT_REST)
    return {
        "idle CPU": [(cpu() - before) / AT_REST],
        "scrape": [timed(lambda: scrape(url)) for _ in range(SCRAPES)],
        "series": [len(re.findall(rb"(?m)^\w", scrape(url)))],
        "idle memory": [memory(root)],
        "idle memory, as summed RSS": [sum(it.memory_info().rss for it in family(root))],
        "scrape, after a change": [_scrape_after_change(driver, url, n) for n in range(CHANGES)],
    }


def of_gpud() -> Figures:
    with eight_cards() as (stack, driver):
        found = _costs(root := Gpud().serve(stack), gpud_url(), driver)
        before = set(family(root))
        run(GPUD, "submit", "--output", "log", "--array", "1-8", "sleep", "inf")
        time.sleep(3)
        new = [it for it in set(family(root)) - before if it.name() != "sleep"]
        found["memory for a job"] = [(memory(root, without="sleep") - found["idle memory"][0]) / 8]
        found["memory for a job, as RSS"] = [max(it.memory_info().rss for it in new)]
        return found


def of_nvitop() -> Figures:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with eight_cards() as (stack, driver):
        flags = f"--hostname box --bind-address 127.0.0.1 --port {port}"
        root = stack.enter_context(daemon("nvitop-exporter", *flags.split()))
        until(root.net_connections, 60)
        return _costs(root, f"http://127.0.0.1:{port}/metrics", driver)
