"""Spans record who was on which card, and what was measured there."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

from gpud.model.cards.card import Device
from gpud.model.jobs.loan import NO_LENDING, Lending
from gpud.model.request import Request


class HolderKind(StrEnum):
    """A HolderKind says on what terms a card was held, or that it was not held."""

    GRANTED = "granted"
    INSIDE = "inside"
    """A job in a reservation, whose own spans count all of this too."""
    OUTSIDE = "outside"
    FREE = "free"
    FULL = "full"
    """This is about the box and not one card: all cards were busy, and a job waited."""


@dataclass(frozen=True, slots=True)
class Load:
    """A Load is what one holder has and does on one device, at one poll."""

    tenure: HolderKind
    holder: str
    """An attempt's token, or anything else that is the same at the next poll."""
    device: Device
    fraction: float
    user: str | None = None
    job_id: int | None = None
    memory: int | None = None
    utilization: float | None = None
    idle: bool = False


@dataclass(frozen=True, slots=True)
class Span:
    """A Span is one holder's time on one card.

    A long stay is cut into many spans, so that a report can take a part of it.
    """

    id: str
    tenure: HolderKind
    holder: str
    user: str | None
    job_id: int | None
    card_uuid: str
    card_index: int
    model: str
    fraction: float
    start: float
    end: float
    idle: float = 0.0
    """The seconds for which the holder left the card idle."""
    rated: float = 0.0
    """The seconds for which a utilisation was read."""
    busy: float = 0.0
    """Those seconds, each weighted by its utilisation."""
    energy: float | None = None
    peak_memory: int | None = None
    host: str = ""
    """The box, which is filled in when the span is read from the database."""


@dataclass(frozen=True, slots=True)
class Measurements:
    """This is what was measured for one job, summed up over its spans."""

    peak_memory: int | None
    """The most memory that it used on any one card."""
    utilization: float | None
    energy: float | None
    idle: float
    """The idle time in seconds, as a mean over its cards."""
    length: float

    @classmethod
    def of(cls, spans: Sequence[Span]) -> "Measurements":
        rated = sum(span.rated for span in spans)
        # A job's attempts may have had different cards.
        cards = Counter(holder for holder, _ in {(span.holder, span.card_uuid) for span in spans})
        energies = [span.energy for span in spans if span.energy is not None]
        peaks = (span.peak_memory for span in spans if span.peak_memory is not None)
        return cls(
            peak_memory=max(peaks, default=None),
            utilization=sum(span.busy for span in spans) / rated if rated else None,
            energy=sum(energies) if energies else None,
            idle=sum(span.idle / cards[span.holder] for span in spans),
            length=sum((span.end - span.start) / cards[span.holder] for span in spans),
        )


@dataclass(frozen=True, slots=True)
class MemoryGiven:
    """This is the memory that the holder of a span was granted."""

    size: int
    kind: Literal["card", "slice", "share"]


@dataclass(slots=True)
class UserTotals:
    """These are one user's running totals since the daemon started, with times in card-seconds."""

    held: float = 0.0
    idle: float = 0.0
    outside: float = 0.0
    energy: float = 0.0


@dataclass(frozen=True, slots=True)
class StartedJob:
    """This is as much as a trace needs to know of a job that got its cards."""

    id: int
    user: str
    name: str
    request: Request
    inside: bool
    """Whether it ran inside a reservation."""
    booked: bool
    first_wait: float
    first_started_at: float
    started_at: float
    finished_at: float | None
    earlier: float = 0.0
    """The running time of its attempts before this one."""
    restarts: int = 0
    preemptible: bool = False
    pausable: bool = False
    lending: Lending = NO_LENDING

    def length(self, since: float, until: float) -> float:
        """Return how long the job ran, over all its attempts, up to `until`.

        If its latest attempt began before `since`, only the rest of that attempt counts. The
        pauses that are over are taken to be spread evenly, as only their sum is on record.
        """
        loan = self.lending.loan
        last_ran = (
            loan.since if loan else self.finished_at or max(until, self.lending.resumed_at or 0)
        )
        length = max(min(last_ran, until) - max(self.started_at, since), 0)
        if self.lending.paused_for and last_ran > self.started_at:
            length *= max(1 - self.lending.paused_for / (last_ran - self.started_at), 0)
        return length if self.started_at < since else self.earlier + length

    @property
    def due_at(self) -> float:
        """Return when the job first wanted its cards."""
        return self.first_started_at - (0 if self.booked else self.first_wait)


def merge_spans(stored: Iterable[Span], unsaved: Sequence[Span]) -> Iterator[Span]:
    """Yield each span once. The one in memory is newer than the stored one."""
    newer = {span.id for span in unsaved}
    yield from (span for span in stored if span.id not in newer)
    yield from unsaved
