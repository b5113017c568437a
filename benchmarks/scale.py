"""gpud at its usual size and at ten times that, and its memory over a long run of jobs.

    python -m benchmarks.scale

The finished jobs are copies of one that really ran, spread over 30 users, three models of card
and the last 30 days. They differ in their waits, lengths, memory and outcomes, and one in 2,000
runs for up to three days.
"""

import contextlib
import sqlite3
import statistics
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import psutil

from benchmarks.exporters import gpud_url, memory, scrape
from benchmarks.latency import chain, gaps
from benchmarks.queues import SLOTS, Gpud
from benchmarks.timing import GPUD, run, timed, until
from gpud.client import Client
from gpud.model.formats.quantities import DAY, KIB, MIB

SIZES = ((10_000, 100_000), (100_000, 1_000_000))
SOAK, SWEEP = 20_000, 10_000
_CARDS = "--simulate", f"{SLOTS}xRTX3090"
_COMMANDS = ("submit --output log true", "status", "queue", "queue --all", "show 5", "report")
_COPIES = """
    CREATE TEMP TABLE copies AS
    WITH RECURSIVE numbers(n) AS (SELECT 2 UNION ALL SELECT n + 1 FROM numbers WHERE n < :total)
    SELECT n, lower(hex(randomblob(8))) AS name_of_attempt, n * 7919 % 10007 AS dice,
        :now - :month * (:total - n) / :total AS ends,
        iif(n % 2000 = 0, n * 7919 % 250000, 1 + n * 104729 % 3001 / 100.0) AS lasts,
        n * 15485863 % 1000003 / 100.0 AS waited
    FROM numbers
"""
_BEGINS = "ends - lasts"
_CHANGED = {
    **dict.fromkeys(("id", "job_id", "submit_key", "revision"), "n"),
    **dict.fromkeys(("token", "attempt_token", "holder"), "name_of_attempt"),
    **dict.fromkeys(("submitted_at", "queued_at"), f"{_BEGINS} - waited"),
    **dict.fromkeys(("state", "end_state"), "iif(dice % 11, 'succeeded', 'failed')"),
    "started_at": _BEGINS,
    "ended_at": "ends",
    "finished_at": "ends",
    "first_wait": "waited",
    "user_name": "'user' || (dice % 30)",
    "model": "CASE dice % 7 WHEN 0 THEN 'A100' WHEN 1 THEN 'H100' ELSE model END",
}
_HOURS = f"copies, json_each(iif(lasts < 3600, '[0]', '{list(range(70))}')) ON 3600 * key < lasts"
_SPAN = {
    "id": "lower(hex(randomblob(8)))",
    "started_at": f"{_BEGINS} + 3600 * key",
    "ended_at": f"min({_BEGINS} + 3600 * (key + 1), ends)",
    "idle": "dice % 3",
    "rated": "min(lasts, 3600)",
    "busy": "min(lasts, 3600) * dice / 10007",
    "energy": "min(lasts, 3600) * (100 + dice % 250)",
    "peak_memory": "(1 + (n * 31 + key) % 24000) * 1048576",
}
_FREE = {"tenure": "'free'", "holder": "''", "started_at": "ends - 1", "id": _SPAN["id"]}
_INSERTS = (
    ("jobs", "copies", {}),
    ("attempts", "copies", {"ended_at": "NULL"}),
    ("grants", "copies", {}),
    ("usage", "copies", {}),
    ("spans", _HOURS, _SPAN),
    ("spans", "copies WHERE n % 5 = 0", _FREE | dict.fromkeys(("user_name", "job_id"), "NULL")),
)


@contextlib.contextmanager
def scratch() -> Iterator[contextlib.ExitStack]:
    with contextlib.ExitStack() as stack:
        stack.enter_context(contextlib.chdir(stack.enter_context(tempfile.TemporaryDirectory())))
        Path("stamps").touch()
        yield stack


def copy_the_first_job(total: int) -> None:
    """Fill the database with finished jobs. One `INSERT` for each table copies its first row."""
    with contextlib.closing(sqlite3.connect("state/gpud.db")) as db, db:
        db.executescript("PRAGMA journal_mode = OFF; PRAGMA cache_size = -1000000")
        db.execute(_COPIES, {"total": total, "now": time.time() - 60, "month": 30 * DAY})
        for table, source, changed in _INSERTS:
            columns = (name for _, name, *_ in db.execute(f"PRAGMA table_info({table})"))
            values = ", ".join((_CHANGED | changed).get(name, name) for name in columns)
            # The spans of free cards have no job, and are sorted after the job's.
            order = "job_id DESC" if table == "spans" else "rowid"
            first = f"SELECT * FROM {table} ORDER BY {order} LIMIT 1"
            db.execute(f"INSERT INTO {table} SELECT {values} FROM ({first}) CROSS JOIN {source}")
        db.execute(
            "INSERT INTO accounts SELECT install_id, 'user' || value, revision, host, total, "
            "decayed, as_of FROM accounts, json_each(?)",
            [str(list(range(30)))],
        )
        db.execute("UPDATE counters SET value = max(value, ?)", [total])


def make_records(finished: int) -> None:
    """Make a state folder here with that many finished jobs, and with its cards drained."""
    gpud = Gpud()
    with contextlib.ExitStack() as stack:
        gpud.serve(stack, *_CARDS)
        run(*gpud.submit("sleep 3"))
        run(GPUD, "wait", "1")
        run(GPUD, "drain")
    copy_the_first_job(finished)


def at_size(waiting: int, finished: int) -> dict[str, float]:
    gpud = Gpud()
    with scratch() as stack:
        make_records(finished)
        with contextlib.ExitStack() as first:
            gpud.serve(first, *_CARDS)
            # The jobs were copied in, so no daemon has yet added them up, as after an upgrade.
            found = {"very first report, ms": timed(lambda: run(GPUD, "report")) * 1000}
            for _ in range(waiting // SWEEP):
                run(GPUD, "submit", "--priority=-1", f"--array=1-{SWEEP}", "sleep", "inf")
        began = time.perf_counter()
        daemon = gpud.serve(stack, *_CARDS)
        found["start, ms"] = (time.perf_counter() - began) * 1000
        found["memory, MiB"] = memory(daemon) / MIB
        for line in chain():
            run(*gpud.submit(line))
        gpud.resume()
        found["hand-over, ms"] = statistics.median(gaps()) * 1000
        found["scrape, ms"] = (
            statistics.median(timed(lambda: scrape(gpud_url())) for _ in range(20)) * 1000
        )
        for command in _COMMANDS:
            times = [timed(lambda words=command: run(GPUD, *words.split())) for _ in range(3)]
            found[f"gpud {command.partition(' --output')[0]}, ms"] = statistics.median(times) * 1000
        return found | cancel_all(daemon)


def cancel_all(daemon: psutil.Process) -> dict[str, float]:
    """The longest scrape and the daemon's greatest size while every waiting job is cancelled."""
    url, proc, longest = gpud_url(), Path(f"/proc/{daemon.pid}"), 0.0
    (proc / "clear_refs").write_text("5")  # This makes the kernel forget the earlier peak.
    with ThreadPoolExecutor(1) as thread:
        cancel = thread.submit(timed, lambda: run(GPUD, "cancel", "--all"))
        while not wait([cancel], timeout=0.02).done:
            longest = max(longest, timed(lambda: scrape(url)))
    peak = int((proc / "status").read_text().partition("VmHWM:")[2].split()[0]) * KIB
    return {
        "gpud cancel --all, ms": cancel.result() * 1000,
        "  longest scrape, ms": longest * 1000,
        "  peak RSS, MiB": peak / MIB,
    }


def soak() -> Iterator[tuple[int, float]]:
    """The daemon's memory after each tenth of the jobs, which are submitted one by one."""
    with scratch() as stack:
        daemon, client, done = Gpud().serve(stack, *_CARDS), Client(), threading.Event()

        def keep_scraping(url: str) -> None:
            while not done.wait(0.05):
                scrape(url)

        (scraper := threading.Thread(target=keep_scraping, args=[gpud_url()])).start()
        stack.callback(scraper.join)
        stack.callback(done.set)
        for number in range(1, SOAK + 1):
            client.submit(["true", str(number)], name=f"job{number}", output="log")
            if number % (SOAK // 10) == 0:
                until(lambda: not client.queue())
                yield number, daemon.memory_info().rss / MIB


def main() -> None:
    small, large = (at_size(*size) for size in SIZES)
    print(f"{'waiting, finished':<24}", *(f"{a:>10,}, {b:,}" for a, b in SIZES))
    for name, figure in small.items():
        print(
            f"{name:<24} {figure:>19,.0f} {large[name]:>21,.0f} {large[name] / figure:>8.1f} times"
        )
    for number, size in soak():
        print(f"after {number:>6,} jobs {size:6.1f} MiB", flush=True)


if __name__ == "__main__":
    main()
