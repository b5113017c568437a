"""The web page with 10,000 jobs waiting and 30 tabs open: its refreshes, and their cost to jobs.

    python -m benchmarks.page [ROUNDS]

The waiting jobs are one sweep for each of 30 users. A third of the tabs show the overview, a third
a job each and a third a user each. Jobs follow one another through a card all the time, while the
tabs are opened and closed in turns, so that both kinds of hand-over see the same weather.
"""

import contextlib
import http.client
import itertools
import random
import sqlite3
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from benchmarks.exporters import gpud_url
from benchmarks.queues import SLOTS, Gpud
from benchmarks.scale import scratch
from benchmarks.timing import GPUD, p95, run, timed

USERS, SWEEP, EVERY, REFRESHES = 30, 334, 5.0, 2
# The first job gives its owner an account, and the next ones keep all cards but one.
_FIRST_HOLDER, _FIRST_WAITING = 2, SLOTS + 1
_CARDS = "--simulate", f"{SLOTS}xRTX3090"
_LINK = "date +%s.%N >> stamps; sleep 0.1$(shuf -i 0-9 -n 1); date +%s.%N >> stamps"
PATHS = [
    *["/"] * 10,
    *(f"/jobs/{_FIRST_WAITING + 1000 * number}" for number in range(10)),
    *(f"/users/user{number}" for number in range(10)),
]

Period = tuple[float, float]


def fill(gpud: Gpud, *, half_blocked: bool) -> None:
    """Leave a database with the waiting jobs, whose owners have used the cards more than we."""
    with contextlib.ExitStack() as stack:
        gpud.serve(stack, *_CARDS)
        run(*gpud.submit("true"))
        run(GPUD, "wait", "1")
        run(GPUD, "drain")
        for _ in range(SLOTS - 1):
            run(*gpud.submit("sleep inf"))
        for number in range(USERS):
            after = ["--after", str(_FIRST_HOLDER)] if half_blocked and number % 2 else []
            run(GPUD, "submit", f"--array=1-{SWEEP}", *after, "sleep", "inf")
    with contextlib.closing(sqlite3.connect("state/gpud.db")) as db, db:
        owner = f"'user' || ((id - {_FIRST_WAITING}) / {SWEEP})"
        db.execute(f"UPDATE jobs SET user_name = {owner} WHERE id >= {_FIRST_WAITING}")
        db.execute(
            "INSERT INTO accounts SELECT install_id, 'user' || value, revision, host, 1e6, "
            "1e6 + 1e3 * value, as_of FROM accounts, json_each(?)",
            [str(list(range(USERS)))],
        )


def tab(path: str) -> list[float]:
    """Open a page and refresh it as its script does. Return the time of each request."""
    with contextlib.closing(http.client.HTTPConnection(urlsplit(gpud_url()).netloc)) as connection:

        def fetch() -> None:
            connection.request("GET", path)
            answer = connection.getresponse()
            answer.read()
            if answer.status != 200:
                raise RuntimeError(f"{path} gave {answer.status}")

        opened, times = time.monotonic() + random.uniform(0, EVERY), []
        for number in range(REFRESHES + 1):
            time.sleep(max(opened + number * EVERY - time.monotonic(), 0))
            times.append(timed(fetch))
        return times


def hand_overs(periods: list[Period]) -> list[float]:
    stamps = list(map(float, Path("stamps").read_text().split()))
    return [
        start - end
        for end, start in list(itertools.pairwise(stamps))[1::2]
        if any(since < end < until for since, until in periods)
    ]


def measure(rounds: int, *, half_blocked: bool) -> None:
    gpud = Gpud()
    with scratch() as stack, ThreadPoolExecutor(len(PATHS)) as browsers:
        fill(gpud, half_blocked=half_blocked)
        daemon = gpud.serve(stack, *_CARDS)
        run(GPUD, "submit", f"--array=1-{200 * rounds}", "--output", "log", "sh", "-c", _LINK)
        gpud.resume()
        tabs: list[list[float]] = []
        periods: dict[str, list[Period]] = {"no tabs": [], "30 tabs": []}
        cpu = dict.fromkeys(periods, 0.0)
        for label in [*periods] * rounds:
            time.sleep(1)
            began, used = time.time(), cpu_time(daemon)
            if label == "no tabs":
                time.sleep(2 * EVERY)
            else:
                tabs += browsers.map(tab, PATHS)
            periods[label].append((began, time.time()))
            cpu[label] += cpu_time(daemon) - used
        report("opening a tab", [first for first, *_ in tabs])
        report("a refresh", [each for _, *refreshes in tabs for each in refreshes])
        for label, own in periods.items():
            busy = cpu[label] / sum(until - since for since, until in own)
            report(f"a hand-over, {label}", hand_overs(own), f"daemon's CPU {busy:.0%}")


def cpu_time(process: psutil.Process) -> float:
    return float(sum(process.cpu_times()[:2]))


def report(label: str, seconds: list[float], remark: str = "") -> None:
    figures = (1000 * figure(seconds) for figure in (statistics.median, p95, max))
    text = "median {:6.1f} ms   p95 {:6.1f} ms   worst {:6.1f} ms".format(*figures)
    print(f"  {label:<22} {text}   of {len(seconds):<4} {remark}", flush=True)


def main(rounds: str = "4") -> None:
    for half_blocked in (False, True):
        print("Half of the jobs are behind one --after" if half_blocked else "All jobs can start")
        measure(int(rounds), half_blocked=half_blocked)


if __name__ == "__main__":
    main(*sys.argv[1:])
