"""The box at one moment, for those who only look: `status`, `fairshare` and /metrics."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from gpud.model.snapshot import Snapshot


@dataclass(frozen=True, slots=True)
class Standing:
    user: str
    weight: float
    usage: float
    cards_held: float
    score: float
    """The lowest goes first."""


@dataclass(frozen=True, slots=True)
class View:
    snapshot: Snapshot
    host: str
    driver: str | None
    sample_age: float
    fenced: bool
    standings: Sequence[Standing]
    firm_bookings: Collection[int]
    card_seconds: Mapping[str, float]
    """By user, with no decay. Never decreases."""
    committed_watts: float
    """The power limits of the busy cards."""
    storage_error: str | None = None
