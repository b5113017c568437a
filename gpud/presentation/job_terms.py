"""These lines of `gpud show` and of a job's web page say what a job asked for."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from gpud.model.formats.json import Json
from gpud.model.formats.quantities import count, format_duration, format_size
from gpud.presentation import job_text

if TYPE_CHECKING:
    from gpud.model.formats.documents import JobJson


def facts(job: JobJson) -> Iterator[tuple[str, str | None]]:
    """Yield the label and value of each line. A line with no value is left out."""
    yield "asked for", ", ".join(_asked(job))
    yield "signals", ", ".join(_stop(job))
    yield "requeue", _requeue(job)


def _asked(job: JobJson) -> Iterator[str]:
    request = job["request"]
    card_memory = None if request["shared"] else request["gpu_mem"]
    yield job_text.requested(request)
    facts: tuple[tuple[object, Callable[[Any], str]], ...] = (
        (request["model"], "model {}".format),
        (card_memory, lambda size: f"{format_size(size)} of card memory"),
        (request["cards"], lambda cards: f"on card {','.join(map(str, cards))}"),
        (request["cpus"], lambda cpus: count(cpus, "CPU")),
        (request["mem"], lambda size: f"{format_size(size)} of host memory"),
        (request["time_limit"], lambda limit: f"a time limit of {format_duration(limit)}"),
        (job["reservation"], "in reservation {}".format),
        (job["after"], "after {}".format),
        (job.get("after_any"), "after the end of {} (--after-any)".format),
        (job.get("earliest_start"), lambda start: f"not before {job_text.clock(start)}"),
        (job["priority"], "priority {}".format),
        (job["snapshot"], lambda _: "on a snapshot of its code"),
        (job["service"], lambda _: "as a service"),
        (job["notify"], lambda _: "with notices"),
        (job["retries"], "retries {}".format),
        (job["preemption"], _preemption),
        (job.get("pausable"), lambda _: "pausable"),
    )
    yield from (describe(value) for value, describe in facts if value)


def _stop(job: JobJson) -> Iterator[str]:
    """Say how the job is warned and stopped, if it asked for anything but the usual."""
    stop = job.get("stop", {})
    if all(value is None for value in stop.values()):
        return
    signal = f"SIG{stop['signal'] or 'TERM'}"
    if stop["warn"]:
        yield f"warned by {signal} {format_duration(stop['warn'])} before its time limit"
    yield f"stopped by {signal} with {_time_to_save(stop['grace'])}"


def _requeue(job: JobJson) -> str | None:
    if not job.get("requeue"):
        return None
    from gpud.model.options import MAX_REQUEUES

    used = job.get("requeues", 0)
    return f"queued again when its time limit stops it: {used} of at most {MAX_REQUEUES} times"


def _preemption(how: Json) -> str:
    return f"preemptible (by SIG{how['signal']}, with {_time_to_save(how['grace'])})"


def _time_to_save(grace: float | None) -> str:
    return f"{'the usual time' if grace is None else format_duration(grace)} to save its work"
