"""Telemetry reads every card on a timer, and again whenever a card's holder changes."""

import asyncio
import contextlib
import logging
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from gpud.daemon.broadcast import Broadcast
from gpud.daemon.state.settings import Settings
from gpud.gpus.activity import Activity
from gpud.gpus.backend import Backend
from gpud.gpus.inventory import Inventory, without_readings
from gpud.model.cards.card import Card, CardRecord, Drain, Sample
from gpud.model.cards.process import ProcessId
from gpud.model.cards.readings import Xid
from gpud.model.errors import GpudError, NotFound, StorageError
from gpud.model.formats.quantities import format_ids
from gpud.model.jobs.job import Job
from gpud.model.reason import Reason
from gpud.runner.attribution import Attribution
from gpud.runner.processes import boot_id

log = logging.getLogger(__name__)

_STALE = Reason("hung", "the driver has stopped answering")
# This leaves time to replace a worker that hung on one card, before the others count as stale.
_WORKER_REPLACEMENT_TIME = 5.0
_CONFIRM_TIMEOUT = 1.0
_FAST_POLLS_FOR, _FAST_POLL_INTERVAL = 10.0, 0.2


class Telemetry:
    """This has the latest reading of every card. An exporter gives only the first two arguments.

    `job_of` returns the job of each known process, and `attempts` the running jobs by the tokens
    of their attempts. `known` is what an earlier daemon gave to `save`.
    """

    def __init__(
        self,
        backend: Backend,
        settings: Settings,
        job_of: Callable[[], Mapping[ProcessId, int]] = dict,
        attempts: Callable[[], Mapping[str, Job]] = dict,
        save: Callable[[Sequence[CardRecord]], Awaitable[None]] | None = None,
        known: Iterable[CardRecord] = (),
    ) -> None:
        self.backend = backend
        self.read_listeners: list[Callable[[], None]] = []
        self.poll_listeners: list[Callable[[float], None]] = []
        """Each is given the longest gap between two polls that still counts as measured."""
        self.health_listeners: list[Callable[[Sequence[Card]], None]] = []
        self._settings = settings
        self._job_of = job_of
        self._attempts = attempts
        self._save_records = save
        self._inventory = Inventory(known, boot_id())
        self._saved = dict(self._inventory.records)
        self._attribution = Attribution()
        self._activity = Activity()
        self.xids: dict[tuple[str, int], Xid] = {}
        """These are the driver's errors, by card and code."""
        self.invalid_readings: Counter[str] = Counter()
        self._fast_polls_until: dict[str, float] = {}
        self._read_at = time.monotonic()
        self._asked: set[str] = set()
        self._reading: set[str] = set()
        self._poll_at = 0.0
        self._logged: dict[str, Reason | None] = {}
        self._faults: dict[str, Reason | None] = {}
        self._changed = Broadcast()

    @property
    def cards(self) -> list[Card]:
        gpus, cards = self._settings.current.gpus, self._inventory.cards
        if self.age > gpus.poll_interval + gpus.timeout + _WORKER_REPLACEMENT_TIME:
            return [without_readings(card, card.fault or _STALE) for card in cards]
        return cards

    @property
    def driver(self) -> str | None:
        return self._inventory.driver

    @property
    def age(self) -> float:
        return time.monotonic() - self._read_at

    @property
    def idle(self) -> Mapping[str, float]:
        return self._activity.idle_for(self.cards)

    @property
    def unconfirmed(self) -> set[str]:
        return self._asked | self._reading

    def card(self, uuid: str) -> Card | None:
        return next((card for card in self.cards if card.uuid == uuid), None)

    def mark_stale(self, uuids: Collection[str]) -> None:
        """Withhold these cards until they have been read again, which starts now."""
        self._asked.update(uuids)
        self._changed.notify()

    async def confirm(self, uuids: Collection[str], timeout: float = _CONFIRM_TIMEOUT) -> None:
        """Read these cards again and wait for that, though not for a driver that hangs."""
        self.mark_stale(uuids)
        await self._changed.until(lambda: self.unconfirmed.isdisjoint(uuids), timeout)

    def named(self, indices: Collection[int] | None) -> list[Card]:
        """Return the cards with these indices, or all for None."""
        cards = {card.index: card for card in self.cards}
        if unknown := set(indices or ()) - cards.keys():
            raise NotFound(f"there is no card {min(unknown)}: `gpud status` lists them")
        return [cards[index] for index in (cards if indices is None else indices)]

    async def set_drain(self, indices: Collection[int] | None, drain: Drain | None) -> list[int]:
        """Drain or undrain those cards, or all for None. Return their indices."""
        chosen = self.named(indices)
        for card in chosen:
            if drain is None:
                self._inventory.undrain(card.uuid)
                if indices is not None and card.drain is None:
                    self._inventory.accept_unlisted_memory(card.uuid)
            else:
                self._inventory.drain(card.uuid, drain)
        self._poll_at = 0.0
        uuids = [card.uuid for card in chosen]
        self.mark_stale(uuids)
        try:
            await self._save()
        except StorageError as error:
            raise StorageError(
                f"this is in effect now, but a restart may undo it: {error}"
            ) from None
        await self._changed.until(
            lambda: self.unconfirmed.isdisjoint(uuids), _WORKER_REPLACEMENT_TIME
        )
        return [card.index for card in chosen]

    async def start(self) -> None:
        """Take the first reading. Known cards keep their queue through any driver trouble."""
        sample = await self.read()
        if all(card.simulated for card in self.cards) and not sample.cards:
            cause = sample.fault.text if sample.fault else "the NVIDIA driver lists no card"
            raise GpudError(
                f"{cause}\nTo try gpud without a GPU, add --simulate 4xRTX3090, or run `gpud demo`"
            )

    async def run(self) -> None:
        while True:
            self._log_changes()
            await self._changed.until(lambda: self._asked, self._poll_at - time.monotonic())
            await self.read()

    async def read(self) -> Sample:
        self._reading, self._asked = self._asked, set()
        gpus = self._settings.current.gpus
        # A card that is down comes back only by a full reading, which also finds its index.
        all_up = all(card.readings for card in self._inventory.cards)
        only = None
        if self._reading and all_up and time.monotonic() < self._poll_at:
            only = self._reading
        else:
            self._poll_at = time.monotonic() + gpus.poll_interval
        sample = await self._sample(only)
        self._inventory.update(sample, gpus.max_temperature, only)
        self._activity.update(self._inventory.cards, time.monotonic(), only)
        for key in sample.xids:
            self.xids[key] = Xid(self.xids.pop(key, Xid(0, 0)).count + 1, time.time())
        self._count_invalid(sample.cards)
        self._poll_soon_if_memory_remains()
        if only is None:
            self._read_at = self._read_at if sample.fault else time.monotonic()
            for on_poll in self.poll_listeners:
                on_poll(3 * gpus.poll_interval + gpus.timeout)
        self._reading = set()
        self._changed.notify()
        for on_read in self.read_listeners:
            on_read()
        with contextlib.suppress(StorageError):  # It is tried again at the next poll.
            await self._save()
        return sample

    def _count_invalid(self, cards: Iterable[Card]) -> None:
        for card in (card for card in cards if card.invalid_readings):
            if not self.invalid_readings[card.uuid]:
                names = ", ".join(card.invalid_readings)
                log.warning("card %d gave readings that cannot be true: %s", card.index, names)
            self.invalid_readings[card.uuid] += len(card.invalid_readings)

    def _poll_soon_if_memory_remains(self) -> None:
        """Read a card again soon, as the driver frees memory a moment after a job has gone."""
        now = time.monotonic()
        self._fast_polls_until |= dict.fromkeys(self._reading, now + _FAST_POLLS_FOR)
        for card in self._inventory.cards:
            if card.unlisted and now < self._fast_polls_until.get(card.uuid, 0):
                self._poll_at = min(self._poll_at, now + _FAST_POLL_INTERVAL)

    async def _sample(self, only: Collection[str] | None) -> Sample:
        cards = self._inventory.cards
        if released := [card.index for card in cards if card.drain and card.drain.release_driver]:
            await self.backend.close()
            text = f"gpud has let go of the driver until `gpud undrain {format_ids(released)}`"
            return Sample(fault=Reason("driver_released", text))
        sample = await self.backend.read(only)
        job_of, attempts = self._job_of(), self._attempts()

        def attribute() -> Sample:
            cards = (self._attribution.attribute(card, job_of, attempts) for card in sample.cards)
            return replace(sample, cards=tuple(cards))

        if any(card.processes for card in sample.cards):
            return await asyncio.to_thread(attribute)
        return attribute()

    async def _save(self) -> None:
        if self._save_records and (records := dict(self._inventory.records)) != self._saved:
            await self._save_records(list(records.values()))
            self._saved = records

    def _log_changes(self) -> None:
        faults = {card.uuid: card.fault for card in self._inventory.cards}
        if changed := [c for c in self._inventory.cards if c.fault != self._faults.get(c.uuid)]:
            for listener in self.health_listeners:
                listener(changed)
        self._faults = faults
        for card in self._inventory.cards:
            if (reason := card.out_of_service) == self._logged.get(card.uuid):
                continue
            self._logged[card.uuid] = reason
            if reason is None:
                log.info("card %d is back in service", card.index)
            else:
                log.warning("card %d is out of service: %s", card.index, reason.text)
