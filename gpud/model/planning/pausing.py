"""The planner learns from this record which jobs are safe to pause, and in which way."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Pausing:
    """Holds what the driver, the host and the supervisors say about the pausable jobs.

    It is empty while no pausable job runs or waits.
    """

    movable_cards: frozenset[str] = frozenset()
    """The cards from which jobs may be moved out, since `gpud selftest --pause` has passed."""
    memory_used: Mapping[str, int] = field(default_factory=dict)
    """The memory in use on each card. A card that is left out counts as full."""
    available_memory: int = 0
    """The host memory that could be used now."""
    unpausable: Mapping[int, str] = field(default_factory=dict)
    """The pausable jobs that must not be paused at all, each with the end of "because ..."."""
    unmovable: Mapping[int, str] = field(default_factory=dict)
    """The same for the jobs that may be frozen, but must not be moved out."""
