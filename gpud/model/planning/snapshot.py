"""A snapshot is all that the planner may know."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from enum import StrEnum

from gpud.model.cards.card import Card, Device
from gpud.model.cards.process import Process
from gpud.model.jobs.job import Job, JobFolders
from gpud.model.planning.action import Cut
from gpud.model.planning.backlog import Backlog
from gpud.model.planning.history import History
from gpud.model.planning.pausing import Pausing
from gpud.model.planning.policy import Policy
from gpud.model.planning.window import Window


class Role(StrEnum):
    """Says what a process on a device means for the queue."""

    JOB = "job"
    """Part of a job that was granted this device."""
    HOLDER = "holder"
    """Started by hand by the person who holds the device."""
    BACKGROUND = "background"
    """Only reduces the free memory."""
    OUTSIDE = "outside"
    """Withholds the device, and is charged."""


@dataclass(frozen=True, slots=True)
class Use:
    """Pairs a process with the device that it is on, and its role there."""

    process: Process
    device: Device
    role: Role


@dataclass(frozen=True, slots=True)
class Box:
    """Gives the CPUs and the host memory that the box has."""

    cpus: int
    memory: int


@dataclass(frozen=True, slots=True)
class RemoteUsage:
    """Adds up what is held on the lab's other boxes."""

    charge: Mapping[str, float] = field(default_factory=dict)
    """By user, as fair share counts it."""
    cards: Mapping[str, float] = field(default_factory=dict)
    """By user, as caps count it."""
    sweeps: Mapping[int, int] = field(default_factory=dict)
    """Running jobs, by the first id of their sweep."""
    known: bool = True
    """False while the lab's database is out of reach, so that no claim can be made."""
    lasting: Sequence[Job] = ()
    """Bookings and services, whose limits are checked when they are submitted."""
    preemptible: Mapping[str, float] = field(default_factory=dict)
    """By user, the cards of preemptible jobs, which `cards` leaves out."""


@dataclass(frozen=True, slots=True)
class Snapshot:
    """Holds the policy, the cards and the jobs of one box at one moment."""

    policy: Policy
    box: Box
    cards: Sequence[Card]
    active: Mapping[int, Job] = field(default_factory=dict)
    backlog: Backlog = field(default_factory=Backlog)
    history: History = field(default_factory=History)
    usage: Mapping[str, float] = field(default_factory=dict)
    """Decayed card-seconds by user, running jobs and other boxes included."""
    uses: Sequence[Use] = ()
    unlisted: Mapping[str, int] = field(default_factory=dict)
    """By device, memory in use that neither a listed process nor a running job accounts for."""
    unconfirmed: Collection[str] = ()
    """Cards that have not been read since their last holder left."""
    stalled: Mapping[int, str] = field(default_factory=dict)
    """Jobs that the launcher has just failed to start, with its error."""
    hung: Collection[JobFolders] = ()
    """The folders of the stalled jobs whose launch hung."""
    idle: Mapping[str, float] = field(default_factory=dict)
    """For how long each device has been seen to do no work."""
    warned: Mapping[int, float] = field(default_factory=dict)
    """When each job's owner was told that it is idle."""
    cutting: Collection[str] = ()
    """Cards whose slices are being changed."""
    failed_cuts: Mapping[Cut, str] = field(default_factory=dict)
    """The cuts that the driver has just refused, with its error."""
    unwanted_slices: Collection[str] = ()
    """Slices that an admin wants removed once they are idle."""
    shutting_down: bool = False
    pausing: Pausing = field(default_factory=Pausing)
    elsewhere: RemoteUsage | None = None
    """None for a box on its own."""
    window: Window | None = None

    def copy(self) -> "Snapshot":
        """Return the snapshot with copies of its tables, as the daemon's change at any await."""
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        return replace(self, **{k: v.copy() for k, v in values.items() if hasattr(v, "copy")})

    @property
    def blocked_by_memory(self) -> dict[str, int]:
        """Return the entries of `unlisted` that are too large for the device to be granted."""
        return {
            device.uuid: memory
            for card in self.cards
            if card.unlisted
            for device in card.devices
            if card.is_blocked_by(memory := self.unlisted.get(device.uuid, 0), device.memory)
        }

    @property
    def outside_uses(self) -> list[Use]:
        return [use for use in self.uses if use.role is Role.OUTSIDE]

    @property
    def lasting_elsewhere(self) -> Sequence[Job]:
        return () if self.elsewhere is None else self.elsewhere.lasting
