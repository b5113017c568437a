"""gpud beside whichever of pueue, Slurm, task-spooler and nvitop-exporter are on the PATH.

    python -m benchmarks [NAME...]

As root it runs in a network namespace of its own, and only then with Slurm. It needs the test
extra and a C compiler. With names, it runs only those.
"""

import os
import shutil
import socket
import statistics
import sys

from rich.console import Console
from rich.table import Table

from benchmarks import commands, exporters, latency
from benchmarks.queues import QUEUES
from benchmarks.timing import p95

Results = dict[str, dict[str, list[float]]]

# A measure, whose figure it is divided by, the ratio that it must meet, and the aim.
TARGETS = [
    ("hand-over, empty", "pueue", 1 / 4, None),
    ("hand-over, 10,000 waiting", "pueue", 1 / 4, None),
    ("hand-over, empty", "task-spooler", 4, 2),
    ("submit to start", "Slurm", 1 / 3, None),
    ("submit to start", "pueue", None, 1),
    ("draining 200", "pueue", 1 / 3, 1 / 10),
    *((line, commands.BARE, 3, 2) for line in commands.LINES),
    ("queue, 10,000 waiting", "pueue", 1 / 3, None),
    ("queue, 10,000 waiting", "Slurm", None, 1),
    ("scrape", "nvitop-exporter", 1, 1 / 2),
    ("idle CPU", "nvitop-exporter", 1, 1 / 2),
]


def shown(measure: str, values: list[float]) -> str:
    middle = statistics.median(values)
    if "memory" in measure:
        return f"{middle / 2**20:.1f} MiB"
    if measure in ("idle CPU", "series"):
        return f"{middle:.2%}" if measure == "idle CPU" else f"{middle:.0f}"
    return f"{middle * 1000:,.1f}" + (f" ({p95(values) * 1000:,.1f})" if len(values) > 1 else "")


def figures(results: Results) -> Table:
    table = Table("ms: median (p95)", *results, box=None)
    for measure in results["gpud"]:
        cells = (shown(measure, it[measure]) if measure in it else "" for it in results.values())
        table.add_row(measure, *cells)
    return table


def ratios(results: Results) -> Table:
    table = Table("gpud's", "against", "ratio", "must", "aim", box=None)
    for measure, peer, *limits in TARGETS:
        theirs = results.get(peer, {}).get(measure)
        if peer == commands.BARE:
            theirs = results["gpud"][peer]
        if theirs:
            ratio = statistics.median(results["gpud"][measure]) / statistics.median(theirs)
            verdicts = (
                f"{it:.2f} {'met' if ratio <= it else 'MISSED'}" if it else "" for it in limits
            )
            table.add_row(measure, peer, f"{ratio:.2f}", *verdicts)
    return table


def main(*only: str) -> None:
    if os.geteuid() == 0 and len(socket.if_nameindex()) > 1 and "GPUD_APART" not in os.environ:
        # Slurm resolves no name on a host whose only address is 127.0.0.1.
        apart = 'ip link set lo up; ip address add 127.0.1.1/8 dev lo; GPUD_APART=1 exec "$@"'
        os.execvp("unshare", ["unshare", "--net", "sh", "-c", apart, "sh", *sys.orig_argv])
    results: Results = {}
    for queue in QUEUES:
        if queue.installed() and queue.name in (*(only or [queue.name]), "gpud"):
            print(f"Timing {queue.name}", file=sys.stderr)
            results[queue.name] = latency.measure(queue)
    results["gpud"] |= commands.measure() | exporters.of_gpud()
    if shutil.which(name := "nvitop-exporter") and name in (only or [name]):
        results[name] = exporters.of_nvitop()
    Console(width=140).print(figures(results), "", ratios(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
