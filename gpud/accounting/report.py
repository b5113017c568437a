"""This module sums up a stretch of time: hours, idle time, waits, energy and cost."""

import heapq
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import compress, count, islice
from math import ceil, inf
from operator import itemgetter
from typing import NamedTuple

from gpud.model.cards.card import by_model
from gpud.model.formats.json import Json
from gpud.model.formats.quantities import GIB, HOUR, MIB
from gpud.model.planning.policy import Prices
from gpud.model.usage.span import HolderKind, Span, StartedJob
from gpud.model.usage.totals import JobPeaks, JobSum, Numbers, SpanSum, Totals

Names = Callable[[str, str | None, str], Iterable[str]]
"""A function that names the rows in which a user's time on a model and a box is counted."""

_JOULES_PER_KWH = 3.6e6
_MEMORY_STEPS = [gib * GIB for gib in (2, 5, 10, 16, 24, 40, 48, 80, 141)]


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
    waits: list[Sequence[float]] = field(default_factory=list)
    """Each of these lists is sorted."""
    jobs: int = 0
    failures: int = 0

    def add_spans(self, spans: SpanSum) -> None:
        self.held[spans.model] += spans.held / HOUR
        self.outside += spans.held / HOUR * (spans.tenure is HolderKind.OUTSIDE)
        self.idle += spans.idle / HOUR
        self.rated += spans.rated
        self.busy += spans.busy
        self.kwh += spans.energy / _JOULES_PER_KWH

    def add_jobs(self, jobs: JobSum) -> None:
        self.jobs += jobs.jobs
        self.failures += jobs.failures
        self.waits.append(jobs.waits)

    def json(self, prices: Prices) -> Json:
        held, waited = sum(self.held.values()), sum(map(len, self.waits))
        longest_first = heapq.merge(*map(reversed, self.waits), reverse=True)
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
            "mean_wait": sum(map(sum, self.waits)) / waited if waited else None,
            "p95_wait": next(islice(longest_first, waited - ceil(0.95 * waited), None), None),
            "kwh": self.kwh,
            "energy_cost": None if prices.kwh is None else self.kwh * prices.kwh,
            "rent_cost": sum(self.held[m] * (rents[m] or 0) for m in rents) if priced else None,
        }


class _MemoryHistogram:
    """This class counts jobs by their peak memory on one card. A reservation is one job.

    Python's own loops would take too long over a million jobs, so they see only the few jobs that
    are in several parts.
    """

    def __init__(self) -> None:
        self._parts: list[JobPeaks] = []
        self._seen: set[int] = set()
        self._in_several: set[int] = set()

    def add(self, part: JobPeaks) -> None:
        self._in_several |= self._seen.intersection(part.ids)
        self._seen.update(part.ids)
        self._parts.append(JobPeaks(part.ids, Numbers(part.peaks), Numbers(part.held)))

    def json(self) -> list[Json]:
        joined = dict.fromkeys(self._in_several, (0, 0.0))
        for ids, peaks, held in self._parts:
            for at in reversed(list(compress(count(), map(joined.__contains__, ids)))):
                peak, seconds = joined[ids[at]]
                joined[ids[at]] = max(peak, peaks.pop(at)), seconds + held.pop(at)
        whole = sorted(((job, *sums) for job, sums in joined.items()), key=itemgetter(1))
        parts = [*self._parts, JobPeaks.of(whole)]
        steps = []
        for above, up_to in zip([0, *_MEMORY_STEPS], [*_MEMORY_STEPS, None], strict=True):
            own = [
                held[bisect_right(peaks, above) : bisect_right(peaks, up_to or inf)]
                for _, peaks, held in parts
            ]
            jobs, hours = sum(map(len, own)), sum(map(sum, own)) / HOUR
            steps.append({"up_to": up_to, "jobs": jobs, "held_hours": hours})
        return steps


def _within(window: Window, totals: Totals) -> tuple[list[SpanSum], list[JobSum], list[JobPeaks]]:
    """Return the sums, with those parts of the other spans and jobs that lie in the window."""
    spans, peaks = list(totals.span_sums), [totals.peaks]
    for span in totals.other_spans:
        if part := window.part_of(span):
            spans.append(SpanSum.of(span, part))
            if span.tenure is HolderKind.GRANTED and span.job_id is not None:
                peaks.append(JobPeaks.of([(span.job_id, span.peak_memory or 0, spans[-1].held)]))
    started = [job for at, job in totals.other_jobs if window.since <= at <= window.until]
    return spans, [*totals.job_sums, *started], peaks


def report(periods: Iterable[Totals], window: Window, names: Names, prices: Prices) -> Json:
    """Return the report. The sums of each period must lie wholly in the window."""
    rows: defaultdict[str, _Row] = defaultdict(_Row)
    total, free, memory = _Row(), _Row(), _MemoryHistogram()
    full: defaultdict[str, float] = defaultdict(float)

    def rows_of(user: str, model: str | None, host: str) -> list[_Row]:
        return [total, *(rows[name] for name in names(user, model, host))]

    for period in periods:
        span_sums, job_sums, peaks = _within(window, period)
        for spans in span_sums:
            if spans.tenure is HolderKind.FULL:
                full[spans.host] += spans.held / HOUR
            elif spans.user is None:
                free.add_spans(spans)
            elif spans.tenure is not HolderKind.INSIDE:
                for row in rows_of(spans.user, spans.model, spans.host):
                    row.add_spans(spans)
        for jobs in job_sums:
            for row in rows_of(jobs.user, jobs.model, jobs.host):
                row.add_jobs(jobs)
        for part in peaks:
            memory.add(part)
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
