"""Totals are spans and jobs that have been added up, so that a report need not read each one."""

from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from gpud.model.usage.span import HolderKind, Span


class Numbers(array):  # type: ignore[type-arg]
    """Numbers are floats that can be read from a file without making an object of each."""

    def __new__(cls, values: Iterable[float] | bytes = ()) -> Self:
        return super().__new__(cls, "d", values)  # type: ignore[return-value]


class Period(NamedTuple):
    """A Period is a stretch of time that includes its start, and not its end."""

    start: float
    end: float


class SpanSum(NamedTuple):
    """A SpanSum adds up a user's spans on one model in one box. Its times are in card-seconds."""

    tenure: HolderKind
    user: str | None
    model: str
    host: str
    held: float
    idle: float
    rated: float
    busy: float
    energy: float

    @classmethod
    def of(cls, span: Span, part: float) -> "SpanSum":
        """Return that part of one span."""
        length = span.end - span.start
        times = length, min(span.idle, length), span.rated, span.busy
        held, idle, rated, busy = (time * part * span.fraction for time in times)
        energy = (span.energy or 0) * part
        return cls(span.tenure, span.user, span.model, span.host, held, idle, rated, busy, energy)


class JobSum(NamedTuple):
    """A JobSum adds up a user's jobs on one model in one box."""

    user: str
    model: str | None
    host: str
    jobs: int
    failures: int
    waits: Numbers
    """The first waits, shortest first. A booking, or a job inside a reservation, has none."""


class JobPeaks(NamedTuple):
    """These columns give each job's peak memory on one card, or 0, and its card-seconds.

    They are sorted by the peak.
    """

    ids: Sequence[int]
    peaks: Numbers
    held: Numbers

    @classmethod
    def of(cls, rows: Sequence[Sequence[Any]] = ()) -> "JobPeaks":
        ids, peaks, held = zip(*rows, strict=True) if rows else ((), (), ())
        return cls(ids, Numbers(peaks), Numbers(held))


@dataclass(frozen=True)
class Totals:
    """Totals describe the spans and jobs that ended in one period.

    Those that also began in it are added up. The others are listed one by one, as a report may
    cover only a part of them. There are no more of those than were on the cards at one moment.
    """

    span_sums: Sequence[SpanSum] = ()
    job_sums: Sequence[JobSum] = ()
    peaks: JobPeaks = field(default_factory=JobPeaks.of)
    other_spans: Sequence[Span] = ()
    other_jobs: Sequence[tuple[float, JobSum]] = ()
    """Each is the start of a job's latest attempt, and that job alone."""
