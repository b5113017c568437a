"""The time from a submit to its job's first instruction, in a busy lab on one PostgreSQL.

    python -m benchmarks.lab [BOXES] [WAITING]

Each box is a real daemon with eight simulated cards. Seven are taken, and WAITING jobs wait for
them: half offered to any box, and half spread over the boxes. The timed jobs ask for the eighth.
Run it as an ordinary user, with the test extra, as no box takes a remote job of root's.
"""

import contextlib
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil

from benchmarks.timing import GPUD, daemon, report, timed, until
from gpud.client import Client
from gpud.model.options import Options
from gpud.model.request import Request
from gpud.model.sweep import Spread
from tests.harness.postgres import Postgres

ROUNDS = 50
# For the news of one round to reach every box.
PAUSE = 0.5


@contextlib.contextmanager
def box(name: str, url: str) -> Iterator[Client]:
    Path(config := f"{name}.toml").touch(0o600)
    Path(config).write_text(
        f'jobs.launcher = "plain"\n[cluster]\nhost = "{name}"\n'
        f'database_url = "{url}"\naccept_remote_jobs = true\n'
    )
    serve = f"serve --config {config} --state-dir {name} --socket {name}.sock --listen 127.0.0.1:0"
    command = [GPUD, *serve.split(), "--simulate", "7xRTX3090,1xA100"]
    with open(f"{name}.log", "w") as log, daemon(*command, stderr=log):
        until(lambda: "metrics at" in Path(log.name).read_text(), 60)
        yield Client(f"{name}.sock")
        for line in Path(log.name).read_text().splitlines():
            if " INFO " not in line:
                print(f"{name}: {line}", file=sys.stderr)


def fill(clients: list[Client], waiting: int) -> None:
    def sweep(client: Client, size: int, host: str | None) -> None:
        how = {"sweep": Spread(tuple(range(size))), "options": Options(host=host), "output": "log"}
        client.submit(["sleep", "inf"], Request(model="3090"), **how)

    for client in clients:
        sweep(client, 7 + waiting // 2 // len(clients), None)
    sweep(clients[0], waiting // 2, "any")
    time.sleep(10)


def start_times(client: Client, host: str | None) -> Iterator[float]:
    for _ in range(ROUNDS):
        submitted = time.time()
        job = client.submit(
            ["bash", "-c", "echo $EPOCHREALTIME > started"],
            Request(model="A100"),
            options=Options(host=host),
            output="log",
        )
        assert client.wait(job["id"])["state"] == "succeeded"
        yield float(Path("started").read_text().replace(",", ".")) - submitted
        time.sleep(PAUSE)


def answer_times(ask: Callable[[], object]) -> Iterator[float]:
    for _ in range(10):
        yield timed(ask)
        time.sleep(PAUSE)


def main(boxes: int = 20, waiting: int = 10_000) -> None:
    if os.geteuid() == 0:
        sys.exit("run this as an ordinary user")
    with contextlib.ExitStack() as stack:
        os.chdir(stack.enter_context(tempfile.TemporaryDirectory()))
        postgres = stack.enter_context(contextlib.closing(Postgres())).start()
        url = postgres.url(postgres.new_database())
        clients = [stack.enter_context(box(f"box{n}", url)) for n in range(boxes)]
        fill(clients, waiting)
        states = [job["state"] for job in clients[-1].queue()]
        print(
            f"{boxes} boxes, {states.count('running')} running, {states.count('pending'):,} waiting"
        )
        for label, host in (("its own box", None), ("--host NAME", "box0"), ("--host any", "any")):
            report(f"to start, {label}", list(start_times(clients[-1], host)))
        for ask in (clients[-1].status, clients[-1].overview, clients[-1].queue):
            report(ask.__name__, list(answer_times(ask)))
        daemons = [it for it in psutil.Process().children() if "serve" in it.cmdline()]
        print(
            f"memory of a daemon: {min(it.memory_info().rss for it in daemons) >> 20} MiB or more"
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
