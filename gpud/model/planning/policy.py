"""The policy holds the admin's settings in the form that scheduling needs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gpud.model.cards.card import Card, by_model, matches_model
from gpud.model.formats.quantities import HOUR, MINUTE
from gpud.model.jobs.job import Job, Kind
from gpud.model.reason import Reason

_DISPLAY_MODELS = ("DGX Display",)


@dataclass(frozen=True, slots=True)
class Quota:
    """Holds what applies to one user, once their own settings and their groups' are combined."""

    weight: float
    max_gpus: int | None
    default_time: float | None
    max_time: float | None
    group_caps: tuple[tuple[str, int], ...] = ()
    """Each is a Unix group, and the most cards that its members may hold together."""
    max_preemptible_gpus: int | None = None
    preemptible_group_caps: tuple[tuple[str, int], ...] = ()
    until: float | None = None
    """When a bar ends, or else when the first of the user's and their groups' sections lapses."""

    @property
    def barred(self) -> bool:
        """Whether a cap of 0 keeps the user from starting anything, even with no card."""
        return self.max_gpus == 0 or any(cap == 0 for _, cap in self.group_caps)

    def caps(self, *, preemptible: bool) -> list[tuple[str | None, int]]:
        """Return the caps on that kind of job, each with its group. The user's own has None."""
        own = self.max_preemptible_gpus if preemptible else self.max_gpus
        shared = self.preemptible_group_caps if preemptible else self.group_caps
        return [*shared] if own is None else [(None, own), *shared]


@dataclass(frozen=True, slots=True)
class OutsidePolicy:
    """Says which processes outside the queue are ignored, and which are stopped."""

    ignore: frozenset[str]
    ignore_users: frozenset[str]
    idle_memory: int
    idle_after: float
    stop_after_reservation: bool


@dataclass(frozen=True, slots=True)
class IdlePolicy:
    """Says when a job counts as idle, and whether it is then ended, warned or ignored."""

    after: float
    grace: float
    interactive: str
    batch: str


@dataclass(frozen=True, slots=True)
class BookingPolicy:
    """Limits how many bookings a user has, how far ahead, how large and how long."""

    per_user: int
    horizon: float
    max_gpus: int | None
    max_time: float


@dataclass(frozen=True, slots=True)
class PreemptiblePolicy:
    """Gives the part of the usual charge that preemptible jobs pay, and their longest grace."""

    charge: float
    max_grace: float


@dataclass(frozen=True, slots=True)
class QuickPolicy:
    """Says which jobs are quick, how many cards are kept for them, and the terms of a loan."""

    max_time: float = HOUR
    cards: int = 0
    lend: bool = True
    max_pause: float = 2 * HOUR
    rest: float = 10 * MINUTE
    charge: float = 0.75

    def is_quick(self, job: Job) -> bool:
        """Return whether the job may have a kept or a lent card.

        A reservation may not, because its end does not stop what its holder has started.
        """
        limit = job.request.time_limit
        ordinary = job.kind is not Kind.RESERVATION and job.parent is None and not job.preemptible
        short = limit is not None and limit <= self.max_time
        return short and ordinary and job.request.gpus > 0 and not job.requeues


@dataclass(frozen=True, slots=True)
class MigPolicy:
    """Names the cards that gpud may cut into slices, each by its index or its UUID."""

    on_demand: frozenset[str]
    layouts: Mapping[str, tuple[str, ...]]

    def layout(self, card: Card) -> tuple[str, ...] | None:
        return next(filter(None, map(self.layouts.get, card.names)), None)

    def cuts_on_demand(self, card: Card) -> bool:
        named = not self.on_demand.isdisjoint(("all", *card.names))
        return named and card.mig_capable and self.layout(card) is None

    def hands_over(self, card: Card) -> bool:
        """Return whether gpud manages the card's slices, on demand or to a fixed layout."""
        return self.cuts_on_demand(card) or (card.mig_capable and self.layout(card) is not None)


@dataclass(frozen=True, slots=True)
class Prices:
    """Gives the prices from which reports work out costs."""

    currency: str
    kwh: float | None
    rent_per_hour: Mapping[str, float]


@dataclass(frozen=True, slots=True)
class Policy:
    """Holds every setting that a decision of the scheduler depends on."""

    quotas: Mapping[str, Quota]
    default_quota: Quota
    half_life: float
    protect_after: float
    protect_every: float
    kill_grace: float
    cardless_jobs: int
    waiting_jobs: int
    services: int
    outside: OutsidePolicy
    idle: IdlePolicy
    bookings: BookingPolicy
    preemptible: PreemptiblePolicy
    mig: MigPolicy
    budget_watts: float | None
    model_weights: Mapping[str, float]
    prices: Prices
    display_cards: frozenset[str] = frozenset()
    """Each is a card's index, its UUID or a part of its name."""
    quick: QuickPolicy = field(default_factory=QuickPolicy)
    deleted_users: frozenset[str] = frozenset()
    """These users have bookings, and no longer have a Unix account."""
    default_mem: int | None = None

    def mem_per_card(self, cards: Sequence[Card], in_box: int) -> int | None:
        """Return `default_mem`, or less if the box could not give that much to every card."""
        usable = sum(not self.is_for_display(card) for card in cards) if self.default_mem else 0
        return self.default_mem and min(self.default_mem, in_box // max(usable, 1))

    def is_for_display(self, card: Card) -> bool:
        # A small number is an index, and a larger one is part of a name like `GT 730`.
        names = (*_DISPLAY_MODELS, *self.display_cards)
        parts = (name for name in names if len(name) > 2 or not name.isdecimal())
        named = not self.display_cards.isdisjoint((card.uuid, str(card.index)))
        return named or any(matches_model(part, card.name) for part in parts)

    def quota(self, user: str) -> Quota:
        return self.quotas.get(user, self.default_quota)

    def bar(self, job: Job) -> Reason | None:
        """Return why the job may not start, however many cards are free.

        No cards are kept for such a booking. It is not cancelled, as the cause may be a mistake.
        """
        quota, booking = self.quota(job.user), job.booking
        if booking is not None and job.user in self.deleted_users:
            return Reason("no_account", f"{job.user} no longer has an account on this box")
        lapses_first = booking and quota.until and quota.until <= booking.start
        if quota.barred and not lapses_first:
            return barred(job.user)
        return None

    def weight_of(self, model: str) -> float:
        return by_model(self.model_weights, model) or 1.0


def barred(user: str) -> Reason:
    return Reason("barred", f"an admin has barred {user} with max_gpus = 0")
