"""A maintenance window is a time, announced by an admin, in which no job starts."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from math import inf

from gpud.model.cards.card import Card, Drain
from gpud.model.formats.quantities import HOUR
from gpud.model.jobs.job import Job

USUAL_LENGTH = HOUR
"""How long a window with no end is taken to last. It is also how early its reboot may come."""


@dataclass(frozen=True, slots=True)
class Window:
    """A Window is a drain that begins at a set time, or that ends by itself."""

    by: str
    start: float
    note: str | None = None
    cards: tuple[str, ...] | None = None
    """The UUIDs of its cards. None means the whole box, which includes jobs with no card."""
    end: float | None = None
    until_reboot: bool = False
    stop: bool = False
    """Whether the jobs that still run at its start are stopped."""

    def covers(self, card_uuids: Iterable[str]) -> bool:
        return self.cards is None or any(uuid in self.cards for uuid in card_uuids)

    def covers_job(self, job: Job) -> bool:
        return self.covers(grant.device.card_uuid for grant in job.grants)

    def is_over(self, now: float) -> bool:
        return now >= (self.end or inf)

    def has_begun(self, now: float) -> bool:
        return self.start <= now and not self.is_over(now)

    def likely_end(self, now: float) -> float:
        return self.end or max(self.start, now) + USUAL_LENGTH

    def drained(self, cards: Sequence[Card], now: float) -> Sequence[Card]:
        """Return the cards as they are at that time. The window's are drained once it begins."""
        if not self.has_begun(now):
            return [replace(card, drain=None) if card.back_after_window else card for card in cards]
        drain = Drain(self.by, self.note, for_window=True)
        return [
            replace(card, drain=card.drain or drain) if self.covers([card.uuid]) else card
            for card in cards
        ]
