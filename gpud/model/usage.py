"""Who used how much, in card-seconds."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Interval:
    user: str
    cards: float
    start: float
    end: float
    job_id: int | None = None
    """None for outside use."""


@dataclass(frozen=True, slots=True)
class Account:
    """The running totals of one user's closed intervals."""

    total: float = 0.0
    decayed: float = 0.0
    as_of: float = 0.0


@dataclass(frozen=True, slots=True)
class Boot:
    id: str
    at: float
    """The wall-clock time of the boot. It moves only when the clock is stepped."""
