"""This module notes which of its cards each running job has been seen to use."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from gpud.model.cards.card import Card
from gpud.model.jobs.job import Job, Kind

# In fewer readings than this, a job could come and go unseen.
_ENOUGH_READINGS = 5


@dataclass
class _Record:
    """A _Record counts one attempt's readings, and lists the devices it was seen on."""

    readings: int = 0
    devices: set[str] = field(default_factory=set)


class CardsSeenInUse:
    """This class watches running jobs, to tell their owners of cards that were never used."""

    def __init__(self, since: float) -> None:
        self.since = since
        self._by_token: dict[str, _Record] = {}

    def note(self, cards: Iterable[Card], active: Mapping[int, Job]) -> None:
        """Record one reading of the cards.

        Any process that computes counts, as one in a container is not known to be the job's.
        """
        real = [card for card in cards if card.readings is not None and not card.simulated]
        read = {device.uuid for card in real for device in card.devices}
        paused = {job.id for job in active.values() if job.loan}
        on_cards = [p for card in real for p in card.processes if p.job_id not in paused]
        before, self._by_token = self._by_token, {}
        for job in active.values():
            if job.attempt is None or job.kind is Kind.RESERVATION or not job.grants:
                continue
            record = self._by_token[job.attempt.token] = before.get(job.attempt.token, _Record())
            if job.id in paused:
                continue
            own = {grant.device.uuid for grant in job.grants}
            used = {p.device_uuid for p in on_cards if p.compute or p.job_id == job.id}
            record.readings += own <= read
            record.devices |= own & used

    def cards_used(self, job: Job) -> int | None:
        """Return how many cards the job used, or None if it was not watched long enough to tell."""
        record = self._by_token.get(job.attempt.token) if job.attempt else None
        if job.attempt is None or record is None:
            return None
        watched = record.readings >= _ENOUGH_READINGS and job.attempt.started_at >= self.since
        return len(record.devices) if watched or len(record.devices) == len(job.grants) else None
