"""These lines of `gpud show` say what a job has used."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from gpud.cli.output import job_plot, log_growth
from gpud.cli.output.sparkline import locale_lacks_blocks
from gpud.model.formats.json import Json
from gpud.model.formats.quantities import format_duration, format_size
from gpud.model.jobs.naming import ssh_line
from gpud.presentation import job_text

if TYPE_CHECKING:
    from gpud.model.formats.documents import JobJson

# A reading that is older than this is not passed off as the present.
_FRESH = 10.0


def facts(job: JobJson) -> Iterator[tuple[str, str | None]]:
    """Yield the label and value of each line. A line with no value is left out."""
    yield from _host_facts(job)
    if measured := job.get("measured"):
        given = measured.get("memory_given")
        lines = filter(None, (_peak(measured["peak_memory"], given), ", ".join(_work(measured))))
        yield from zip(("measured", ""), lines, strict=False)
        yield "idle", _idle(measured)
        if history := measured.get("history"):
            ascii_only = "utf" not in sys.stdout.encoding.lower() or locale_lacks_blocks()
            yield from job_plot.rows(history, given and given["size"], ascii_only=ascii_only)
        yield "hint", measured["advice"]
    yield "log grew", log_growth.describe(job)


def _host_facts(job: JobJson) -> Iterator[tuple[str, str | None]]:
    limit = job["request"]["mem"]
    of_limit = f", of its --mem {format_size(limit)}" if limit else ""
    if found := job.get("processes"):
        yield "processes", _processes(found, job["host"] if job["remote"] else None)
        yield "CPU", _cpu(found)
        yield "RAM", _host_memory(found, of_limit)
    elif job["remote"] and job["started_at"] and not job["finished_at"] and job["command"]:
        there = ssh_line(job["host"] or "", "show", job["id"])
        yield "processes", f"not reported yet. To see them now, run: {there}"
    elif used := job.get("host_use"):
        yield "CPU", f"{used['mean_cpu_cores']:.1f} cores busy on average"
        if (peak := used["peak_memory"]) is not None:
            yield "RAM", f"{format_size(peak)} of host memory at the highest reading{of_limit}"


def _processes(found: Json, other_box: str | None) -> str:
    text = f"main pid {found['main_pid']}" + (f" on {other_box}" if other_box else "")
    if others := found["count"] - 1:
        text += f", and {others:,} more"
    return text + _age(found["read_at"])


def _cpu(found: Json) -> str:
    period, total = format_duration(found["cpu_period"]), format_duration(found["cpu_seconds"])
    return f"{found['cpu_cores']:.1f} cores busy in the last {period}, {total} of CPU time in total"


def _host_memory(found: Json, of_limit: str) -> str:
    if found["memory"] is None:
        return "still being added up: ask again in a moment"
    return f"{format_size(found['memory'])} of host memory{of_limit}{_age(found['memory_read_at'])}"


def _peak(peak: int | None, given: Json | None) -> str | None:
    if peak is None:
        return None
    text = f"peak memory {format_size(peak)}"
    if given:
        text += (
            f" of the {given['kind']}'s {format_size(given['size'])} ({peak / given['size']:.0%})"
        )
    return text


def _work(found: Json) -> Iterator[str]:
    if found["utilization"] is not None:
        yield f"mean utilisation {found['utilization']:.0%}"
    if (joules := found["energy"]) is not None:
        yield f"{joules / 3.6e6:,.1f} kWh" if joules >= 3.6e6 else f"{joules / 3600:.3g} Wh"


def _idle(found: Json) -> str | None:
    """Say whether the job's cards are idle now, and for how long they have been over its life."""
    if found["idle_seconds"] < 1:
        return None
    total = f"{format_duration(found['idle_seconds'])} in total"
    if not found.get("polled_at"):
        return total
    if (seconds := found["idle_now_seconds"]) is None:
        return f"{total}; not known now, as a card cannot be read"
    state = f"idle now, for the last {format_duration(seconds)}" if seconds else "not idle now"
    return f"{total}; {state}{_age(found['polled_at'])}"


def _age(stamp: str) -> str:
    age = time.time() - job_text.moment(stamp)
    return f" (read {format_duration(age)} ago)" if age > _FRESH else ""
