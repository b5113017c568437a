"""How long a queue makes people and cards wait. Each function gives seconds, by measure."""

import contextlib
import itertools
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.queues import SLOTS, Queue
from benchmarks.timing import run, timed, until

Times = dict[str, list[float]]

ROUNDS, WAITING, BURST = 30, 10_000, 200
_STAMP = "date +%s.%N >> stamps"


def _rest(number: int) -> float:
    """Long enough for a queue to be at rest again, and out of step with any timer of its own."""
    return 0.25 + 0.0337 * number


@contextlib.contextmanager
def started(queue: Queue, waiting: int = 0) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        stack.enter_context(contextlib.chdir(stack.enter_context(tempfile.TemporaryDirectory())))
        Path("stamps").touch()
        queue.start(stack, waiting)
        yield


def stamps(count: int) -> list[float]:
    until(lambda: Path("stamps").read_text().count("\n") >= count)
    return list(map(float, Path("stamps").read_text().split()))


def chain() -> list[str]:
    """Three slots stay taken, and jobs follow one another through the fourth."""
    links = (f"{_STAMP}; sleep {_rest(number):.3f}; {_STAMP}" for number in range(ROUNDS + 1))
    return [*["sleep inf"] * (SLOTS - 1), *links, "sleep inf"]


def gaps() -> list[float]:
    return [b - a for a, b in itertools.pairwise(stamps(2 * (ROUNDS + 1)))][1::2]


def behind_a_backlog(queue: Queue, waiting: int) -> Times:
    label = f"{waiting:,} waiting" if waiting else "empty"
    with started(queue, waiting):
        for line in chain():
            run(*queue.submit(line))
        queue.resume()
        found = {f"hand-over, {label}": gaps()}
        submit = queue.submit("true")
        found[f"submit, {label}"] = [timed(lambda: run(*submit)) for _ in range(ROUNDS)]
        if waiting:
            found[f"queue, {label}"] = [timed(lambda: run(*queue.listing)) for _ in range(10)]
        return found


def to_first_instruction(queue: Queue) -> Times:
    with started(queue):
        queue.resume()
        times = []
        for number in range(ROUNDS):
            time.sleep(_rest(number))
            typed = time.time()
            run(*queue.submit(_STAMP))
            times.append(stamps(number + 1)[-1] - typed)
        return {"submit to start": times}


def burst(queue: Queue) -> Times:
    """From the first job's start to the last one's."""
    with started(queue):
        for _ in range(BURST):
            run(*queue.submit(_STAMP))
        queue.resume()
        found = stamps(BURST)
        return {f"draining {BURST}": [max(found) - min(found)]}


def measure(queue: Queue) -> Times:
    found = behind_a_backlog(queue, 0) | to_first_instruction(queue) | burst(queue)
    with contextlib.suppress(NotImplementedError):
        found |= behind_a_backlog(queue, WAITING)
    return found
