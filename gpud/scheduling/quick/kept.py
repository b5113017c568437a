"""An admin can keep some cards for quick jobs."""

from collections import Counter
from collections.abc import Collection, Sequence

from gpud.model.cards.card import Device
from gpud.model.planning.snapshot import Snapshot


def kept_cards(snapshot: Snapshot) -> list[str]:
    """Return the UUIDs of the kept cards.

    They are the last whole cards in service of the most common model, so that a job which needs a
    rare model seldom has to take one.
    """
    policy = snapshot.policy
    if not policy.quick.cards:
        return []
    whole = (card for card in snapshot.cards if not (card.mig_mode or policy.mig.hands_over(card)))
    cards = [card for card in whole if not (card.out_of_service or policy.is_for_display(card))]
    models = Counter(card.name for card in cards)
    cards.sort(key=lambda card: (models[card.name], card.index), reverse=True)
    return [card.uuid for card in cards[: policy.quick.cards]]


def without_kept(
    snapshot: Snapshot, groups: Sequence[Sequence[Device]], wanted: int, kept: Collection[str]
) -> list[list[Device]]:
    """Return the groups that have `wanted` devices in service besides the kept cards, less those.

    If there is no such group, the job needs more than the rest of the box has.
    """
    down = {card.uuid for card in snapshot.cards if card.out_of_service}
    rest = ([device for device in group if device.uuid not in kept] for group in groups)
    return [group for group in rest if sum(d.card_uuid not in down for d in group) >= wanted]
