"""What every benchmark needs: clocks, waiting, daemons that do not outlive it, and figures."""

import contextlib
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import psutil

GPUD = str(Path(sys.executable).with_name("gpud"))


def until(condition: Callable[[], object], patience: float = 300) -> None:
    deadline = time.monotonic() + patience
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"still waiting at {condition.__code__}")
        time.sleep(0.005)


def succeeds(*command: str) -> bool:
    return subprocess.run(command, capture_output=True).returncode == 0


def run(*command: str) -> None:
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


@contextlib.contextmanager
def daemon(*command: str, **options: Any) -> Iterator[psutil.Process]:
    """It is killed afterwards, with all that it has started."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, **quiet | options) as child:
        process = psutil.Process(child.pid)
        try:
            yield process
        finally:
            kill_tree(process)


def kill_tree(root: psutil.Process) -> None:
    with contextlib.suppress(psutil.NoSuchProcess):
        root.send_signal(signal.SIGSTOP)
        for process in (*root.children(recursive=True), root):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


def family(root: psutil.Process) -> list[psutil.Process]:
    return [root, *root.children(recursive=True)]


def p95(values: Sequence[float]) -> float:
    return statistics.quantiles(values, n=20, method="inclusive")[-1]


def report(label: str, seconds: Sequence[float]) -> None:
    median, high = statistics.median(seconds) * 1000, p95(seconds) * 1000
    print(f"{label:<32} median {median:7.1f} ms   p95 {high:7.1f} ms", flush=True)
