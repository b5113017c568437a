"""This back end has made-up cards, whose names and UUIDs say that they are simulated."""

import math
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace

from gpud.gpus.backend import CutFailed
from gpud.gpus.simulated import catalog
from gpud.model.cards.card import Card, Sample
from gpud.model.cards.readings import Details, Engines, Readings
from gpud.model.jobs.grant import Grant
from gpud.model.planning.action import Cut

_IDLE_POWER = 0.08
_CLOCKS_IDLE, _CLOCKS_POWER_CAP = 0x1, 0x4


class SimulatedBackend:
    """Simulated cards look busy while they are granted, and can be cut like real ones."""

    def __init__(
        self,
        spec: str,
        busy_grants: Callable[[], Collection[Grant]],
        remembered: Iterable[Card] = (),
        frozen_grants: Callable[[], Collection[Grant]] = list,
    ) -> None:
        """Make the cards. The slices of `remembered` ones outlive the daemon, as real slices do."""
        self._cards = catalog.parse(spec)
        for old in (old for old in remembered if old.mig_mode and old.index < len(self._cards)):
            if (card := self._cards[old.index]).name == old.name:
                self._cards[old.index] = replace(card, mig_mode=True, slices=old.slices)
        self._joules = [0.0] * len(self._cards)
        self._busy_grants = busy_grants
        self._frozen_grants = frozen_grants
        self._read_at = [time.monotonic()] * len(self._cards)

    async def read(self, only: Collection[str] | None = None) -> Sample:
        now, busy = time.monotonic(), self._busy_grants()
        wanted = (card for card in self._cards if only is None or card.uuid in only)
        return Sample(tuple(self._read(card, busy, now) for card in wanted), driver="simulated")

    async def cut(self, cut: Cut) -> None:
        """Change a card's slices, refusing whatever the real driver would refuse."""
        card = next(card for card in self._cards if card.uuid == cut.card_uuid)
        busy = {grant.device.uuid for grant in self._busy_grants()}
        if not card.mig_capable or not busy.isdisjoint((card.uuid, *cut.remove)):
            raise CutFailed("the card does not support MIG, or is in use")
        card = replace(card, slices=tuple(s for s in card.slices if s.uuid not in cut.remove))
        for place in cut.make:
            allowed = any(place in profile.places for profile in card.profiles)
            if not allowed or any(s.place and s.place.overlaps(place) for s in card.slices):
                raise CutFailed(f"a {place.profile} slice does not fit at slot {place.start}")
            card = card.with_slices_at([place])
        self._cards[card.index] = replace(card, mig_mode=True)

    async def check_driver(self, failed_after: float) -> None:
        """Do nothing, as there is no driver that could have been upgraded."""

    async def close(self) -> None:
        """Do nothing, as there is no driver to release."""

    def _read(self, card: Card, busy: Collection[Grant], now: float) -> Card:
        used: Counter[str] = Counter()
        for grant in (*busy, *self._frozen_grants()):
            if grant.device.card_uuid == card.uuid:
                used[grant.device.uuid] += int(grant.memory * 0.7)
        at_work = {grant.device.uuid for grant in busy}
        working = [device for device in card.devices if device.uuid in at_work]
        effort = 0.88 + 0.1 * math.sin(now / 5 + card.index)
        load = effort * sum(device.fraction for device in working)
        limit = card.watts
        power = limit * (_IDLE_POWER + (1 - _IDLE_POWER) * load)
        self._joules[card.index] += power * (now - self._read_at[card.index])
        self._read_at[card.index] = now
        return replace(
            card,
            slices=tuple(
                replace(s, memory_used=used[s.uuid], engines=_engines(effort * (s.uuid in used)))
                for s in card.slices
            ),
            readings=Readings(
                utilization=None if card.mig_mode else round(load, 2),
                memory_used=sum(used.values()),
                temperature=round(32 + 42 * load),
                power=round(power, 1),
                power_limit=limit,
                energy=self._joules[card.index],
                ecc_errors=0 if card.mig_capable else None,
                details=_details(card, load),
            ),
        )


def _engines(load: float) -> Engines:
    return Engines(*(round(load * part, 2) for part in (1, 0.8, 0.4, 0.5)))


def _details(card: Card, load: float) -> Details:
    return Details(
        sm_clock=1.7e9 if load else 2.1e8,
        clock_reasons=_CLOCKS_POWER_CAP if load > 0.95 else 0 if load else _CLOCKS_IDLE,
        fan=None if card.mig_capable else round(0.3 + 0.5 * load, 2),
        pcie_width=16,
        pcie_max_width=16,
    )
