"""A view shows the box at one moment to `status`, `top`, the web page and /metrics."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gpud.model.cards.readings import Xid
from gpud.model.jobs.job import Job
from gpud.model.jobs.state import State
from gpud.model.options import ANY_HOST
from gpud.model.planning.snapshot import Snapshot
from gpud.model.usage.disk import Disk
from gpud.model.usage.span import Load, UserTotals


@dataclass(frozen=True, slots=True)
class Standing:
    """Gives one user's place under fair share."""

    user: str
    weight: float
    usage: float
    cards_held: float
    score: float
    """The lowest goes first."""


@dataclass(frozen=True, slots=True)
class Metered:
    """Holds what the polls have added up to since the daemon started."""

    loads: Sequence[Load]
    tallies: Mapping[str, UserTotals]
    job_energy: Mapping[tuple[str, str], float]
    """By attempt and card."""
    full_seconds: float
    history: Mapping[str, Sequence[float | None]]


class Offered(NamedTuple):
    """Is the key by which the lab's offers are counted."""

    origin: str
    target: str
    user: str
    state: State

    @classmethod
    def of(cls, job: Job) -> "Offered":
        assert job.away is not None
        return cls(job.away.origin, job.options.host or ANY_HOST, job.user, job.state)


@dataclass(frozen=True, slots=True)
class View:
    """Holds a snapshot and everything else about a box that is shown but not planned on."""

    snapshot: Snapshot
    now: float
    host: str
    driver: str | None
    sample_age: float
    xids: Mapping[tuple[str, int], Xid]
    """By card and code, the latest last."""
    metered: Metered
    reload_failed: bool
    version: str
    invalid_readings: Mapping[str, int] = field(default_factory=dict)
    """How many were dropped, by card."""

    # An exporter on its own has none of these.
    fenced: bool = False
    login_fence_failed: bool = False
    selftest_passed: bool | None = None
    """None if no selftest has run on this driver."""
    standings: Sequence[Standing] = ()
    firm_bookings: Collection[int] = ()
    overrunning: Sequence[int] = ()
    """The jobs and bookings that may still have their cards when the window begins."""
    card_seconds: Mapping[str, float] = field(default_factory=dict)
    """By user, with no decay. Never decreases."""
    committed_watts: float = 0.0
    """The power limits of the busy cards."""
    storage_error: str | None = None
    records_warning: str | None = None
    full_disks: Sequence[str] = ()
    """The mount points of the disks on which waiting jobs found no room for their logs."""
    disks: Sequence[Disk] = ()
    kept_cards: Collection[str] = ()
    """The UUIDs of the cards that are kept for quick jobs."""
    movable_cards: Collection[str] = ()
    """The UUIDs of the cards from which a pausable job may be moved out."""
    pause_failure: str | None = None
    """What failed, for as long as no job is moved out because a call to the driver has failed."""
    no_room: Mapping[int, str] = field(default_factory=dict)
    """The lenders that cannot resume until there is room on their cards, and what is in the way."""

    # A box that is not in a lab has none of these.
    offers: Mapping[Offered, int] = field(default_factory=dict)
    """The whole lab's offers. A view of another box has none."""
    in_lab: bool = False
    lab_error: str | None = None
    accepts_remote_jobs: bool = False
    in_contact: bool = True
    """False for another box that has fallen silent."""

    @property
    def unstarted(self) -> Counter[tuple[str, State]]:
        """Count the waiting jobs by user and state. An offer counts where it was submitted."""
        counts = self.snapshot.backlog.counts.copy()
        for kind, number in self.offers.items():
            if kind.origin == self.host:
                counts[kind.user, kind.state] += number
        return counts

    def shares(self, standing: Standing) -> tuple[float, float]:
        """Return the part of the card time that a user is entitled to, and the part they used."""
        weights = sum(other.weight for other in self.standings)
        usage = sum(other.usage for other in self.standings)
        return standing.weight / weights, standing.usage / usage if usage else 0.0
