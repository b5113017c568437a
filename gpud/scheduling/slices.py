"""The cards that the config hands to gpud: the slices that they could have, and fixed layouts."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

from gpud.model.action import Cut
from gpud.model.card import Card, Device
from gpud.model.mig import Place, Profile, arrange
from gpud.model.policy import MigPolicy
from gpud.model.snapshot import Snapshot


def all_devices(snapshot: Snapshot) -> list[Device]:
    """What could be granted. On a card that is cut on demand, every slice at every place."""
    return [device for card in snapshot.cards for device in _devices(card, snapshot.policy.mig)]


def cut_for(device: Device, card: Card) -> Cut:
    assert device.place is not None
    doomed = (s.uuid for s in card.slices if s.place and s.place.overlaps(device.place))
    return Cut(card.uuid, (device.place,), tuple(doomed))


def upkeep(snapshot: Snapshot) -> Iterator[Cut]:
    """The cuts that no job asks for. They follow from the cards alone, so they mend any crash."""
    policy = snapshot.policy.mig
    for card in filter(policy.hands_over, snapshot.cards):
        settled = card.uuid not in snapshot.cutting and card.uuid not in snapshot.unconfirmed
        if settled and not card.out_of_service:
            cut = _next_step(card, policy.layout(card), _in_use(snapshot, card))
            if cut is not None and cut not in snapshot.failed_cuts:
                yield cut


def _devices(card: Card, policy: MigPolicy) -> Sequence[Device]:
    if not (card.mig_mode and policy.hands_over(card) and _is_mapped(card)):
        return card.devices
    on_demand = policy.cuts_on_demand(card)
    present = [
        replace(device, place=piece.place, on_demand=on_demand)
        for device, piece in zip(card.devices, card.slices, strict=True)
    ]
    if not on_demand:
        return present
    # An instance that is divided among several compute instances has other names than its own.
    made = {
        piece.place for piece in card.slices if piece.place and piece.place.profile == piece.profile
    }
    number = Counter(place.profile for place in made)
    spent = {profile.name for profile in card.profiles if number[profile.name] >= profile.most}
    possible = _possible(card.uuid, card.index, card.name, card.profiles)
    return present + [d for d in possible if d.place not in made and d.profile not in spent]


@lru_cache(maxsize=256)
def _possible(uuid: str, index: int, model: str, profiles: tuple[Profile, ...]) -> list[Device]:
    return [
        Device(
            uuid=f"{uuid}/{profile.name}/{place.start}",
            card_uuid=uuid,
            index=index,
            model=model,
            memory=profile.memory,
            profile=profile.name,
            fraction=profile.fraction,
            place=place,
            on_demand=True,
            uncut=True,
        )
        for profile in profiles
        for place in profile.places
    ]


def _is_mapped(card: Card) -> bool:
    return all(piece.place is not None for piece in card.slices)


def _in_use(snapshot: Snapshot, card: Card) -> set[str]:
    granted = (grant.device for job in snapshot.active.values() for grant in job.grants)
    held = {device.uuid for device in granted if device.card_uuid == card.uuid}
    return held | {use.device.uuid for use in snapshot.uses if use.device.card_uuid == card.uuid}


def _next_step(card: Card, layout: Sequence[str] | None, in_use: set[str]) -> Cut | None:
    if layout and card.profiles and not arrange(card.profiles, layout):
        return None
    if not card.mig_mode:
        return None if in_use else Cut(card.uuid)
    if card.half_cut:
        return Cut(card.uuid)
    known = in_use <= {piece.uuid for piece in card.slices} and _is_mapped(card)
    return _towards(layout, card, in_use) if layout and known else None


def _towards(layout: Sequence[str], card: Card, in_use: set[str]) -> Cut | None:
    """As much of the layout as the slices in use allow."""
    if Counter(piece.profile for piece in card.slices) == Counter(layout):
        return None
    there: dict[Place, list[str]] = {}
    for piece in card.slices:
        assert piece.place is not None
        there.setdefault(replace(piece.place, profile=piece.profile), []).append(piece.uuid)
    wanted = arrange(card.profiles, layout, keep=there)
    if wanted is None:
        return None
    busy = [place for place, uuids in there.items() if not in_use.isdisjoint(uuids)]
    make = tuple(p for p in wanted if p not in there and not any(map(p.overlaps, busy)))
    spare = (p for p in there if p not in wanted and not any(map(p.overlaps, busy)))
    remove = tuple(uuid for place in spare for uuid in there[place])
    return Cut(card.uuid, make, remove) if make or remove else None
