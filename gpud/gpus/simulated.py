"""Made-up cards that look busy while they are granted. Their names and UUIDs say what they are."""

import math
import time
from collections.abc import Callable, Collection
from dataclasses import replace

from gpud.gpus import catalog
from gpud.model.card import Card, Readings, Sample, Slice
from gpud.model.quantities import MIB

_IDLE_POWER = 0.08


class SimulatedBackend:
    def __init__(self, spec: str, busy_devices: Callable[[], Collection[str]]) -> None:
        layout = catalog.parse(spec)
        self._cards = [_card(index, *entry) for index, entry in enumerate(layout)]
        self._watts = [model.watts for model, _ in layout]
        self._joules = [0.0] * len(layout)
        self._busy_devices = busy_devices
        self._read_at = time.monotonic()

    async def read(self, only: Collection[str] | None = None) -> Sample:
        now = time.monotonic()
        elapsed, self._read_at = now - self._read_at, now
        busy = self._busy_devices()
        cards = tuple(self._read(card, busy, now, elapsed) for card in self._cards)
        return Sample(cards, driver="simulated")

    async def check_driver(self, failed_after: float) -> None:
        """There is no driver to upgrade."""

    async def close(self) -> None:
        """There is no driver to let go of."""

    def _read(self, card: Card, busy: Collection[str], now: float, elapsed: float) -> Card:
        working = [device for device in card.devices if device.uuid in busy]
        used = {device.uuid: int(device.memory * 0.7) for device in working}
        effort = 0.88 + 0.1 * math.sin(now / 5 + card.index)
        load = effort * sum(device.fraction for device in working)
        limit = self._watts[card.index]
        power = limit * (_IDLE_POWER + (1 - _IDLE_POWER) * load)
        self._joules[card.index] += power * elapsed
        return replace(
            card,
            slices=tuple(replace(s, memory_used=used.get(s.uuid, 0)) for s in card.slices),
            readings=Readings(
                utilization=None if card.mig_mode else round(load, 2),
                memory_used=sum(used.values()),
                temperature=round(32 + 42 * load),
                power=round(power, 1),
                power_limit=limit,
                energy=self._joules[card.index],
            ),
        )


def _card(index: int, model: catalog.Model, profiles: list[str]) -> Card:
    slices = tuple(
        Slice(
            uuid=f"MIG-simulated-{index}-{number}",
            profile=profile,
            fraction=model.profiles[profile][0].compute / model.compute_slices,
            memory=model.profiles[profile][1] * MIB,
            gpu_instance=number,
            compute_instance=0,
        )
        for number, profile in enumerate(profiles)
    )
    return Card(
        uuid=f"GPU-simulated-{index}",
        index=index,
        name=f"Simulated {model.name}",
        memory=model.memory_mib * MIB,
        simulated=True,
        mig_mode=bool(slices),
        slices=slices,
    )
