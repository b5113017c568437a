"""The admin's choices, as scheduling needs them."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class OutsidePolicy:
    ignore: frozenset[str]
    ignore_users: frozenset[str]
    idle_memory: int
    idle_after: float
    stop_after_reservation: bool


@dataclass(frozen=True, slots=True)
class Policy:
    weights: Mapping[str, float]
    caps: Mapping[str, int]
    default_cap: int | None
    cardless_jobs: int
    waiting_jobs: int
    outside: OutsidePolicy

    def weight(self, user: str) -> float:
        return self.weights.get(user, 1.0)

    def cap(self, user: str) -> int | None:
        """The most cards that the user may hold at once."""
        return self.caps.get(user, self.default_cap)
