"""The latest reading of every card: taken on a timer, and afresh whenever a card changes hands."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

from gpud.accounting.sightings import Sightings
from gpud.daemon.books import Books
from gpud.daemon.pulse import Pulse
from gpud.daemon.settings import Settings
from gpud.gpus.activity import Activity
from gpud.gpus.backend import Backend
from gpud.gpus.inventory import Inventory, down
from gpud.model.card import Card, Drain, Sample
from gpud.model.errors import NotFound, StorageError
from gpud.model.process import ProcessId
from gpud.model.quantities import format_ids
from gpud.model.reason import Reason
from gpud.runner.attribution import Attribution
from gpud.runner.processes import boot_id

log = logging.getLogger(__name__)

_STALE = Reason("hung", "the driver has stopped answering")
# Time to replace a worker that hung on one card, before the other cards' readings count as stale.
_REPLACEMENT = 5.0
_CONFIRM_PATIENCE = 1.0


class Telemetry:
    def __init__(
        self,
        backend: Backend,
        books: Books,
        settings: Settings,
        job_of: Callable[[], Mapping[ProcessId, int]],
        wake: Callable[[], None],
    ) -> None:
        self.backend = backend
        self._books = books
        self._settings = settings
        self._job_of = job_of
        self._wake = wake
        self._inventory = Inventory(books.card_records, boot_id())
        self._saved = dict(self._inventory.records)
        self._attribution = Attribution()
        self._activity = Activity()
        self.sightings = Sightings(since=books.now())
        self._read_at = time.monotonic()
        self._asked: set[str] = set()
        self._reading: set[str] = set()
        self._poll_at = 0.0
        self._logged: dict[str, Reason | None] = {}
        self._pulse = Pulse()

    @property
    def cards(self) -> list[Card]:
        gpus, cards = self._settings.current.gpus, self._inventory.cards
        if self.age > gpus.poll_interval + gpus.timeout + _REPLACEMENT:
            return [down(card, card.fault or _STALE) for card in cards]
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

    def doubt(self, uuids: Collection[str]) -> None:
        """Withhold these cards until they have been read again, which starts now."""
        self._asked.update(uuids)
        self._pulse.fire()

    async def confirm(self, uuids: Collection[str]) -> None:
        """`doubt` them and wait for the reading, though not for a driver that hangs."""
        self.doubt(uuids)
        await self._pulse.until(lambda: self.unconfirmed.isdisjoint(uuids), _CONFIRM_PATIENCE)

    async def set_drain(self, indices: Collection[int], drain: Drain | None) -> list[int]:
        """Drain or undrain those cards, or all if none is named. Returns their indices."""
        cards = {card.index: card for card in self.cards}
        if unknown := set(indices) - cards.keys():
            raise NotFound(f"there is no card {min(unknown)}: `gpud status` lists them")
        chosen = [cards[index] for index in indices or cards]
        for card in chosen:
            if drain is None:
                self._inventory.undrain(card.uuid)
            else:
                self._inventory.drain(card.uuid, drain)
        self._poll_at = 0.0
        self.doubt(uuids := [card.uuid for card in chosen])
        try:
            await self._save()
        except StorageError as error:
            raise StorageError(f"done for now, but a restart may undo it: {error}") from None
        await self._pulse.until(lambda: self.unconfirmed.isdisjoint(uuids), _REPLACEMENT)
        return [card.index for card in chosen]

    async def run(self) -> None:
        while True:
            self._log_changes()
            await self._pulse.until(lambda: self._asked, self._poll_at - time.monotonic())
            await self.read()

    async def read(self) -> Sample:
        self._reading, self._asked = self._asked, set()
        gpus = self._settings.current.gpus
        # A card that is down comes back only by a full reading, which also finds its index.
        all_up = all(card.readings for card in self._inventory.cards)
        only = (
            self._reading if self._reading and all_up and time.monotonic() < self._poll_at else None
        )
        if only is None:
            self._poll_at = time.monotonic() + gpus.poll_interval
        sample = await self._sample(only)
        self._inventory.update(sample, gpus.max_temperature, only)
        self._activity.update(self._inventory.cards, time.monotonic(), only)
        if only is None and sample.fault is None:
            self.sightings.note(self._inventory.cards, self._books.ledger.active)
            self._read_at = time.monotonic()
        self._reading = set()
        self._pulse.fire()
        self._wake()
        with contextlib.suppress(StorageError):  # It is tried again at the next poll.
            await self._save()
        return sample

    async def _sample(self, only: Collection[str] | None) -> Sample:
        if released := [
            c.index for c in self._inventory.cards if c.drain and c.drain.release_driver
        ]:
            await self.backend.close()
            text = f"gpud has let go of the driver until `gpud undrain {format_ids(released)}`"
            return Sample(fault=Reason("driver_released", text))
        sample = await self.backend.read(only)
        job_of, active = self._job_of(), self._books.ledger.active.values()
        attempts = {job.attempt.token: job.id for job in active if job.attempt}

        def attribute() -> Sample:
            cards = (self._attribution.attribute(card, job_of, attempts) for card in sample.cards)
            return replace(sample, cards=tuple(cards))

        if any(card.processes for card in sample.cards):
            return await asyncio.to_thread(attribute)
        return attribute()

    async def _save(self) -> None:
        if (records := dict(self._inventory.records)) != self._saved:
            await self._books.save_cards(list(records.values()))
            self._saved = records

    def _log_changes(self) -> None:
        for card in self._inventory.cards:
            if (reason := card.out_of_service) == self._logged.get(card.uuid):
                continue
            self._logged[card.uuid] = reason
            if reason is None:
                log.info("card %d is back in service", card.index)
            else:
                log.warning("card %d is out of service: %s", card.index, reason.text)
