"""These metrics say who is using each card and slice."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from prometheus_client.core import Metric

from gpud.metrics.families import Series, family, of_card, of_slice, single
from gpud.model.cards.card import Card
from gpud.model.planning.occupancy import STATES, Occupancy
from gpud.model.planning.snapshot import Role
from gpud.model.planning.view import View


def collect(view: View) -> Iterator[Metric]:
    snapshot, occupancy = view.snapshot, Occupancy(view.snapshot)
    cards = {card.uuid: card for card in snapshot.cards}
    granted: defaultdict[tuple[str, str], float] = defaultdict(float)
    outside: defaultdict[tuple[str, str], float] = defaultdict(float)
    for job in snapshot.active.values():
        if job.parent is None:
            for grant in job.grants_in_use:
                granted[grant.device.card_uuid, job.user] += grant.fraction
    for use in snapshot.uses:
        if use.role is Role.OUTSIDE:
            outside[use.device.card_uuid, use.process.user or "unknown"] += use.process.memory or 0
    yield family(
        "gpud_gpu_in_service",
        "Whether the card is healthy and not drained.",
        ((of_card(card), card.out_of_service is None) for card in cards.values()),
    )
    yield family(
        "gpud_gpu_state",
        "1 for the state that the card is in.",
        (
            (of_card(card, state=state), state == present)
            for card in cards.values()
            for present in [occupancy.of_card(card)]
            for state in STATES
        ),
    )
    yield family(
        "gpud_gpu_granted_ratio",
        "Fraction of the card granted to a user.",
        _by_user(cards, granted),
    )
    yield family(
        "gpud_gpu_outside_memory_bytes",
        "Card memory used by a user's processes that were started outside gpud.",
        _by_user(cards, outside),
    )
    yield family(
        "gpud_mig_holder_info",
        "The user who holds the slice, in a label. Always 1.",
        (
            (of_slice(card, piece, user=user), 1)
            for card in cards.values()
            for piece in card.slices
            for user in {job.user for job, _ in occupancy.holders[piece.uuid]}
        ),
    )
    yield single("gpud_power_budget_watts", "The power budget.", snapshot.policy.budget_watts)


def _by_user(cards: Mapping[str, Card], amounts: Mapping[tuple[str, str], float]) -> Series:
    for (uuid, user), amount in amounts.items():
        if uuid in cards:
            yield of_card(cards[uuid], user=user), amount
