"""This is what the boxes of a lab know of each other, all of it by way of their database."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gpud.model.cards.card import Card
from gpud.model.jobs.job import Job
from gpud.model.jobs.state import State
from gpud.model.planning.pausing import Pausing
from gpud.model.planning.policy import Policy
from gpud.model.planning.snapshot import Box, Use
from gpud.model.planning.window import Window
from gpud.model.reason import Reason
from gpud.model.usage.disk import Disk
from gpud.model.usage.span import Load
from gpud.model.usage.usage import Account

NEEDS_EXTRA = (
    "[cluster] database_url needs gpud's postgres extra\n"
    "In your clone of gpud, run: scripts/setup postgres && sudo .venv/bin/gpud install"
)
SILENT_BEATS = 10
"""A box that has missed this many heartbeats is out of contact."""


@dataclass(frozen=True, slots=True)
class Member:
    """Identifies one box of the lab."""

    name: str
    install_id: str
    """The id of the box's own database. It outlasts a change of name."""
    heartbeat: float
    seat: str
    """The boot and the folder from which its database is kept, which a copy does not share."""


@dataclass(frozen=True, slots=True)
class BoxStatus:
    """Holds what another box needs, besides the jobs, to show this box and to plan for it."""

    policy: Policy
    box: Box
    version: str = "unknown"
    driver: str | None = None
    fenced: bool = False
    accepts_remote_jobs: bool = False
    storage_error: str | None = None
    cards: Sequence[Card] = ()
    uses: Sequence[Use] = ()
    idle: Mapping[str, float] = field(default_factory=dict)
    warned: Mapping[int, float] = field(default_factory=dict)
    stalled: Mapping[int, str] = field(default_factory=dict)
    loads: Sequence[Load] = ()
    history: Mapping[str, Sequence[float | None]] = field(default_factory=dict)
    declined: Mapping[str, Reason] = field(default_factory=dict)
    """The offers that this box will not take, by the names of their environments."""
    pausing: Pausing = field(default_factory=Pausing)
    pause_failure: str | None = None
    no_room: Mapping[int, str] = field(default_factory=dict)
    window: Window | None = None
    config_rejected: bool = False
    disks: Sequence[Disk] = ()


@dataclass(frozen=True, slots=True)
class Contact:
    """Says how recently a box was heard from, and how often it should be."""

    silence: float
    """The time since its last heartbeat, by the database's clock."""
    heartbeat: float

    @property
    def left(self) -> float:
        """Return the time until the box counts as out of contact."""
        return SILENT_BEATS * self.heartbeat - self.silence if self.heartbeat else 0


@dataclass(frozen=True, slots=True)
class LabChanges:
    """Holds what has changed in the lab's database since some revision."""

    revision: int
    whole: bool
    """Whether it replaces all earlier changes."""
    contacts: Mapping[str, Contact]
    jobs: Sequence[Job]
    accounts: Mapping[tuple[str, str], Account]
    """By the install that keeps each, and its user."""
    has_requests: bool = False
    """Whether another box has asked this one to change or signal jobs."""


@dataclass(frozen=True, slots=True)
class Predecessors:
    """Says how the jobs stand that one job comes --after."""

    met: bool
    """Whether all of them that are on record have succeeded or, for --after-any, have ended."""
    culprit: tuple[int, State] | None
    complete: bool = True
    """False if some were pruned, or have yet to be published."""
