"""The box at one moment, for those who only look: `status`, `top`, the web page and /metrics."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from gpud.model.readings import Xid
from gpud.model.snapshot import Snapshot
from gpud.model.span import Load, Tally
from gpud.model.state import State


@dataclass(frozen=True, slots=True)
class Standing:
    user: str
    weight: float
    usage: float
    cards_held: float
    score: float
    """The lowest goes first."""


@dataclass(frozen=True, slots=True)
class Metered:
    """What the polls have come to since the daemon started."""

    loads: Sequence[Load]
    tallies: Mapping[str, Tally]
    job_energy: Mapping[tuple[str, str], float]
    """By attempt and card."""
    full_seconds: float
    history: Mapping[str, Sequence[float | None]]


@dataclass(frozen=True, slots=True)
class View:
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

    # An exporter on its own has none of these.
    fenced: bool = False
    standings: Sequence[Standing] = ()
    firm_bookings: Collection[int] = ()
    card_seconds: Mapping[str, float] = field(default_factory=dict)
    """By user, with no decay. Never decreases."""
    committed_watts: float = 0.0
    """The power limits of the busy cards."""
    storage_error: str | None = None

    # Nor has a box on its own these.
    offers: Mapping[tuple[str, State], int] = field(default_factory=dict)
    """By user and state, those that were submitted here. No other box counts them."""
    in_lab: bool = False
    lab_error: str | None = None
    accepts_remote_jobs: bool = False
    in_contact: bool = True
    """False for another box that has fallen silent."""

    @property
    def unstarted(self) -> Counter[tuple[str, State]]:
        return self.snapshot.backlog.counts + Counter(self.offers)

    def shares(self, standing: Standing) -> tuple[float, float]:
        """What a user's weight entitles them to, and their part of recent card time."""
        weights, usage = (
            sum(it.weight for it in self.standings),
            sum(it.usage for it in self.standings),
        )
        return standing.weight / weights, standing.usage / usage if usage else 0.0
