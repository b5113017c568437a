"""A wait says what a job is short of: as values for the planner, and as a reason for people."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from gpud.model.cards.card import Device
from gpud.model.jobs.grant import Grant
from gpud.model.reason import Reason

Group = Sequence[Device]
"""Equal devices, enough of them for the job that is being placed."""


class Shortage(Enum):
    """Says what a waiting job is short of."""

    CARDS = auto()
    POWER = auto()
    CAP = auto()
    """Its owner, or a group of its owner's, holds as many cards as it may."""
    HOST = auto()
    """Other jobs have asked for the box's CPUs or memory."""
    GAP = auto()
    """What it needs is free, but is set aside for a larger job."""
    BOOKING = auto()
    """A booking or a maintenance window needs its cards or power before it is sure to end."""
    OTHER = auto()


class Wait(NamedTuple):
    """Says why a job cannot start now, and what could be set aside for it."""

    reason: Reason
    shortage: Shortage = Shortage.OTHER
    groups: Sequence[Group] = ()
    """The devices that it could have, if other jobs did not hold them or have them set aside."""
    grants: Sequence[Grant] = ()
    """What it could have but for the power budget. Empty for a preemptible job."""
    too_long: bool = False
    """Whether a shorter job with the same request could start now."""


FOR_TURN = Wait(Reason("cards_busy", "waiting for its turn"), Shortage.CARDS)
