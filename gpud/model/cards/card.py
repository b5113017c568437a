"""This module describes cards, their slices, and what was last read from them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

from gpud.model.cards.mig import Place, Profile
from gpud.model.cards.process import Process
from gpud.model.cards.readings import Engines, Readings
from gpud.model.formats.quantities import GIB
from gpud.model.reason import Reason

_SOLD_GIB = (2, 3, 4, 5, 6, 8, 10, 11, 12, 16, 20, 24, 32, 40, 48, 64, 72, 80, 94, 96, 141, 180)
# ECC takes a sixteenth of a GDDR card's memory, and firmware a little more.
_MIN_REPORTED = 0.93
# Distances between cards. Those over PCIe are NVML's, from 0 on one board to 50 across sockets.
NVLINK, FAR = -1, 50
_GRACE_CPU_MODELS = ("GH200", "GB200", "GB300")
MIN_UNLISTED = GIB
"""Less memory than this is often in use with no process to account for it."""


@lru_cache(maxsize=256)
def nominal_memory(memory: int) -> int:
    """Return the advertised memory size of a card or slice, which reports a little less."""
    sizes = (gib * GIB for gib in _SOLD_GIB)
    return next((size for size in sizes if size * _MIN_REPORTED <= memory <= size), memory)


@lru_cache(maxsize=1024)
def matches_model(part: str, name: str) -> bool:
    """Return whether `part` is in the model name, by whole words and numbers.

    For example, `rtx3090` is in `RTX 3090`, and `A10` is not in `A100`.
    """
    short, full = (" ".join(re.findall("[a-z]+|[0-9]+", text.lower())) for text in (part, name))
    return f" {short} " in f" {full} "


def describe_unlisted(memory: int) -> str:
    return f"{memory / GIB:.1f}G of memory in use by no process that the driver lists"


def by_model(numbers: Mapping[str, float], name: str) -> float | None:
    """Return the number for a model. The keys are parts of names, and the longest match decides."""
    parts = (part for part in numbers if matches_model(part, name))
    return numbers.get(max(parts, key=len, default=""))


@dataclass(frozen=True, slots=True)
class Device:
    """A Device is what can be granted: a whole card, or one slice of a card."""

    uuid: str
    card_uuid: str
    index: int
    model: str
    memory: int
    profile: str | None = None
    fraction: float = 1.0
    """Its part of the card's compute."""

    # What the planner adds on the cards that gpud cuts. None of it is stored with a grant.
    place: Place | None = field(default=None, compare=False)
    on_demand: bool = field(default=False, compare=False)
    """Whether it may be destroyed while it is idle, and so overlaps other devices."""
    uncut: bool = field(default=False, compare=False)
    """Whether it has yet to be made. Its UUID is then made up."""
    for_display: bool = field(default=False, compare=False)
    """Whether it goes only to a job that names it by --card or --model."""

    @property
    def booked_as(self) -> str:
        """Return the lasting name by which a booking refers to this device.

        A slice that gpud cuts has no lasting UUID, and one cut on demand has no lasting place.
        """
        if self.on_demand:
            return self.card_uuid
        return self.uuid if self.place is None else f"{self.card_uuid}/{self.place.start}"

    def describe(self) -> str:
        return (
            f"a {self.profile} slice of card {self.index}" if self.profile else f"card {self.index}"
        )


@dataclass(frozen=True, slots=True)
class Slice:
    """A Slice is one MIG device that exists on a card."""

    uuid: str
    profile: str
    fraction: float
    memory: int
    gpu_instance: int
    compute_instance: int
    memory_used: int | None = None
    place: Place | None = None
    """The position of its GPU instance. The driver tells this only to root."""
    engines: Engines = field(default_factory=Engines)


@dataclass(frozen=True, slots=True)
class Drain:
    """A Drain records that an admin has taken a card out of service."""

    by: str
    note: str | None = None
    release_driver: bool = False
    whole_box: bool = False
    """Whether the admin named no card, so that jobs with no card are held too."""
    for_window: bool = False
    """Whether it comes from a maintenance window, and ends with that. Such a one is not stored."""


@dataclass(frozen=True, slots=True)
class Card:
    """A Card is one GPU, with its latest readings and what gpud remembers about it."""

    uuid: str
    index: int
    name: str
    memory: int | None = None
    minor: int | None = None
    """The N of /dev/nvidiaN, which need not be the index."""
    pci_bus_id: str | None = None
    simulated: bool = False
    former_index: int | None = None
    """Set once a reboot has renumbered it, until an admin accepts that."""
    memory_reserved: int = 0
    """The part of `memory` that the driver keeps for itself."""
    distances: tuple[tuple[str, int], ...] = ()
    """The distances to other cards, by UUID. Of any two cards, only one need list the other."""
    cpus: tuple[int, ...] = ()
    """The CPUs of its NUMA node."""
    least_power_limit: float | None = None
    """The lowest power limit that the driver allows, in watts."""
    last_power_limit: float | None = None
    mig_capable: bool = False
    mig_mode: bool = False
    profiles: tuple[Profile, ...] = ()
    slices: tuple[Slice, ...] = ()
    half_cut: bool = False
    """Whether it has a GPU instance with no compute instance, as an interrupted cut leaves."""
    readings: Readings | None = None
    """None while the card cannot be read."""
    processes: tuple[Process, ...] = ()
    fault: Reason | None = None
    drain: Drain | None = None
    exclusive: bool = False
    """Whether its compute mode lets only one process use it at a time."""
    prohibited: bool = False
    """Whether its compute mode lets no process use it."""
    uses_host_memory: bool = False
    """Whether it has no memory of its own, so that `memory` is the host's."""
    peers: tuple[str, ...] = ()
    """The cards whose memory it can read directly. Of any two, only one need list the other."""
    unlisted: tuple[tuple[str, int], ...] = ()
    """By device, the memory in use that belongs to no process in the driver's lists."""
    accepted_memory: int = 0
    """How much of that an admin has accepted with `gpud undrain`."""
    invalid_readings: tuple[str, ...] = ()
    """The names of the readings that had impossible values, and were left out."""

    @property
    def devices(self) -> tuple[Device, ...]:
        if not self.mig_mode:
            return (Device(self.uuid, self.uuid, self.index, self.name, self.memory or 0),)
        # Memory belongs to the GPU instance, so its compute instances divide it.
        sharing = [piece.gpu_instance for piece in self.slices]
        return tuple(
            Device(
                uuid=piece.uuid,
                card_uuid=self.uuid,
                index=self.index,
                model=self.name,
                memory=piece.memory // sharing.count(piece.gpu_instance),
                profile=piece.profile,
                fraction=piece.fraction,
            )
            for piece in self.slices
        )

    @property
    def names(self) -> tuple[str, ...]:
        """Return the names by which the config can refer to this card.

        A renumbered card has only its UUID, as its new index may be meant for another card.
        """
        return (self.uuid, str(self.index)) if self.former_index is None else (self.uuid,)

    @property
    def utilization(self) -> float | None:
        """Return how busy the card is. In MIG mode this is the weighted sum over its slices."""
        if self.readings is None or not self.mig_mode:
            return self.readings.utilization if self.readings else None
        rates = [(piece.engines.graphics, piece.fraction) for piece in self.slices]
        known = [rate * fraction for rate, fraction in rates if rate is not None]
        return sum(known) if known else None

    @property
    def watts(self) -> float:
        """Return the power limit. A card that cannot be read may still draw its last known one."""
        return (self.readings and self.readings.power_limit) or self.last_power_limit or 0.0

    def is_blocked_by(self, unlisted: int, memory: int) -> bool:
        """Return whether a device of size `memory` is withheld because of `unlisted` memory.

        That is memory in use which belongs to no process that the driver lists.
        """
        # Much of it is normal under WSL, as Windows's own, and beside a Grace CPU, as page cache.
        on_grace = any(matches_model(model, self.name) for model in _GRACE_CPU_MODELS)
        is_usual = self.minor is None or on_grace
        allowed = memory * 3 // 4 if is_usual else min(memory // 5, 5 * GIB)
        return unlisted - self.accepted_memory > allowed

    def with_slices_at(self, places: Sequence[Place]) -> "Card":
        """Return the card as it would be with slices at `places`, in place of any they overlap."""
        profiles = {profile.name: profile for profile in self.profiles}
        kept = [s for s in self.slices if not (s.place and any(map(s.place.overlaps, places)))]
        made = [
            Slice(
                uuid=f"MIG-{self.uuid.removeprefix('GPU-')}-{place.profile}-{place.start}",
                profile=place.profile,
                fraction=profiles[place.profile].fraction,
                memory=profiles[place.profile].memory,
                gpu_instance=-1 - place.start,
                compute_instance=0,
                place=place,
            )
            for place in places
        ]
        return replace(self, mig_mode=True, half_cut=False, slices=(*kept, *made))

    @property
    def back_after_window(self) -> bool:
        """Whether only a maintenance window keeps it out of service."""
        return self.fault is None and self.drain is not None and self.drain.for_window

    @property
    def out_of_service(self) -> Reason | None:
        if self.fault is None and self.drain is not None:
            note = f": {self.drain.note}" if self.drain.note else ""
            if self.drain.for_window:
                return Reason("maintenance", f"drained by {self.drain.by} for maintenance{note}")
            return Reason("drained", f"drained by {self.drain.by}{note}")
        return self.fault


@dataclass(frozen=True, slots=True)
class CardRecord:
    """A CardRecord is what gpud remembers of a card across restarts and failed readings."""

    card: Card
    """The card without its readings, processes or fault."""
    boot_id: str
    xid: int | None = None
    """A hardware Xid seen in this boot and not cleared since."""
    ecc_errors_cleared: int = 0


@dataclass(frozen=True, slots=True)
class Sample:
    """A Sample is the result of reading all the cards once."""

    cards: tuple[Card, ...] = ()
    driver: str | None = None
    card_faults: Mapping[int, Reason] = field(default_factory=dict)
    """The faults by index, since a card that does not answer may not give its UUID."""
    xids: tuple[tuple[str, int], ...] = ()
    fault: Reason | None = None
    """Why no card could be read."""


def can_be_fenced(cards: Iterable[Card]) -> bool:
    """Return whether every real card has a device node of its own, which is not so under WSL.

    A card that never answered has no memory, and is not counted.
    """
    return all(card.minor is not None or card.memory is None or card.simulated for card in cards)
