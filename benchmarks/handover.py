"""The time from one job's end to the next one's start, and of the submit command.

    python benchmarks/handover.py [WAITING]

Runs the plain launcher on one simulated card, with WAITING more jobs queued behind those timed.
"""

import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from gpud.client import Client
from gpud.model.errors import Unreachable
from gpud.model.sweep import Spread

GPUD = str(Path(sys.executable).with_name("gpud"))
ROUNDS = 50
# Long enough for the next supervisor to be ready, as it is between real jobs.
JOB = "echo $EPOCHREALTIME >> times; sleep 0.1; echo $EPOCHREALTIME >> times"


def report(label: str, seconds: list[float]) -> None:
    median, p95 = statistics.median(seconds), statistics.quantiles(seconds, n=20)[-1]
    print(f"{label:<28} median {median * 1000:6.1f} ms   p95 {p95 * 1000:6.1f} ms")


def timed(*command: str) -> list[float]:
    def once() -> float:
        start = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
        return time.perf_counter() - start

    return [once() for _ in range(ROUNDS)]


def measure(client: Client, waiting: int) -> None:
    client.drain()
    jobs = [client.submit(["bash", "-c", JOB], output="log")["id"] for _ in range(ROUNDS + 1)]
    client.submit(["sleep", "inf"], output="log")
    if waiting:
        start = time.perf_counter()
        client.submit(["true"], output="log", sweep=Spread(tuple(range(waiting))))
        print(
            f"{f'a sweep of {waiting:,}':<28} once   {(time.perf_counter() - start) * 1000:6.1f} ms"
        )
    client.undrain()
    client.wait(jobs[-1])
    times = [float(line.replace(",", ".")) for line in Path("times").read_text().split()]
    report("end to next start", [b - a for a, b in itertools.pairwise(times)][1::2])
    report("gpud submit", timed(GPUD, "submit", "--output", "log", "true"))
    report("python -c 'import typer'", timed(sys.executable, "-c", "import typer"))
    report("python -c pass", timed(sys.executable, "-c", "pass"))


def await_daemon(client: Client) -> None:
    for _ in range(300):
        try:
            client.status()
            return
        except Unreachable:
            time.sleep(0.1)
    sys.exit("the daemon did not start")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["GPUD_SOCKET"] = f"{folder}/gpud.sock"
        Path("config").write_text('jobs.launcher = "plain"\nlimits.waiting_jobs = 1_000_000\n')
        serve = "serve --config config --state-dir state --listen 127.0.0.1:0 --simulate RTX3090"
        with subprocess.Popen([GPUD, *serve.split()], stderr=subprocess.DEVNULL) as daemon:
            client = Client()
            try:
                await_daemon(client)
                measure(client, int(sys.argv[1]) if len(sys.argv) > 1 else 0)
            finally:
                for job in client.cancel_all():
                    if job["state"] == "stopping":
                        client.wait(job["id"])
                daemon.terminate()


if __name__ == "__main__":
    main()
