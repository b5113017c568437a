"""This module sums up a stretch of time: hours, idle time, waits, energy and cost."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from math import ceil
from statistics import fmean
from typing import NamedTuple

from gpud.model.cards.card import by_model
from gpud.model.formats.json import Json
from gpud.model.formats.quantities import GIB, HOUR, MIB
from gpud.model.planning.policy import Prices
from gpud.model.usage.span import HolderKind, Span, StartedJob

Names = Callable[[str, str | None, str], Iterable[str]]
"""A function that names the rows in which a user's time on a model and a box is counted."""

_JOULES_PER_KWH = 3.6e6
_MEMORY_STEPS = (2, 5, 10, 16, 24, 40, 48, 80, 141)


class Window(NamedTuple):
    """A Window is the stretch of time that a report covers."""

    since: float
    until: float

    def part_of(self, span: Span) -> float:
        """Return the fraction of the span that lies in the window.

        What was measured is taken to be spread evenly over the span.
        """
        if span.end <= span.start:
            return float(self.since <= span.start <= self.until)
        overlap = min(span.end, self.until) - max(span.start, self.since)
        return max(overlap, 0) / (span.end - span.start)


@dataclass
class _Row:
    """A _Row holds the totals for one row of a report."""

    held: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    """Card-hours by model, outside use included."""
    outside: float = 0.0
    idle: float = 0.0
    rated: float = 0.0
    busy: float = 0.0
    kwh: float = 0.0
    waits: list[float] = field(default_factory=list)
    jobs: int = 0
    failures: int = 0

    def add_span(self, span: Span, part: float) -> None:
        scale = part * span.fraction / HOUR
        self.held[span.model] += (span.end - span.start) * scale
        self.outside += (span.end - span.start) * scale * (span.tenure is HolderKind.OUTSIDE)
        self.idle += min(span.idle, span.end - span.start) * scale
        self.rated += span.rated * scale
        self.busy += span.busy * scale
        self.kwh += (span.energy or 0) * part / _JOULES_PER_KWH

    def add_job(self, job: StartedJob) -> None:
        self.jobs += 1
        self.failures += job.failed
        if not job.booked and not job.inside:
            self.waits.append(job.first_wait)

    def json(self, prices: Prices) -> Json:
        held, waits = sum(self.held.values()), sorted(self.waits)
        rents = {model: by_model(prices.rent_per_hour, model) for model in self.held}
        priced = prices.rent_per_hour and None not in rents.values()
        return {
            "held_hours": held,
            "used_hours": held - self.idle,
            "idle_hours": self.idle,
            "outside_hours": self.outside,
            "utilization": self.busy / self.rated if self.rated else None,
            "jobs": self.jobs,
            "failures": self.failures,
            "mean_wait": fmean(waits) if waits else None,
            "p95_wait": waits[ceil(0.95 * len(waits)) - 1] if waits else None,
            "kwh": self.kwh,
            "energy_cost": None if prices.kwh is None else self.kwh * prices.kwh,
            "rent_cost": sum(self.held[m] * (rents[m] or 0) for m in rents) if priced else None,
        }


class _MemoryHistogram:
    """This class counts jobs by their peak memory on one card. A reservation is one job."""

    def __init__(self) -> None:
        self._peaks: dict[int | None, int] = {}
        self._hours: defaultdict[int | None, float] = defaultdict(float)

    def add(self, span: Span, part: float) -> None:
        if span.tenure is HolderKind.GRANTED:
            self._hours[span.job_id] += (span.end - span.start) * part * span.fraction / HOUR
            if span.peak_memory:
                self._peaks[span.job_id] = max(self._peaks.get(span.job_id, 0), span.peak_memory)

    def json(self) -> list[Json]:
        steps: dict[int | None, list[float]] = {gib * GIB: [] for gib in _MEMORY_STEPS}
        steps[None] = []
        for job_id, peak in self._peaks.items():
            step = next(step for step in steps if step is None or peak <= step)
            steps[step].append(self._hours[job_id])
        return [
            {"up_to": step, "jobs": len(own), "held_hours": sum(own)} for step, own in steps.items()
        ]


def report(
    spans: Iterable[Span], jobs: Iterable[StartedJob], window: Window, names: Names, prices: Prices
) -> Json:
    """Return the report. It reads each span and job once, so they need not fit in memory."""
    rows: defaultdict[str, _Row] = defaultdict(_Row)
    total, free, memory = _Row(), _Row(), _MemoryHistogram()
    full: defaultdict[str, float] = defaultdict(float)
    for span in (span for span in spans if span.tenure is not HolderKind.INSIDE):
        part = window.part_of(span)
        if span.tenure is HolderKind.FULL:
            full[span.host] += (span.end - span.start) * part / HOUR
        elif span.user is None:
            free.add_span(span, part)
        elif part:
            memory.add(span, part)
            for row in (total, *(rows[name] for name in names(span.user, span.model, span.host))):
                row.add_span(span, part)
    for job in jobs:
        for row in (total, *(rows[name] for name in names(job.user, job.model, job.host))):
            row.add_job(job)
    described = [{"name": name} | row.json(prices) for name, row in sorted(rows.items())]
    unused = free.json(prices)
    return {
        "currency": prices.currency,
        "rows": sorted(described, key=lambda row: -row["held_hours"]),
        "total": total.json(prices),
        "free": {"hours": unused["held_hours"]}
        | {key: unused[key] for key in ("kwh", "energy_cost")},
        "full_hours": max(full.values(), default=0.0),
        "full_hours_by_host": dict(sorted(full.items())),
        "peak_memory": memory.json(),
        "unpriced_models": sorted(m for m in total.held if not by_model(prices.rent_per_hour, m)),
    }


def trace(jobs: Iterable[StartedJob], window: Window) -> list[Json]:
    """Return the jobs as rows of the trace that `gpud replay` reads.

    A reservation stands for the jobs inside it. Preemptible jobs keep nobody waiting, so they are
    left out.
    """
    wanted = (job for job in jobs if job.request.gpus and not job.inside and not job.preemptible)
    due = [(max(job.due_at, window.since), job) for job in wanted]
    origin = min((at for at, _ in due), default=0)
    return [
        {
            "job": job.id,
            "user": job.user,
            "submit_s": round(at - origin, 1),
            "duration_s": round(job.length(*window), 1),
            "gpus": job.request.gpus,
            "name": job.name,
            "time_limit_s": (limit := job.request.time_limit) and ceil(limit * (job.restarts + 1)),
            "mig": job.request.mig,
            "shared_mib": (job.request.gpu_mem or 0) // MIB if job.request.shared else None,
            "pausable": int(job.pausable),
        }
        for at, job in due
    ]
